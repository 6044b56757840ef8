"""Writes a diagram as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator

from flowline.display.diagram import COLOURS, INK, Box, Diagram

# Even within quotes, Mermaid reads HTML, Markdown, maths, icons and directives. So only what is inert goes as it is.
# The word "direction" before a space starts a statement wherever it stands.
_ACTIVE = re.compile(r"[^\w ,.()=/→·…'-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |(?<=www)\.|^[^\w(]", re.IGNORECASE)
# Versions 10 and 11 act on these pairs even when they are escaped. An unseen character parts them.
_PAIRS = re.compile(r"(?<=\$)(?=\$)|(?<=\\)(?=n)|(?<=:)(?=fa-)|(?<=ﬂ)(?=°)|(?<=¶)(?=ß)")


def mermaid(diagram: Diagram) -> str:
    names: dict[Box, str] = {}
    lines = [*_statements(diagram, names)]
    for kind, (fill, outline) in COLOURS.items():
        if members := [name for box, name in names.items() if box.kind == kind and not box.inner]:
            lines += [f"classDef {kind} fill:{fill},stroke:{outline},color:{INK}", f"class {','.join(members)} {kind}"]
    return "\n    ".join(["flowchart TD", *lines])


def _escaped(text: str) -> str:
    return _ACTIVE.sub(lambda found: f"#{ord(found[0])};", _PAIRS.sub("\N{WORD JOINER}", text))


def _statements(diagram: Diagram, names: dict[Box, str]) -> Iterator[str]:
    for box in diagram.boxes:
        name = names[box] = f"n{len(names)}"
        lines = [*map(_escaped, (box.title, *box.details))]
        if box.inner:
            yield f'subgraph {name}["{" · ".join(lines)}"]'  # Mermaid leaves room for one line there.
            yield from (f"    {statement}" for statement in ("direction TB", *_statements(box.inner, names)))
            yield "end"
        else:
            label = "<br>".join(lines)
            yield f'{name}(["{label}"])' if box.is_round else f'{name}["{label}"]'
    for tail, head, dashed in diagram.arrows:
        yield f"{names[tail]} {'-.->' if dashed else '-->'} {names[head]}"
