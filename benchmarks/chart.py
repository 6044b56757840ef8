"""Draws the first table of docs/benchmarks.md: `python -m benchmarks.chart`."""

from __future__ import annotations

import math
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PICTURE = DOCS / "images" / "benchmarks.svg"
LEFT, PER_DOUBLING, ROW, TOP = 440, 58, 22, 50


def ratios() -> list[tuple[str, str, float]]:
    """Each row's workload, peer and ratio."""
    lines = (DOCS / "benchmarks.md").read_text(encoding="utf-8").splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith("|"), lines))
    header, _, *rows = ([cell.strip(" *").replace("`", "") for cell in line.split("|")] for line in table)
    cells = (dict(zip(header, row, strict=True)) for row in rows)
    return [(row["workload"], row["best peer"].split(",")[0], float(row["ratio"])) for row in cells]


def x_of(ratio: float) -> int:
    return round(LEFT + PER_DOUBLING * math.log2(ratio))


def picture() -> str:
    rows = ratios()
    width, bottom = x_of(64) + 60, TOP + ROW * len(rows)
    shapes = [f'<rect width="{width}" height="{bottom + 10}" rx="6" fill="white"/>']
    shapes.append('<text x="12" y="20" font-weight="bold">flowline\'s speed ÷ the best peer\'s, on two cores</text>')
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64):
        colour = "#57606a" if tick == 1 else "#e1e4e8"
        shapes.append(f'<path d="M{x_of(tick)} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        shapes.append(f'<text x="{x_of(tick)}" y="{TOP - 10}" text-anchor="middle" fill="#57606a">{tick:g}×</text>')
    for number, (workload, peer, ratio) in enumerate(rows):
        y, (start, end) = TOP + ROW * number, sorted([x_of(1), x_of(ratio)])
        colour = "#0969da" if ratio >= 1 else "#bc4c00"
        shapes.append(f'<text x="12" y="{y + 14}">{escape(workload)}</text>')
        shapes.append(f'<rect x="{start}" y="{y + 3}" width="{max(end - start, 1)}" height="14" fill="{colour}"/>')
        shapes.append(f'<text x="{end + 6}" y="{y + 14}">{escape(peer)}</text>')
    size = f'width="{width}" height="{bottom + 10}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    return "\n".join([start, *shapes, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(picture(), encoding="utf-8")
