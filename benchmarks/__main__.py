"""Runs scenarios against each server in turn, and prints medians, spreads and ratios."""

import importlib
import os
import pkgutil
import platform
import sqlite3
import statistics
from importlib.metadata import version
from types import ModuleType

import click
import uvloop

from benchmarks import scenarios, servers
from benchmarks.measure import Sample, sample

OURS = "depute"


def _names(package: ModuleType) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


def _load(package: ModuleType, names: tuple[str, ...]) -> dict[str, ModuleType]:
    return {
        name: importlib.import_module(f"{package.__name__}.{name}")
        for name in names or _names(package)
    }


def _spread(values: list[float]) -> str:
    digits = 0 if min(values) >= 100 else 1
    middle, least, most = (
        f"{figure(values):,.{digits}f}" for figure in (statistics.median, min, max)
    )
    return f"{middle} ({least} to {most})"


def _table(unit: str, samples: dict[str, list[Sample]]) -> str:
    rows = [("", f"{unit}s a second", f"server CPU, µs a {unit}"), ("---",) * 3]
    for name, taken in samples.items():
        speeds, costs = zip(*taken, strict=True)
        rows.append((name, _spread(speeds), _spread(costs)))
    for name in [name for name in samples if name != OURS and OURS in samples]:
        # Each ratio is of two samples from one round, so that a noisy moment touches both.
        rounds = list(zip(samples[OURS], samples[name], strict=True))
        faster = [ours.per_second / theirs.per_second for ours, theirs in rounds]
        cheaper = [theirs.cpu_microseconds / ours.cpu_microseconds for ours, theirs in rounds]
        rows.append((f"times better than {name}", _spread(faster), _spread(cheaper)))
    return "\n".join(f"| {a:22} | {b:30} | {c:26} |" for a, b, c in rows)


@click.command()
@click.argument("chosen", nargs=-1, type=click.Choice(_names(scenarios)))
@click.option("--server", multiple=True, type=click.Choice(_names(servers)), help="Only these.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1), default=3.0, show_default=True)
def main(chosen: tuple[str, ...], server: tuple[str, ...], rounds: int, seconds: float) -> None:
    """Measure depute beside its peers, in the scenarios named or in all."""
    contenders = _load(servers, server)
    click.echo(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"a2a-sdk {version('a2a-sdk')}. Median (least to most) of {rounds} rounds."
    )
    for name, module in contenders.items():
        click.echo(f"{name}: {module.__doc__}")
    for name, scenario in _load(scenarios, chosen).items():
        click.echo(f"\n{name}: {scenario.__doc__}\n")
        samples: dict[str, list[Sample]] = {each: [] for each in contenders}
        for number in range(rounds):
            for each in sorted(contenders, reverse=number % 2 == 1):
                samples[each].append(uvloop.run(sample(contenders[each], scenario, seconds)))
        click.echo(_table(scenario.UNIT, samples))


if __name__ == "__main__":
    main()
