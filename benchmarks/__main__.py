"""Measures each contender in turn, and prints medians, spreads and ratios."""

import importlib
import os
import pkgutil
import platform
import sqlite3
import statistics
from collections.abc import Callable
from importlib.metadata import version
from types import ModuleType
from typing import NamedTuple

import click
import uvloop

from benchmarks import calling, clients, measure, scenarios, servers, starting

OURS = "depute"


class Contest(NamedTuple):
    """`sample` takes a contender's name, and gives one figure for each column."""

    about: str
    contenders: dict[str, str]
    columns: tuple[str, str]
    sample: Callable[[str], tuple[float, float]]


def _names(package: ModuleType) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


def _load(package: ModuleType, name: str) -> ModuleType:
    return importlib.import_module(f"{package.__name__}.{name}")


def _described(package: ModuleType) -> dict[str, str]:
    return {name: _load(package, name).__doc__ for name in _names(package)}


def _contest(name: str, seconds: float) -> Contest:
    if name == "client":
        return Contest(
            calling.__doc__,
            _described(clients),
            ("calls a second", "client CPU, µs a call"),
            lambda each: uvloop.run(calling.sample(f"{clients.__name__}.{each}", seconds)),
        )
    if name == "start":
        return Contest(starting.__doc__, starting.CONTENDERS, ("ms", "CPU, ms"), starting.sample)
    scenario = _load(scenarios, name)
    return Contest(
        scenario.__doc__,
        _described(servers),
        (f"{scenario.UNIT}s a second", f"server CPU, µs a {scenario.UNIT}"),
        lambda each: uvloop.run(measure.sample(_load(servers, each), scenario, seconds)),
    )


def _spread(values: list[float]) -> str:
    digits = 0 if min(values) >= 100 else 1
    middle, least, most = (
        f"{figure(values):,.{digits}f}" for figure in (statistics.median, min, max)
    )
    return f"{middle} ({least} to {most})"


def _times_better(column: str, ours: list[float], theirs: list[float]) -> list[float]:
    # Each ratio is of two samples from one round, so that a noisy moment touches both.
    more_is_better = column.endswith("a second")
    return [a / b if more_is_better else b / a for a, b in zip(ours, theirs, strict=True)]


def _table(columns: tuple[str, str], samples: dict[str, list[tuple[float, float]]]) -> str:
    figures = {name: list(zip(*taken, strict=True)) for name, taken in samples.items()}
    rows = [("", *columns), ("---",) * 3]
    rows += [(name, *map(_spread, taken)) for name, taken in figures.items()]
    for name in [name for name in figures if name != OURS and OURS in figures]:
        ratios = map(_times_better, columns, figures[OURS], figures[name])
        rows.append((f"times better than {name}", *map(_spread, ratios)))
    return "\n".join(f"| {a:22} | {b:30} | {c:26} |" for a, b, c in rows)


CONTESTS = (*_names(scenarios), "client", "start")


@click.command()
@click.argument("chosen", nargs=-1, type=click.Choice(CONTESTS))
@click.option("--only", multiple=True, type=click.Choice(_names(servers)), help="Only these.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1), default=3.0, show_default=True)
def main(chosen: tuple[str, ...], only: tuple[str, ...], rounds: int, seconds: float) -> None:
    """Measure depute beside its peers, in the scenarios named or in all."""
    click.echo(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"a2a-sdk {version('a2a-sdk')}. Median (least to most) of {rounds} rounds."
    )
    for name in chosen or CONTESTS:
        contest = _contest(name, seconds)
        samples = {each: [] for each in contest.contenders if each in only or not only}
        click.echo(f"\n{name}: {contest.about}")
        for each in samples:
            click.echo(f"  {each}: {contest.contenders[each]}")
        for number in range(rounds):
            for each in sorted(samples, reverse=number % 2 == 1):
                samples[each].append(contest.sample(each))
        click.echo(f"\n{_table(contest.columns, samples)}")


if __name__ == "__main__":
    main()
