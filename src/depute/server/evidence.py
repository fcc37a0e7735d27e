"""The evidence route: an agent's chain of receipts, a page at a time."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from depute.engine.host import Host
from depute.protocol.errors import InvalidParamsError, quoted
from depute.protocol.protojson import encode
from depute.server.routes import Route, Rule, page
from depute.settings import Settings
from depute.trust.receipts.format import EVIDENCE_PATH, notary_of

LARGEST_PAGE = 100


def evidence_routes(settings: Settings, host: Callable[[], Host]) -> dict[str, Route]:
    notary_of(settings.signing_key)  # so that a lack shows before anything has started
    return {EVIDENCE_PATH: page(Rule.PUBLIC, lambda request: _evidence(host(), request))}


async def _evidence(host: Host, request: Request) -> Response:
    receipts = host.receipts
    assert receipts
    after = _number(request, "after", 0, range(2**53))
    limit = _number(request, "limit", LARGEST_PAGE, range(1, LARGEST_PAGE + 1))
    head = await receipts.chain.head()
    payloads = await receipts.chain.page(after, limit)
    body = {"receipts": list(map(receipts.notary.sign, payloads)), "constraints": head.constraints}
    if payloads and after + len(payloads) < head.tally.count:
        body["next"] = f"{receipts.evidence_url}?after={after + len(payloads)}&limit={limit}"
    headers = {"Cache-Control": "no-cache"}
    return Response(encode(body), headers=headers, media_type="application/json")


def _number(request: Request, name: str, default: int, allowed: range) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isdecimal() and len(text) < 20 and int(text) in allowed):
        raise InvalidParamsError(
            f"{name}: Must be a whole number from {allowed[0]} to {allowed[-1]}, "
            f"not {quoted(text)}",
            field=name,
        )
    return int(text)
