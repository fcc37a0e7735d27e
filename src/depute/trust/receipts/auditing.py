"""Checks a whole chain of receipts, and names the first that is bad."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from depute.protocol.card import AgentCard
from depute.trust.policy import Trust
from depute.trust.receipts.checking import Signers, UntrustedReceiptError, params_of
from depute.trust.receipts.format import Claims, Signed, Tally
from depute.trust.receipts.held import receipt_in


class BrokenChainError(UntrustedReceiptError):
    def __init__(self, seq: int, reason: str) -> None:
        super().__init__(f"Receipt {seq} {reason}.")


async def audit(
    trust: Trust, documents: Iterable[Any], card: AgentCard | None, held: Iterable[Any]
) -> Tally:
    """The figures of a sound chain. `card` has been verified.

    `held` are receipts from before, or tasks with them, which must be as their receipts say.
    """
    signers, rest = Signers(trust, card), iter(documents)
    behavior = {} if card is None else _behavior(card)
    kept = sorted(map(_held, held), key=lambda each: each[0])
    tally, tasks = Tally(), dict[str, int]()
    for document in rest:
        seq = tally.count + 1
        try:
            if not isinstance(document, dict):
                raise ValueError("is not a JSON object: an export has one to a line, and no more")
            signed = Signed.read(document)
            claims, _ = await signers.accept(signed)
            _check_place(claims, tally, rest)
            if (first := tasks.setdefault(claims.task, seq)) != seq:
                raise ValueError(f"is a second one for the task of receipt {first}")
        except ValueError as error:
            raise BrokenChainError(seq, str(error)) from None
        tally = tally.after(claims, signed.hash)
        while kept and kept[0][0] == seq:
            if (own := kept.pop(0)[1]).hash != signed.hash:
                await _check_held(signers, own)
                raise BrokenChainError(seq, "was replaced: it is not the one that you hold")
        if behavior.get("actionCount") == seq:
            _check_behavior(behavior, tally)
    if kept:
        await _check_held(signers, kept[0][1])
        raise _cut(tally, f"you hold receipt {kept[0][0]}")
    if behavior.get("actionCount", 0) > tally.count:
        raise _cut(tally, f"the card counts {behavior['actionCount']:.0f}")
    return tally


def _check_place(claims: Claims, before: Tally, rest: Iterator[Any]) -> None:
    seq = before.count + 1
    if claims.seq < seq:
        raise ValueError(f"is not next: receipt {claims.seq} comes a second time")
    if claims.seq > seq:
        fate = "was reordered" if seq in map(_seq_of, rest) else "was removed"
        raise ValueError(f"{fate}: receipt {claims.seq} stands in its place")
    if claims.prev != before.head:
        raise ValueError("does not follow the one before it: they are of two chains, or of a fork")
    if not claims.state.terminal:
        raise ValueError(f"attests no end, but {claims.state.name}")


def _seq_of(document: Any) -> int | None:
    with contextlib.suppress(ValueError):
        return Signed.read(document).claims().seq
    return None


def _behavior(card: AgentCard) -> dict[str, Any]:
    block = params_of(card).get("behavior")
    count = block.get("actionCount") if isinstance(block, dict) else None
    is_count = isinstance(count, int | float) and count >= 0 and count % 1 == 0
    if not (isinstance(block, dict) and is_count):
        raise UntrustedReceiptError("The card has no behaviour block with an `actionCount`.")
    if count == 0:
        _check_behavior(block, Tally())
    return block


def _check_behavior(behavior: dict[str, Any], tally: Tally) -> None:
    found = tally.block()
    if tally.count and behavior.get("head") != tally.head:
        raise BrokenChainError(tally.count, "was replaced: it is not the card's head")
    for name in ("complianceRate", "constraintHash"):
        if behavior.get(name) != found.get(name):
            raise UntrustedReceiptError(
                f"The card's {name} is not that of its {tally.count} receipts, "
                f"which is {found.get(name, 'none')}."
            )


def _held(document: Any) -> tuple[int, Signed]:
    try:
        signed = receipt_in(document)
        return signed.claims().seq, signed
    except ValueError as error:
        raise UntrustedReceiptError(f"The receipt that you hold {error}.") from None


async def _check_held(signers: Signers, signed: Signed) -> None:
    """Needed only to accuse the chain. One that is in it counts, though its key be long gone."""
    try:
        await signers.accept(signed)
    except ValueError as error:
        raise UntrustedReceiptError(
            f"The receipt that you hold is not in the chain, and {error}."
        ) from None


def _cut(tally: Tally, evidence: str) -> BrokenChainError:
    return BrokenChainError(tally.count + 1, f"is missing: the chain was cut, since {evidence}")
