"""Checks that each signature is over this card, by a key that the card or its origin gives."""

import asyncio
import json
from typing import Any

from depute.conformance.card import version_of
from depute.conformance.probe import Target
from depute.conformance.results import Result, Rule, Skip, Violation
from depute.protocol.errors import UntrustedCardError
from depute.trust.cards.signatures import (
    COUNTERSIGNS,
    MAX_SIGNATURES,
    PARTIAL,
    Signature,
    entries_of,
)
from depute.trust.cards.verification import NO_KEY, verify
from depute.trust.jwks import KeySets, key_address
from depute.trust.policy import Trust

_RULE = Rule("card.signatures", "8.4", "5.5.6", "Sign the card again, as it is served.")
_ELSEWHERE = "`depute card verify` checks it against keys that you have."


async def signatures(target: Target) -> list[Result]:
    """This shows that the card is intact, and not whose it is."""
    found = target.found
    if not found.card.signatures:
        return []
    document, version = json.loads(found.document), version_of(found)
    home = [str(found.url.origin())] if found.url else []
    trust = Trust(issuers=filter(key_address, home), allow_card_keys=True)
    sets = KeySets(target.reach.rules, target.reach.tls())

    async def verdict(number: int, entry: Any) -> Violation | Skip | None:
        try:
            async with asyncio.timeout(target.plan.patience):
                await verify(trust, document | {"signatures": [entry]}, sets)
        except TimeoutError:
            return Skip(f"The key of signature {number} did not come in time. {_ELSEWHERE}")
        except UntrustedCardError as error:
            why = str(error).partition("signature 1 ")[2] or str(error)
            if NO_KEY in why:
                return Skip(f"No key was found for signature {number}. {_ELSEWHERE}")
            # The specification leaves the algorithms and the extensions of JWS open.
            kind = Skip if why.startswith(("uses the algorithm", "needs an ext")) else Violation
            return kind(f"Signature {number} {why}")
        return None

    entries = enumerate(entries_of(document)[:MAX_SIGNATURES], 1)
    verdicts = await asyncio.gather(*(verdict(n, e) for n, e in entries if _stands_alone(e)))
    verdicts = verdicts or [Skip("The card has only partial signatures and countersignatures.")]
    return [_RULE.result("card", version, each) for each in verdicts]


def _stands_alone(entry: Any) -> bool:
    try:
        return not Signature.read(entry).header.keys() & {PARTIAL, COUNTERSIGNS}
    except ValueError:
        return True
