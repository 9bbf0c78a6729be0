"""The README's chart: a bar for each mover, in colours that suit a light and a dark page."""

from collections.abc import Mapping
from pathlib import Path

from measure import Cost

LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 190, 380, 32


def draw(costs: Mapping[str, Cost], path: Path) -> None:
    fastest = max(cost.rate for cost in costs.values())
    rows = []
    for index, (name, cost) in enumerate(costs.items(), 1):
        top, width = index * ROW_HEIGHT, round(BAR_WIDTH * cost.rate / fastest)
        colour = "#2f81f7" if name == "Offtake" else "#8b949e"
        rows += [
            f'<text x="{LABEL_WIDTH - 10}" y="{top + 16}" text-anchor="end">{name}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width}" height="22" rx="3" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + width + 8}" y="{top + 16}">{cost.rate:,.0f}</text>',
        ]
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 90}" height="{(len(costs) + 1) * ROW_HEIGHT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#768390">'
    title = f'<text x="{LABEL_WIDTH}" y="18" font-weight="bold">Rows a second into PostgreSQL</text>'
    path.write_text("\n".join([opening, title, *rows, "</svg>\n"]))
