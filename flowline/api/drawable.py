"""What has a graph to show."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowline.display.diagram import Diagram


class Drawable:
    """A notebook shows it as a picture of its graph. The code that draws is imported on first use."""

    __slots__ = ()

    def _diagram(self) -> Diagram:
        raise NotImplementedError

    def to_mermaid(self) -> str:
        """Its graph as a Mermaid flowchart, for a Markdown page."""
        from flowline.display.mermaid import mermaid

        return mermaid(self._diagram())

    def to_svg(self) -> str:
        """Its graph as an SVG document that refers to nothing outside itself."""
        from flowline.display.svg import svg

        return svg(self._diagram())

    def _repr_svg_(self) -> str:
        return self.to_svg()
