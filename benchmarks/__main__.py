"""Measures each contender in turn, and prints medians, spreads and ratios."""

import importlib
import os
import pkgutil
import platform
import sqlite3
from collections.abc import Callable
from importlib.metadata import version
from types import ModuleType
from typing import NamedTuple

import click
import uvloop

from benchmarks import calling, clients, measure, scenarios, servers, starting, studies
from benchmarks.figures import spread, table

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


def _times_better(column: str, ours: list[float], theirs: list[float]) -> list[float]:
    # Each ratio is of two samples from one round, so that a noisy moment touches both.
    more_is_better = column.endswith("a second")
    return [a / b if more_is_better else b / a for a, b in zip(ours, theirs, strict=True)]


def _table(columns: tuple[str, str], samples: dict[str, list[tuple[float, float]]]) -> str:
    figures = {name: list(zip(*taken, strict=True)) for name, taken in samples.items()}
    rows = [("", *columns)]
    rows += [(name, *map(spread, taken)) for name, taken in figures.items()]
    for name in [name for name in figures if name != OURS and OURS in figures]:
        ratios = map(_times_better, columns, figures[OURS], figures[name])
        rows.append((f"times better than {name}", *map(spread, ratios)))
    return table(rows)


CONTESTS = (*_names(scenarios), "client", "start", *_names(studies))


@click.command()
@click.argument("chosen", nargs=-1, type=click.Choice(CONTESTS))
@click.option("--only", multiple=True, type=click.Choice(_names(servers)), help="Only these.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1), default=3.0, show_default=True)
@click.option("--tasks", type=click.IntRange(100), default=100_000, show_default=True)
@click.option("--soak", type=click.FloatRange(1), default=60.0, show_default=True, help="Seconds.")
def main(
    chosen: tuple[str, ...],
    only: tuple[str, ...],
    rounds: int,
    seconds: float,
    tasks: int,
    soak: float,
) -> None:
    """Measure depute beside its peers, in the scenarios named or in all."""
    click.echo(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"a2a-sdk {version('a2a-sdk')}. Median (least to most) of {rounds} rounds."
    )
    for name in chosen or CONTESTS:
        if name in _names(studies):
            study = _load(studies, name)
            click.echo(f"\n{name}: {study.__doc__}\n")
            click.echo(table(uvloop.run(study.run(studies.Scale(rounds, seconds, tasks, soak)))))
            continue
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
