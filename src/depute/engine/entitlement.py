"""What a caller may name: which tenant, and which skills."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

from depute.auth.caller import Caller
from depute.engine.skills import Skill
from depute.protocol.errors import InvalidParamsError, PermissionDeniedError, quoted

_is_public = attrgetter("public")


def tenant_of(named: str, caller: Caller | None, on_card: Collection[str]) -> str:
    """The tenant that a request is for."""
    if named:
        # Those that `auth` gives the caller or, if it gives none, those that the card offers.
        if named not in (caller.tenants if caller and caller.tenants else on_card):
            raise PermissionDeniedError(
                f"tenant: {quoted(named)} is not a tenant that you may name", field="tenant"
            )
        return named
    if not (caller and caller.tenants):
        return ""
    # A caller that belongs to tenants never acts outside them.
    if len(caller.tenants) > 1:
        raise InvalidParamsError(
            f"tenant: Required, because you belong to several: {', '.join(caller.tenants)}",
            field="tenant",
        )
    return caller.tenants[0]


def visible_skills(skills: Mapping[str, Skill], caller: Caller | None) -> Mapping[str, Skill]:
    """The skills that exist as far as a caller can tell."""
    if all(map(_is_public, skills.values())):
        return skills
    return {
        skill.id: skill
        for skill in skills.values()
        if skill.public
        or (caller and caller.scopes.issuperset(skill.scopes) and may_call(skill.id, caller))
    }


def may_call(skill_id: str, caller: Caller | None) -> bool:
    """Whether a skill is among those that the caller's chain names, if it names any."""
    named = caller.authority.last.skills if caller and caller.authority else None
    return named is None or skill_id in named


def check_scopes(skill_id: str, scopes: Sequence[str], caller: Caller | None) -> None:
    if not may_call(skill_id, caller):
        raise PermissionDeniedError(f"The chain of authority does not allow the skill {skill_id!r}")
    if missing := [scope for scope in scopes if not caller or scope not in caller.scopes]:
        refusal = PermissionDeniedError(
            f"The skill {skill_id!r} needs the scope {' '.join(missing)}",
            metadata={"scopes": " ".join(scopes)},
        )
        # RFC 6750, 3.1.
        refusal.challenges = (f'Bearer error="insufficient_scope", scope="{" ".join(scopes)}"',)
        raise refusal
