"""Runs a scenario: its contenders take turns, round after round."""

import importlib
from types import ModuleType

from benchmarks.figures import spread
from benchmarks.measure import Scale

OURS = "depute"

# By contender and then by column, a figure for each round.
Figures = dict[str, list[tuple[float, ...]]]


def scenario_named(name: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.scenarios.{name}")


async def rounds(scenario: ModuleType, scale: Scale, only: tuple[str, ...] = ()) -> Figures:
    samples = {
        name: []
        for name in scenario.CONTENDERS
        if not only or name in only or name.partition("-")[0] in only
    }
    for number in range(scale.rounds):
        for name in list(samples)[:: -1 if number % 2 else 1]:
            samples[name].append(await scenario.sample(name, scale))
    return {name: list(zip(*taken, strict=True)) for name, taken in samples.items()}


def ratios(above: tuple[float, ...], below: tuple[float, ...]) -> list[float]:
    # Each is of two samples from one round, so that a noisy moment touches both.
    return [a / b if b else float("inf") for a, b in zip(above, below, strict=True)]


def rows(columns: tuple[str, ...], figures: Figures) -> list[tuple[str, ...]]:
    rows = [("", *columns), *((name, *map(spread, own)) for name, own in figures.items())]
    for name, own in figures.items():
        if name != OURS and OURS in figures:
            rows.append((f"{name} ÷ {OURS}", *map(spread, map(ratios, own, figures[OURS]))))
    return rows
