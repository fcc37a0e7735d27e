"""Says what a card's signatures prove, and what they do not."""

import json
import math
from typing import Any

from depute.protocol.errors import UntrustedCardError
from depute.trust.cards.canonical import plain, uncovered
from depute.trust.cards.signatures import entries_of, moment
from depute.trust.cards.verification import verify
from depute.trust.jwks import KeySets
from depute.trust.policy import Trust


async def signature_state(document: bytes, trust: Trust | None, sets: KeySets) -> dict[str, Any]:
    """`intact` is for a signature by a key that only the card itself vouches for."""
    try:
        card = plain(document)
        if not entries_of(card):
            return {"state": "unsigned"}
        verified = await verify(trust or Trust(allow_card_keys=True), card, sets)
    except UntrustedCardError as error:
        return {"state": "invalid", "reason": str(error)}
    signer = verified.signer
    return {
        "state": "trusted" if trust else "intact",
        "key": signer.key.kid,
        "algorithm": signer.signature.header["alg"],
        "source": signer.source,
        "identity": verified.identity.summary(),
        "notes": verified.identity.notes,
        "expires": moment(verified.expires) if verified.expires < math.inf else None,
        "unsigned": list(uncovered(card, json.loads(signer.form.payload))),
    }
