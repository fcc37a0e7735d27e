"""A verifier's signed answer to a mandate, whether it was accepted or refused."""

import time
from typing import Literal

from depute.protocol.errors import SetupError
from depute.trust.ap2.chains import MandateChain, MandateLink, split
from depute.trust.ap2.errors import MandateError, unsound
from depute.trust.ap2.jwts import check_times, digest, read_jwt, sign, verify_signer
from depute.trust.ap2.model import Record, read, written
from depute.trust.ap2.sd_jwt import SdJwt
from depute.trust.policy import Trust
from depute.trust.requests.signer import Signer


class Receipt(Record, frozen=True):
    """A payment receipt has a `payment_id`, and a checkout receipt has none."""

    status: Literal["Success", "Error"]
    iss: str
    iat: int
    reference: str
    error: str | None = None
    error_description: str | None = None
    order_id: str | None = None
    payment_id: str | None = None
    psp_confirmation_id: str | None = None
    network_confirmation_id: str | None = None

    @property
    def ok(self) -> bool:
        return self.status == "Success"


def sign_receipt(
    mandate: str,
    signer: Signer,
    *,
    issuer: str,
    error: MandateError | None = None,
    order_id: str | None = None,
    payment_id: str | None = None,
    psp_confirmation_id: str | None = None,
    network_confirmation_id: str | None = None,
) -> str:
    """A checkout receipt or, with a `payment_id`, a payment receipt."""
    receipt = Receipt(
        "Error" if error else "Success",
        issuer,
        int(time.time()),
        _references(mandate)[0],
        error.code if error else None,
        error.reason if error else None,
        order_id,
        payment_id,
        psp_confirmation_id,
        network_confirmation_id,
    )
    if missing := _missing(receipt):
        raise SetupError(f"This receipt needs {missing}, or else an `error`.")
    if not _suits(receipt, mandate):
        raise SetupError("A payment mandate's receipt has a `payment_id`, and no other's has.")
    return sign(written(receipt), signer.key, "JWT")


async def verify_receipt(
    receipt: str, mandate: str, issuers: Trust, *, at: float | None = None
) -> Receipt:
    """A genuine answer to that mandate, which may be a refusal, or `MandateError`."""
    now = time.time() if at is None else at
    jwt = read_jwt(receipt.strip() if isinstance(receipt, str) else receipt, "receipt")
    await verify_signer(issuers, jwt, now, "receipt")
    check_times(jwt.claims, now, "receipt")
    found = read(jwt.claims, Receipt, "receipt")
    if missing := _missing(found):
        raise unsound(f"The receipt lacks {missing}.")
    if found.reference not in _references(mandate):
        raise unsound("The receipt answers another mandate.")
    if not _suits(found, mandate):
        raise unsound("The receipt is for another kind of mandate.")
    return found


def _suits(receipt: Receipt, mandate: str) -> bool:
    """An order is no proof of payment. A refusal may answer anything."""
    kind, other = ("checkout", "payment") if receipt.payment_id is None else ("payment", "checkout")
    return not receipt.ok or _is_of(kind, mandate) or not _is_of(other, mandate)


def _is_of(kind: str, mandate: str) -> bool:
    try:
        return bool(MandateChain.read(mandate, kind))
    except MandateError:
        return False


def _references(mandate: str) -> tuple[str, ...]:
    """The specification's, and then that of AP2's samples, which leave out the disclosures."""
    try:
        return MandateLink(SdJwt.read(split(mandate, "mandate")[-1], "mandate"), {}).hashes()
    except MandateError:
        # What cannot be read is owed a receipt too.
        return (digest(mandate.encode(errors="replace").decode()),)


def _missing(receipt: Receipt) -> str:
    if not receipt.ok:
        needed = ["error", "error_description"]
    elif receipt.payment_id is None:
        needed = ["order_id"]
    else:
        needed = ["psp_confirmation_id", "network_confirmation_id"]
    return " and ".join(f"`{name}`" for name in needed if getattr(receipt, name) is None)
