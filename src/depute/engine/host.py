"""What every part of the engine shares while one agent is being served."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from depute.engine.code_version import Code
from depute.engine.feeds import Feeds
from depute.engine.missing_skills import MissingSkills
from depute.engine.pace import Pace
from depute.engine.remotes import Remotes
from depute.engine.tally import Tally
from depute.net.outbound import Outbound
from depute.protocol.model import Message
from depute.settings import Settings
from depute.store.interface import Store
from depute.store.keys import Keyring

if TYPE_CHECKING:
    from depute.engine.receipts import Receipts
    from depute.engine.skills import Skill
    from depute.store.liveness import Liveness
    from depute.trust import Signer
    from depute.trust.authority.judge import Judge


@dataclass(frozen=True, kw_only=True, slots=True)
class Host:
    agent_id: str
    skills: Mapping[str, "Skill"]
    code: Code
    missing_skills: MissingSkills
    router: Callable[[Message], Any] | None
    # Those that the card offers.
    tenants: Sequence[str]
    # What the agent's lifespan yielded.
    state: Any
    settings: Settings
    # The agent's address on loopback, for when the settings have no `url`; empty if it has none.
    local_url: Callable[[], str]
    store: Store
    liveness: "Liveness"
    keys: Keyring
    feeds: Feeds
    outbound: Outbound
    remotes: Remotes
    # Signs with the agent's own key, if it has one.
    signer: "Signer | None" = None
    tally: Tally
    pace: Pace
    # The names of the pollers whose last poll met an unexpected error.
    failing_pollers: set[str]
    # Where plain functions run.
    threads: Executor
    clock: Callable[[], float]
    # For tests: whether a run gives way to a replay after every record.
    replay: bool
    receipts: "Receipts | None" = None
    # One for each of the agent's policies that takes chains of authority.
    judges: "Sequence[Judge]" = ()
