"""Runs every check on every interface at once, and cancels the tasks that are left open."""

import asyncio
import contextlib

from depute.client.connection import Connection, requires_sealing
from depute.client.interfaces import BINDINGS, SPOKEN
from depute.client.origins import OriginPolicy
from depute.conformance.checklist import Check
from depute.conformance.checks import access, card, errors, listing, push, streams, tasks
from depute.conformance.probe import CheckOptions, Probe, Target
from depute.conformance.report import Report, Result, Rule, Skip, Violation
from depute.conformance.webhook_receiver import WebhookReceiver, receiving
from depute.protocol import requests as r
from depute.protocol.card import AgentInterface
from depute.protocol.errors import DeputeError, quoted

_MAX_INTERFACES = 12
_MAX_BYTES = 8 * 2**20
_ANSWERS = errors.first[0]
# After the tasks, which many of them use, these run side by side, so that their waits overlap.
_LISTS = (errors.check, streams.check, push.check, access.check)

# What every reply is held to, by binding.
_JSON = Rule(
    "wire.json",
    "5.5, 5.7",
    "6, 11.1.5",
    "Write every required field, with names and enum values spelled as the specification does.",
)
_TIMES = Rule("wire.timestamps", "5.6.1", "", "Write times in UTC, as 2026-01-31T09:30:00.000Z.")
_ENVELOPE = Rule("wire.envelope", "9.1, 9.5", "6.11.2", "Follow JSON-RPC 2.0 in every reply.")
_TYPE = Rule("wire.content-type", "9.1", "3.2.1, 3.3", "Set the binding's Content-Type.")
_INFO = Rule("wire.error-info", "11.6", "", "Add a google.rpc.ErrorInfo with reason and domain.")
_WIRE_RULES = {
    "JSONRPC": [_ENVELOPE, _JSON, _TIMES, _TYPE],
    "HTTP+JSON": [_JSON, _TIMES, _TYPE._replace(new="11.1", old="3.2.3, 3.3"), _INFO],
    "GRPC": [_INFO._replace(new="10.6")],
}


async def run_checks(connection: Connection, options: CheckOptions) -> Report:
    """`connection` has read the card, and brings the user's credentials, guard and choices."""
    async with contextlib.AsyncExitStack() as stack:
        receiver = await stack.enter_async_context(receiving()) if options.receive_push else None
        target = await _target(connection, options, receiver)
        stack.push_async_callback(target.anonymous.close)
        on_card = card.card_results(target.found)
        probes: list[Probe] = []
        for interface in target.found.card.supported_interfaces[:100]:
            if reason := _reason_to_skip(interface, connection, len(probes)):
                name = quoted(f"{interface.protocol_binding} {interface.protocol_version}")[1:-1]
                version = SPOKEN.get(interface.protocol_version, "1.0")
                on_card.append(_ANSWERS.rule.result(name, version, Skip(reason)))
            else:
                probes.append(Probe(target, interface))
                stack.push_async_callback(probes[-1].close)
        async with asyncio.TaskGroup() as group:
            served = group.create_task(card.caching(target))
            named = group.create_task(access.providers(target, card.version_of(target.found)))
            signed = group.create_task(card.signatures(target))
            results = await _check_interfaces(target, probes)
        made = {id: state for probe in probes for id, state in probe.made.items()}
        return Report(
            target.found.card.name,
            [*on_card, *served.result(), *named.result(), *signed.result(), *results],
            tasks_made=len(made),
            left_open=[id for id, state in made.items() if not state.terminal],
            unanswered=sum(len(probe.unanswered) for probe in probes),
        )


async def _target(
    connection: Connection, options: CheckOptions, receiver: WebhookReceiver | None
) -> Target:
    found, reach = connection.found, connection.origins
    assert found
    reach.max_reply = _MAX_BYTES
    deadline = asyncio.get_running_loop().time() + options.budget
    only = found.card.skills[0].id if len(found.card.skills) == 1 else None
    async with asyncio.timeout_at(deadline):
        secrets = await connection.credentials.secrets(found.card, options.skill or only)
    return Target(
        found=found,
        options=options,
        reach=reach,
        anonymous=OriginPolicy([], reach.rules, reach.verify, _MAX_BYTES),
        secrets=secrets,
        has_credentials=bool(connection.credentials),
        extensions=connection.choices.extensions,
        tenant=connection.choices.tenant,
        deadline=deadline,
        receiver=receiver,
    )


