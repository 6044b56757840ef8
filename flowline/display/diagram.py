"""A graph as it is to be shown, whatever it was made from and whatever will draw it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from flowline.display.text import shortened

Kind = Literal["data", "value", "row", "expand", "drop", "gather", "join"]
#: Each kind's fill and outline. Boxes bring their own ground, so that they are legible on a page of any colour.
COLOURS: dict[Kind, tuple[str, str]] = {
    "data": ("#eef0f3", "#7d8794"),
    "value": ("#fff6d6", "#b08c12"),
    "row": ("#dfecff", "#4a82d6"),
    "expand": ("#dcf5e3", "#3a9a5c"),
    "drop": ("#ffe5dc", "#d66a45"),
    "gather": ("#ede3ff", "#8d68d6"),
    "join": ("#d9f3f4", "#2f969c"),
}
INK = "#1c2128"
MAX_LINE = 48


@dataclass(eq=False)
class Box:
    kind: Kind
    verb: str
    name: str
    details: list[str]
    inner: Diagram | None = None  # What it holds, such as a step's own pipeline.

    @property
    def title(self) -> str:
        return f"{self.verb} {self.name}".strip()

    @property
    def is_round(self) -> bool:
        return self.kind in ("data", "value")


class Arrow(NamedTuple):
    tail: Box
    head: Box
    dashed: bool = False


@dataclass(eq=False)
class Diagram:
    """Boxes and arrows. Every arrow leads from an earlier box to a later one."""

    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)

    def add(self, kind: Kind, verb: str, name: str, details: Iterable[str] = ()) -> Box:
        lines = [shortened(line, MAX_LINE) for line in details if line]
        verb = shortened(verb, MAX_LINE // 2)
        self.boxes.append(Box(kind, verb, shortened(name, MAX_LINE - len(verb) - 1), lines))
        return self.boxes[-1]
