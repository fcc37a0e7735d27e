"""Makes an agent whose skills are an MCP server's tools."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jsonschema
import pydantic
import referencing
from mcp import types

from depute import Agent, Context, Fail, Part, SetupError
from depute.integrations.mcp.tools import ToolError, Tools, list_unconnected
from depute.protocol.integers import restore_integers
from depute.skills.input import data_in
from depute.skills.skill import DescribedFunction


def as_agent(
    tools: Tools, name: str, description: str, *, only: Sequence[str] | None = None, **options: Any
) -> Agent:
    """An agent with a skill for each tool, or for those in `only`. `options` are `Agent`'s."""
    if not isinstance(tools, Tools):
        raise SetupError("as_agent takes the server as Tools(url_or_command).")
    if "lifespan" in options:
        raise SetupError("as_agent takes no lifespan: the agent's is the connection to the tools.")
    agent = Agent(name, description, lifespan=tools.connect, **options)
    # In a thread, because the importer may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(asyncio.run, list_unconnected(tools)).result()
    listed = {tool.name: tool for tool in found}
    for wanted in listed if only is None else [only] if isinstance(only, str) else only:
        if (tool := listed.get(wanted)) is None:
            raise SetupError(f"The MCP server has no tool {wanted!r}, only {', '.join(listed)}.")
        title = (tool.title or "").strip() or tool.name
        summary = (tool.description or "").strip() or title
        described = DescribedFunction(_skill(tools, tool), tool.input_schema, tool.output_schema)
        agent.skill(described, id=tool.name, name=title, description=summary)
    return agent


def _skill(tools: Tools, tool: types.Tool) -> Callable[..., Any]:
    dialect = jsonschema.validators.validator_for(tool.input_schema)
    # With an empty registry, a `$ref` to a URL is not fetched.
    validator = dialect(tool.input_schema, registry=referencing.Registry())

    class Arguments(pydantic.RootModel[dict[str, Any]]):
        @pydantic.model_validator(mode="after")
        def fits(self) -> "Arguments":
            self.root = restore_integers(self.root, tool.input_schema, strict=False)
            if misfit := jsonschema.exceptions.best_match(validator.iter_errors(self.root)):
                raise ValueError(f"{misfit.json_path}: {misfit.message[:200]}")
            return self

    async def call(ctx: Context, arguments: dict[str, Any]) -> list[Part] | None:
        try:
            return (await tools.call(ctx, tool.name, arguments)).parts or None
        except ToolError as error:
            raise Fail(error.result.text or str(error)) from None

    async def skill(ctx: Context, arguments: Arguments) -> Any:
        return await call(ctx, arguments.root)

    async def skill_without_input(ctx: Context) -> Any:
        data = data_in(ctx.message)
        return await call(ctx, data if isinstance(data, dict) else {})

    needs_input = tool.input_schema.get("properties") or not validator.is_valid({})
    return skill if needs_input else skill_without_input
