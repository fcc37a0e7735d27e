"""The checks that are made on each interface, in the order in which they are declared."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from depute.conformance.probe import Probe, as_verdict
from depute.conformance.report import Result, Rule, Skip, Violation
from depute.protocol.errors import SetupError, UnreachableError

Test = Callable[[Probe], Awaitable[None]]
Condition = Callable[[Probe], object]


class Check(NamedTuple):
    rule: Rule
    test: Test
    # Whether the rule binds this interface at all. One that does not is left out of the report.
    when: Condition

    def applies(self, probe: Probe) -> bool:
        return bool(self.rule.section(probe.version) and self.when(probe))

    async def run(self, probe: Probe) -> Result:
        try:
            await self.test(probe)
        except (Violation, Skip, SetupError, UnreachableError) as error:
            return self.rule.result(probe.name, probe.version, as_verdict(error))
        return self.rule.result(probe.name, probe.version)


class Checklist(list[Check]):
    def __call__(
        self,
        id: str,
        new: str,
        old: str,
        fix: str,
        *,
        should: tuple[str, ...] = (),
        when: Condition = lambda probe: True,
    ) -> Callable[[Test], Test]:
        """Declares a check. Its test passes by returning, or raises `Violation` or `Skip`."""

        def add(test: Test) -> Test:
            self.append(Check(Rule(id, new, old, fix, should), test, when))
            return test

        return add
