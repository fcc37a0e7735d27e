"""The MCP server of `depute mcp`, whose tools are remote agents' skills."""

import hmac
import socket
from collections.abc import Callable, Sequence
from typing import Any

import mcp
import uvicorn
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from depute import AgentCard, Client, DeputeError, InvalidParamsError, Message, Task
from depute.integrations._remote import NEEDS_A_PERSON, quoted
from depute.integrations.mcp.errand import Errand, failure, outcome
from depute.integrations.mcp.forms import Json
from depute.integrations.mcp.offers import ANSWER_TOOL, demand, offers
from depute.integrations.mcp.questions import Question

Request = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult

_MAX_QUESTIONS = 100

_ANSWER = types.Tool(
    name=ANSWER_TOOL,
    description="Answers a question that an agent has asked, and gives what the agent does next.",
    input_schema={
        "type": "object",
        "properties": {
            "question_id": {"type": "string", "description": "As it came with the question."},
            "answer": {"type": "string", "description": "Text, or JSON if fields are asked for."},
        },
        "required": ["question_id", "answer"],
    },
)


class Gateway:
    """Keeps nothing between requests: a question names its task, which the agent holds."""

    def __init__(
        self, agents: Sequence[tuple[Client, AgentCard]], redacted: Callable[[str], str]
    ) -> None:
        self._redacted = redacted
        self._agents = [agent for agent, _ in agents]
        self._offers = offers(agents)
        self._server: Server[Any] = Server(
            "depute", on_list_tools=self._list, on_call_tool=self._call
        )

    async def serve_stdio(self) -> None:
        async with mcp.stdio_server() as (incoming, outgoing):
            await self._server.run(incoming, outgoing, self._server.create_initialization_options())

    async def serve_http(self, listener: socket.socket, token: str | None) -> None:
        # With this host, the package refuses a Host or an Origin that is not loopback.
        app: ASGIApp = self._server.streamable_http_app(host="127.0.0.1")
        app = _requiring(token, app) if token else app
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2)
        await uvicorn.Server(config).serve([listener])

    async def _list(self, request: Request, params: object) -> types.ListToolsResult:
        tools = [offer.tool for offer in self._offers.values()]
        return types.ListToolsResult(tools=tools if _has_forms(request) else [*tools, _ANSWER])

    async def _call(self, request: Request, params: types.CallToolRequestParams) -> Reply:
        arguments = params.arguments or {}
        try:
            if params.name == ANSWER_TOOL:
                return await self._answer(request, arguments)
            if (offer := self._offers.get(params.name)) is None:
                raise mcp.MCPError(types.INVALID_PARAMS, f"No such tool: {quoted(params.name, 80)}")
            mark, _, task_id = (params.request_state or "").partition(":")
            async with Errand(offer.agent, request.session.report_progress, task_id) as errand:
                if task_id:
                    filled = (params.input_responses or {}).get("answer")
                    result = await _go_on(errand, mark, filled)
                else:
                    events = offer.agent.stream(offer.parts(arguments), skill=offer.skill)
                    result = await errand.follow(events)
                return await self._settle(request, errand, result)
        except DeputeError as error:
            cause = quoted(self._redacted(str(error)), 1000)
            return failure(f"The call to the agent failed: {cause}")

    async def _answer(self, request: Request, arguments: Json) -> Reply:
        demand(_ANSWER.input_schema, arguments)
        number, _, rest = arguments["question_id"].partition(":")
        mark, _, task_id = rest.partition(":")
        agent = {str(n): each for n, each in enumerate(self._agents)}.get(number)
        if not (agent and task_id):
            raise InvalidParamsError("question_id: Give it exactly as it came with the question")
        async with Errand(agent, request.session.report_progress, task_id) as errand:
            task = await agent.get(task_id, history_length=0)
            question = Question(task)
            may_answer = question.mark == mark and not question.needs_a_person
            result = await errand.resume(task, arguments["answer"] if may_answer else None)
            return await self._settle(request, errand, result, forms=False)

    async def _settle(
        self, request: Request, errand: Errand, result: Task | Message, *, forms: bool = True
    ) -> Reply:
        for _ in range(_MAX_QUESTIONS):
            if not (isinstance(result, Task) and result.state.interrupted):
                return outcome(result)
            question = Question(result)
            state = f"{question.mark}:{result.id}"
            if not (forms and _has_forms(request)):
                handle = quoted(f"{self._agents.index(errand.agent)}:{state}", 1000)
                fields = [name for name in question.form["properties"] if name != "answer"]
                shape = f" as JSON with {quoted(', '.join(fields), 400)}" if fields else ""
                how = f"Answer{shape} by {ANSWER_TOOL}, question_id {handle}."
                text = f"{question.text}\n{NEEDS_A_PERSON if question.needs_a_person else how}"
                return types.CallToolResult(content=[types.TextContent(text=text)])
            if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                form = types.ElicitRequestFormParams(
                    message=question.text, requested_schema=question.form
                )
                return types.InputRequiredResult(
                    input_requests={"answer": types.ElicitRequest(params=form)},
                    request_state=state,
                )
            session = request.session
            filled = await session.elicit_form(question.text, question.form, request.request_id)
            result = await _go_on(errand, question.mark, filled)
        return failure(f"The agent has asked {_MAX_QUESTIONS} questions in one call.")


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    """The token is in the address, which every MCP client can be given."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = QueryParams(scope.get("query_string", b"")).get("token", "")
        if scope["type"] == "lifespan" or hmac.compare_digest(given.encode(), token.encode()):
            await app(scope, receive, send)
        else:
            # Not 401, at which a client would begin to look for an OAuth provider.
            refusal = PlainTextResponse("Use the whole address that `depute mcp` printed.", 403)
            await refusal(scope, receive, send)

    return guarded


async def _go_on(errand: Errand, mark: str, filled: object) -> Task | Message:
    task = await errand.agent.get(errand.task_id, history_length=0)
    question = Question(task)
    if not isinstance(filled, types.ElicitResult) or question.mark != mark:
        return await errand.resume(task, None)
    if filled.action != "accept" and not task.state.terminal:
        return await errand.agent.cancel(task.id)
    # An elicitation is MCP's way to put a question to the host's user, and not to its model.
    return await errand.resume(task, question.answer(filled.content), "person")


def _has_forms(request: Request) -> bool:
    capabilities = request.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    # One that names no mode means forms.
    return offered is not None and (offered.form is not None or offered.url is None)
