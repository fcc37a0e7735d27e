"""Writes figures down: medians with their spreads, and tables."""

import statistics
from collections.abc import Sequence


def spread(values: Sequence[float]) -> str:
    digits = 0 if min(values) >= 100 else 1 if max(values) >= 2 else 2
    middle, least, most = (
        f"{figure(values):,.{digits}f}" for figure in (statistics.median, min, max)
    )
    return f"{middle} ({least} to {most})" if len(values) > 1 else middle


def table(rows: Sequence[Sequence[str]]) -> str:
    """In Markdown. The first row is the heading."""
    ruled = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    widths = [max(map(len, column)) for column in zip(*ruled, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