def _reason_to_skip(interface: AgentInterface, connection: Connection, taken: int) -> str:
    binding, version = interface.protocol_binding, SPOKEN.get(interface.protocol_version)
    choices = connection.choices
    if binding not in BINDINGS or version is None:
        return "depute does not speak this binding or version."
    if connection.found and requires_sealing(connection.found.card):
        return "The card requires sealed messages, and the checks are in clear text."
    if binding not in (choices.bindings or BINDINGS) or choices.version not in (None, version):
        return "Left out by --transport or --a2a-version."
    if choices.tenant and (binding, version) == ("GRPC", "0.3"):
        return "gRPC in 0.3 cannot name a tenant."
    return f"Only {_MAX_INTERFACES} interfaces are checked." * (taken >= _MAX_INTERFACES)


async def _check_interfaces(target: Target, probes: list[Probe]) -> list[Result]:
    results: dict[Probe, list[Result]] = {probe: [] for probe in probes}
    blocked: dict[Probe, Skip] = {}

    async def run(probe: Probe, skip: Skip | None, *lists: list[Check]) -> None:
        for done in await asyncio.gather(*(_in_turn(probe, each, skip) for each in lists)):
            results[probe] += done

    async def begin(probe: Probe) -> None:
        results[probe].append(first := await _ANSWERS.run(probe))
        if first.outcome != "passed":
            blocked[probe] = Skip("The interface could not be used.")
        await run(probe, None if probe.was_unauthorized else blocked.get(probe), access.anonymous)
        await run(probe, blocked.get(probe), tasks.check)
        await run(probe, blocked.get(probe), *_LISTS)

    try:
        await asyncio.gather(*map(begin, probes))
    finally:
        # Also after Ctrl-C, and with time of its own.
        with target.extra_time():
            await asyncio.gather(*map(_cancel_open_tasks, probes))
    # Listing waits until no task of ours can change its place any more.
    last = listing.check, [listing.agreement([each for each in probes if each not in blocked])]
    await asyncio.gather(*(run(probe, blocked.get(probe), *last) for probe in probes))
    return [each for probe in probes for each in (*results[probe], *_wire_results(probe))]


async def _in_turn(probe: Probe, checks: list[Check], skip: Skip | None) -> list[Result]:
    return [
        check.rule.result(probe.name, probe.version, skip) if skip else await check.run(probe)
        for check in checks
        if check.applies(probe)
    ]


async def _cancel_open_tasks(probe: Probe) -> None:
    async def cancel(id: str) -> None:
        with contextlib.suppress(Violation, Skip, DeputeError):
            if (await probe.call("CancelTask", r.CancelTaskRequest(id=id))).fault:
                await tasks.read(probe, id)

    async def cancel_lost() -> None:
        """A send that got no answer is known by its message, in the history of a recent task."""
        with contextlib.suppress(Violation, Skip, DeputeError):
            recent = r.ListTasksRequest(page_size=100, history_length=100)
            for task in (await probe.call("ListTasks", recent)).value.tasks:
                if probe.adopt(task):
                    await cancel(task.id)

    # A task that may be left open is worth another wait.
    probe.forget_timeouts("CancelTask")
    work = [cancel(id) for id, state in probe.made.items() if not state.terminal]
    if probe.unanswered and probe.version == "1.0":
        work.append(cancel_lost())
    await asyncio.gather(*work)


def _wire_results(probe: Probe) -> list[Result]:
    results = []
    for rule in _WIRE_RULES[probe.binding]:
        if rule.section(probe.version):
            unseen = None if rule.id in probe.noted else Skip("No reply put this to the test.")
            violations = list(probe.noted.get(rule.id, {}).values())
            worst = (
                min(violations, key=lambda each: each.should, default=unseen)
                if violations
                else unseen
            )
            if isinstance(worst, Violation):
                worst = Violation(" ".join(map(str, violations)), should=worst.should)
            results.append(rule.result(probe.name, probe.version, worst))
    return results
