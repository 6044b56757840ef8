"""Draws a diagram as SVG. It has no ids and no style sheet, since a notebook may paste several into one page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

from flowline.display.diagram import COLOURS, INK, Box, Diagram
from flowline.display.layout import Layout, Link, Spot
from flowline.display.text import cells_wide

_FONT = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"  # A fixed pitch lets text be measured here.
_LINE_COLOUR, _FAINT_INK = "#848d97", "#444c56"  # The first stands out from both white and black.
_TITLE_SIZE, _DETAIL_SIZE, _PITCH = 13, 11.5, 0.61
_LINE_HEIGHT, _PADDING, _MARGIN, _HEAD = 16, 14, 4, 7


class _Picture(NamedTuple):
    width: float
    height: float
    parts: list[str]


def svg(diagram: Diagram) -> str:
    picture = _picture(diagram)
    width, height = round(picture.width + 2 * _MARGIN), round(picture.height + 2 * _MARGIN)
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" font-family="{_FONT}" font-size="{_DETAIL_SIZE}" '
        f'text-anchor="middle" fill="{_FAINT_INK}" class="tex2jax_ignore mathjax_ignore">'
    )
    return "\n".join([start, *picture.parts, "</svg>\n"])


def _picture(diagram: Diagram) -> _Picture:
    inner = {box: _picture(box.inner) for box in diagram.boxes if box.inner}
    layout = Layout(diagram, {box: _size(box, inner.get(box)) for box in diagram.boxes})
    ports = _ports(layout.links)
    lines = (_line(link, ports.get(link, link.lower.x)) for link in layout.links)
    heads = "".join(f"M{x:.0f} {link.lower.y:.0f}l-4 -{_HEAD}h8z" for link, x in ports.items())
    parts = [f'<g fill="none" stroke="{_LINE_COLOUR}" stroke-width="1.5">', *lines, "</g>"]
    parts += [f'<path fill="{_LINE_COLOUR}" d="{heads}"/>'] if heads else []
    parts += ("".join(_box(box, spot, inner.get(box))) for box, spot in layout.spots.items())
    return _Picture(layout.width, layout.height, parts)


def _text_height(box: Box) -> float:
    return _LINE_HEIGHT * (1 + len(box.details)) + 12


def _size(box: Box, inner: _Picture | None) -> tuple[float, float]:
    widths = [cells_wide(box.title) * _TITLE_SIZE, *(cells_wide(line) * _DETAIL_SIZE for line in box.details)]
    width, height = max(widths) * _PITCH + 2 * _PADDING, _text_height(box)
    return (max(width, inner.width + 2 * _PADDING), height + inner.height + _PADDING) if inner else (width, height)


def _ports(links: Iterable[Link]) -> dict[Link, float]:
    """Where each arrow meets its box: side by side, in the order in which they come."""
    arriving: dict[Spot, list[Link]] = {}
    for link in links:
        if link.lower.width:
            arriving.setdefault(link.lower, []).append(link)
    ports = {}
    for spot, group in arriving.items():
        apart = min(16, (spot.width - 2 * _PADDING) / len(group))
        for index, link in enumerate(sorted(group, key=lambda link: link.upper.x)):
            ports[link] = spot.x + apart * (index - (len(group) - 1) / 2)
    return ports


def _line(link: Link, x: float) -> str:
    """Down to the end of the upper row, and only then sideways, where no box is in the way."""
    upper, lower, dashed = link
    end = lower.y - (_HEAD if lower.width else 0)
    middle = (upper.floor + end) / 2
    path = f"M{upper.x:.0f} {upper.y + upper.height:.0f}V{upper.floor:.0f}"
    path += f"C{upper.x:.0f} {middle:.0f} {x:.0f} {middle:.0f} {x:.0f} {end:.0f}"
    return f'<path d="{path}" stroke-dasharray="4 4"/>' if dashed else f'<path d="{path}"/>'


def _box(box: Box, spot: Spot, inner: _Picture | None) -> Iterator[str]:
    fill, outline = COLOURS[box.kind]
    yield (
        f'<g transform="translate({spot.x:.0f} {spot.y:.0f})"><rect x="{-spot.width / 2:.0f}" width="{spot.width:.0f}" '
        f'height="{spot.height:.0f}" rx="{14 if box.is_round else 4}" fill="{"#fff" if inner else fill}" '
        f'stroke="{outline}" stroke-width="1.5"/>'
    )
    name = f' <tspan font-weight="bold" fill="{INK}">{escape(box.name)}</tspan>' if box.name else ""
    yield f'<text y="18.5" font-size="{_TITLE_SIZE}">{escape(box.verb)}{name}</text>'
    for number, line in enumerate(box.details, 1):
        yield f'<text y="{18 + _LINE_HEIGHT * number}">{escape(line)}</text>'
    if inner:
        yield f'<g transform="translate({-inner.width / 2:.0f} {_text_height(box):.0f})">'
        yield from (*inner.parts, "</g>")
    yield "</g>"
