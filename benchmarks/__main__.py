"""Measures each contender in turn, and prints medians, spreads and ratios."""

import importlib
import os
import pkgutil
import platform
import sqlite3
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import click
import uvloop

from benchmarks import chart, comparison, contest, scenarios, studies
from benchmarks.figures import table
from benchmarks.measure import Scale


def _names(package: ModuleType) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


def _heading(scale: Scale) -> str:
    shrunk = (
        f" Chunks, steps and streams are 1/{scale.shrink} of the counts named."
        if scale.shrink > 1
        else ""
    )
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"a2a-sdk {version('a2a-sdk')}. Median (least to most) of "
        f"`--rounds {scale.rounds} --seconds {scale.seconds:g}`.{shrunk}"
    )


def _source(scale: Scale) -> str:
    """The sentence above the table, in a page."""
    flags = f"--rounds {scale.rounds} --seconds {scale.seconds:g}"
    flags += f" --shrink {scale.shrink}" if scale.shrink > 1 else ""
    return (
        f"From `python -m benchmarks goals {flags}`, on {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version} and "
        f"a2a-sdk {version('a2a-sdk')}:"
    )


async def _scenario(name: str, scale: Scale, only: tuple[str, ...] = ()) -> contest.Figures:
    scenario = contest.scenario_named(name)
    click.echo(f"\n{name}: {scenario.__doc__}\n")
    figures = await contest.rounds(scenario, scale, only)
    click.echo(table(contest.rows(scenario.COLUMNS, figures)))
    return figures


async def _compare(scale: Scale, page: Path | None) -> None:
    results = {name: await _scenario(name, scale) for name in comparison.SCENARIOS}
    compared = table(comparison.rows(results))
    click.echo(f"\ngoals: {comparison.__doc__}\n\n{compared}")
    if page:
        page.with_suffix(".svg").write_text(chart.svg(results["echo"]), "utf-8")
        comparison.write(page, f"{_source(scale)}\n\n{compared}")


async def _run(chosen: tuple[str, ...], scale: Scale, only: tuple[str, ...], page: Path | None):
    click.echo(_heading(scale))
    for name in chosen:
        if name == "goals":
            await _compare(scale, page)
        elif name in _names(scenarios):
            await _scenario(name, scale, only)
        else:
            study = importlib.import_module(f"{studies.__name__}.{name}")
            click.echo(f"\n{name}: {study.__doc__}\n")
            click.echo(table(await study.run(scale)))


@click.command(context_settings={"show_default": True})
@click.argument(
    "chosen",
    nargs=-1,
    required=True,
    type=click.Choice(["goals", *_names(scenarios), *_names(studies)]),
)
@click.option("--only", multiple=True, help="Only this contender of a scenario, and its variants.")
@click.option("--rounds", type=click.IntRange(1), show_default="5, or 3 with goals")
@click.option("--seconds", type=click.FloatRange(0.1), default=3.0, help="Of load, in a sample.")
@click.option("--tasks", type=click.IntRange(100), default=100_000, help="Stored, in a study.")
@click.option("--soak", type=click.FloatRange(1), default=60.0, help="Seconds.")
@click.option(
    "--shrink", type=click.IntRange(1, 100), default=1, help="Divides chunks, steps and streams."
)
@click.option("--against", default="HEAD", help="A commit or a checkout's path, for versions.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with skills.json and dev.tsv, for routing.",
)
@click.option(
    "--write",
    "page",
    type=click.Path(exists=True, dir_okay=False, writable=True, path_type=Path),
    help="With goals: put the comparison table into this page, and the chart beside it.",
)
def main(
    chosen: tuple[str, ...],
    only: tuple[str, ...],
    rounds: int | None,
    seconds: float,
    tasks: int,
    soak: float,
    shrink: int,
    against: str,
    data: Path | None,
    page: Path | None,
) -> None:
    """Measure depute beside its peers: `goals` gives the whole comparison, the rest one part."""
    if page and ("goals" not in chosen or not comparison.MARKED.search(page.read_text("utf-8"))):
        raise click.UsageError(f"--write goes with goals, and a page that has {comparison.MARKS}.")
    if "routing" in chosen and not data:
        raise click.UsageError("routing needs --data; see docs/reference/routing.md.")
    for name in chosen if only else ():
        known = contest.scenario_named(name).CONTENDERS if name in _names(scenarios) else ()
        if not set(only) <= set(known):
            raise click.UsageError(f"With {name}, --only takes {', '.join(known) or 'nothing'}.")
    rounds = rounds or (3 if "goals" in chosen else 5)
    scale = Scale(rounds, seconds, tasks, soak, shrink, against, data)
    uvloop.run(_run(chosen, scale, only, page))


if __name__ == "__main__":
    main()
