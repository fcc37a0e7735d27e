"""Checks that an interface answers, and that it gives the right errors and minds the version."""

from depute.conformance.checklist import Checklist
from depute.conformance.probe import Probe, unknown_id
from depute.conformance.report import Skip, Violation
from depute.protocol import errors as e
from depute.protocol import requests as r

first, check = Checklist(), Checklist()


def missing_task() -> r.GetTaskRequest:
    return r.GetTaskRequest(id=unknown_id())


def _is_rpc(probe: Probe) -> bool:
    return probe.binding == "JSONRPC"


@first(
    "interface.answers",
    "8.3.1",
    "5.6",
    "Serve this binding and version at this address, or correct the card.",
)
async def answers(probe: Probe) -> None:
    probe.open()
    try:
        fault = (await probe.call("GetTask", missing_task())).fault
    except e.UnreachableError as error:
        # A handshake that fails for want of a certificate looks like a dead address.
        if probe.takes_certificates and not probe.target.reach.certificate:
            raise Skip(f"{error}. The card names mutual TLS; give --client-cert.") from None
        raise
    if fault and (
        not fault.is_formed
        or fault.code in (-32601, 405, "UNIMPLEMENTED", "UNAVAILABLE")
        or fault.reason in ("METHOD_NOT_FOUND", "VERSION_NOT_SUPPORTED")
        or fault.code == -32009
    ):
        raise Violation(f"A request for a task got {fault}.")


@check("errors.get-unknown", "3.1.3, 5.4", "8.2, 11.1.5", "Answer with TaskNotFoundError.")
async def get_unknown(probe: Probe) -> None:
    await probe.refuses("Getting an unknown task", "GetTask", missing_task(), e.TaskNotFoundError)


@check("errors.cancel-unknown", "3.1.5, 5.4", "8.2, 11.1.5", "Answer with TaskNotFoundError.")
async def cancel_unknown(probe: Probe) -> None:
    request = r.CancelTaskRequest(id=unknown_id())
    await probe.refuses("Canceling an unknown task", "CancelTask", request, e.TaskNotFoundError)


@check(
    "errors.send-unknown",
    "3.4.2",
    "",
    "Answer with TaskNotFoundError: a caller cannot choose a new task's id.",
)
async def send_unknown(probe: Probe) -> None:
    # The message must be one that the agent takes, or it may be refused for its content.
    if probe.task is None and not probe.options.read_only:
        raise Skip(probe.no_task)
    request = probe.message(wait=False, task_id=unknown_id())
    await probe.refuses("A message to an unknown task", "SendMessage", request, e.TaskNotFoundError)


@check("errors.no-parts", "3.3.2, 5.7", "", "Refuse a message without parts as invalid.")
async def no_parts(probe: Probe) -> None:
    request = probe.message(wait=False, parts=[])
    kinds = (e.InvalidParamsError, e.InvalidRequestError)
    await probe.refuses("A message without parts", "SendMessage", request, *kinds)


@check("errors.parse", "9.5", "8.1, 11.1.5", "Answer with -32700.", when=_is_rpc)
async def not_json(probe: Probe) -> None:
    await probe.refuses("A body that is not JSON", "GetTask", b'{"jsonrpc":', e.ParseError)


@check("errors.request", "9.5", "8.1, 11.1.5", "Answer with -32600.", when=_is_rpc)
async def no_method(probe: Probe) -> None:
    body = b'{"jsonrpc":"2.0","id":1,"params":{}}'
    await probe.refuses("A request without a method", "GetTask", body, e.InvalidRequestError)


@check("errors.method", "9.5", "8.1, 11.1.5", "Answer with -32601.", when=_is_rpc)
async def unknown_method(probe: Probe) -> None:
    body = b'{"jsonrpc":"2.0","id":1,"method":"NoSuchMethod","params":{}}'
    await probe.refuses("An unknown method", "GetTask", body, e.MethodNotFoundError)


@check("errors.params", "9.5", "8.1, 11.1.5", "Answer with -32602.", when=_is_rpc)
async def wrong_params(probe: Probe) -> None:
    method = probe.wires["GetTask"].method.encode()
    body = b'{"jsonrpc":"2.0","id":1,"method":"%b","params":{"id":{"a":1}}}' % method
    await probe.refuses("An object as a task's id", "GetTask", body, e.InvalidParamsError)


@check("version.unknown", "3.6.2", "", "Read A2A-Version, and refuse one that is not served.")
async def unknown_version(probe: Probe) -> None:
    headers, kind = {"a2a-version": "99.0"}, e.VersionNotSupportedError
    await probe.refuses("A2A-Version 99.0", "GetTask", missing_task(), kind, headers=headers)


@check("version.patch", "3.6", "", "Compare only the major and minor numbers of A2A-Version.")
async def patch_version(probe: Probe) -> None:
    reply = await probe.call("GetTask", missing_task(), headers={"a2a-version": "1.0.7"})
    if reply.fault and reply.fault.means(e.VersionNotSupportedError):
        raise Violation(f"A2A-Version 1.0.7 got {reply.fault}.")


def _lacks_old(probe: Probe) -> bool:
    return not any(
        each.protocol_binding == probe.binding and each.protocol_version.startswith("0.")
        for each in probe.card.supported_interfaces
    )


@check(
    "version.absent",
    "3.6.2",
    "",
    "Take a request without A2A-Version for 0.3, and refuse it if 0.3 is not served.",
    when=_lacks_old,
)
async def absent_version(probe: Probe) -> None:
    # An agent that serves 0.3 without listing it knows no such method in that version.
    kinds = (e.VersionNotSupportedError, *([e.MethodNotFoundError] * _is_rpc(probe)))
    asked, headers = "A request without A2A-Version", {"a2a-version": ""}
    await probe.refuses(asked, "GetTask", missing_task(), *kinds, headers=headers)
