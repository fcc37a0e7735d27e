"""`|` and `&`: schemes combined into the specification's OR of ANDs."""

import abc
from collections.abc import Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from depute.auth.caller import Caller
from depute.auth.scheme import Auth, Presented
from depute.protocol.authority import HEADER
from depute.protocol.card import SecurityRequirement, SecurityScheme, StringList
from depute.protocol.errors import (
    A2AError,
    PermissionDeniedError,
    SetupError,
    UnauthenticatedError,
    UnavailableError,
)
from depute.settings import Settings

if TYPE_CHECKING:
    from depute.trust.policy import Trust

_REFUSALS = (UnauthenticatedError, PermissionDeniedError, UnavailableError)


class Demand(NamedTuple):
    """One credential that a client must bring, as the card describes it."""

    name: str
    scheme: SecurityScheme
    scopes: tuple[str, ...] = ()
    # Its word in the `Authorization` header, of which a request has only one.
    authorization: str = ""


class Scheme(Auth):
    """An `Auth` that combines with others."""

    @abc.abstractmethod
    def ways(self) -> list[list[Demand]]:
        """The ways in, each with all that it demands."""

    def declare(self) -> tuple[Mapping[str, SecurityScheme], list[SecurityRequirement]]:
        schemes: dict[str, SecurityScheme] = {}
        requirements = []
        for way in self.ways():
            needed: dict[str, StringList] = {}
            for demand in way:
                scopes = needed.setdefault(_enter(demand, schemes), StringList())
                scopes.list = sorted({*scopes.list, *demand.scopes})
            if (requirement := SecurityRequirement(schemes=needed)) not in requirements:
                requirements.append(requirement)
        return schemes, requirements

    def introspects(self) -> bool:
        """Whether it shows a bearer token that it cannot read to a provider."""
        return False

    async def knows_token(self, presented: Presented) -> bool:
        """Whether the request's bearer token is a secret of the agent's own."""
        return False

    def __or__(self, other: "Scheme") -> "Scheme":
        return _Either(self, other) if isinstance(other, Scheme) else NotImplemented

    def __and__(self, other: "Scheme") -> "Scheme":
        return _Both(self, other) if isinstance(other, Scheme) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


def unauthenticated(message: str, *challenges: str) -> UnauthenticatedError:
    error = UnauthenticatedError(message)
    error.challenges = challenges
    return error


def _enter(demand: Demand, schemes: dict[str, SecurityScheme]) -> str:
    """The scheme's name on the card. A different one of the same kind gets the next number."""
    names = (demand.name + (str(number) if number > 1 else "") for number in count(1))
    return next(name for name in names if schemes.setdefault(name, demand.scheme) == demand.scheme)


class _Pair(Scheme):
    _sign: str

    def __init__(self, first: Scheme, second: Scheme) -> None:
        self._parts = (first, second)

    def check(self, settings: Settings) -> None:
        for part in self._parts:
            part.check(settings)

    def policies(self) -> list["Trust"]:
        return [each for part in self._parts for each in part.policies()]

    def introspects(self) -> bool:
        return any(part.introspects() for part in self._parts)

    async def knows_token(self, presented: Presented) -> bool:
        first, second = self._parts
        return await first.knows_token(presented) or await second.knows_token(presented)

    async def close(self) -> None:
        for part in self._parts:
            await part.close()

    def __repr__(self) -> str:
        return f"({self._parts[0]!r} {self._sign} {self._parts[1]!r})"


class _Either(_Pair):
    _sign = "|"

    def __init__(self, first: Scheme, second: Scheme) -> None:
        super().__init__(first, second)
        self._choices: list[Scheme] = [
            choice
            for part in self._parts
            for choice in (part._choices if isinstance(part, _Either) else [part])
        ]

    def ways(self) -> list[list[Demand]]:
        return [way for part in self._parts for way in part.ways()]

    async def authenticate(self, presented: Presented) -> Caller:
        refusals: list[A2AError] = []
        for place, part in enumerate(self._choices, 1):
            # The agent's own tokens are not for a provider to see.
            if part.introspects() and await _is_known(presented, self._choices[place:]):
                continue
            try:
                caller = await part.authenticate(presented)
            except _REFUSALS as refusal:
                refusals.append(refusal)
                continue
            # A chain is meant to narrow, so no other credential may stand in for it.
            if caller.authority or not (presented.header(HEADER) and self.policies()):
                return caller
        # A credential that could not be checked may be good, so its owner should try again.
        raise _joined(refusals, UnavailableError, PermissionDeniedError, UnauthenticatedError)


class _Both(_Pair):
    _sign = "&"

    def __init__(self, first: Scheme, second: Scheme) -> None:
        super().__init__(first, second)
        for way in self.ways():
            if len({demand.authorization for demand in way} - {""}) > 1:
                raise SetupError(
                    f"Nobody could meet {self!r}: a request has one Authorization header, for "
                    "a password or a token; join them with | instead."
                )

    def ways(self) -> list[list[Demand]]:
        first, second = self._parts
        return [one + other for one in first.ways() for other in second.ways()]

    async def authenticate(self, presented: Presented) -> Caller:
        callers, refusals = [], []
        for part in self._parts:
            try:
                callers.append(await part.authenticate(presented))
            except _REFUSALS as refusal:
                refusals.append(refusal)
        if refusals:
            raise _joined(refusals, UnauthenticatedError, UnavailableError, PermissionDeniedError)
        first, second = callers
        if acting := next((each for each in callers if each.authority), None):
            # A second credential adds nothing to what the chain allows.
            tenants = acting.tenants or first.tenants or second.tenants
            return replace(first, scopes=acting.scopes, tenants=tenants, authority=acting.authority)
        tenants = tuple(dict.fromkeys(first.tenants + second.tenants))
        return replace(first, scopes=first.scopes | second.scopes, tenants=tenants)


async def _is_known(presented: Presented, schemes: Sequence[Scheme]) -> bool:
    for scheme in schemes:
        if await scheme.knows_token(presented):
            return True
    return False


def _joined(refusals: Sequence[A2AError], *kinds: type[A2AError]) -> A2AError:
    """One error for all the refusals of the first of these kinds that is among them."""
    kind = next(kind for kind in kinds if any(isinstance(each, kind) for each in refusals))
    chosen = [each for each in refusals if isinstance(each, kind)]
    if len(chosen) == 1:
        return chosen[0]
    error = kind(" ".join(dict.fromkeys(each.message for each in chosen)))
    error.challenges = tuple(dict.fromkeys(one for each in chosen for one in each.challenges))
    return error
