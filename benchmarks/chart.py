"""Draws the echo's figures as bars, in colours that read on a light page and on a dark one."""

import statistics

from benchmarks.contest import OURS, Figures

TITLE = "Echo requests per second of server CPU"
LABELS = {
    "baseline": "Baseline: bare ASGI, on SQLite",
    "depute": "depute, on SQLite",
    "js": "JS SDK, in memory",
    "sdk": "Python SDK, in memory",
    "sdk-postgres": "Python SDK, on PostgreSQL",
    "sdk-sqlite": "Python SDK, on SQLite",
}
GREY, BLUE = "#757d87", "#2f7de1"
WIDTH, LEFT, MAX, TOP, ROW = 680, 210, 400, 40, 30


def svg(echo: Figures) -> str:
    rates = {name: 1e6 / statistics.median(cpu) for name, (_, cpu) in echo.items()}
    height = TOP + ROW * len(rates)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}"'
        f' role="img" font-family="system-ui, sans-serif" font-size="14" fill="{GREY}">',
        f"<title>{TITLE}</title>",
        f'<text x="{LEFT}" y="20" font-weight="600">{TITLE}</text>',
    ]
    for row, name in enumerate(sorted(rates, key=rates.get, reverse=True)):
        top, length = TOP + ROW * row, MAX * rates[name] / max(rates.values())
        stress = f' fill="{BLUE}" font-weight="600"' if name == OURS else ""
        lines.append(
            f'<g{stress}><text x="{LEFT - 10}" y="{top + 15}" text-anchor="end">'
            f"{LABELS[name]}</text>"
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="20" rx="2"/>'
            f'<text x="{LEFT + length + 8:.1f}" y="{top + 15}">{rates[name]:,.0f}</text></g>'
        )
    return "\n".join([*lines, "</svg>\n"])
