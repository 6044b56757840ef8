"""Users' text, made fit to be shown."""

from __future__ import annotations

from unicodedata import east_asian_width

_JOINERS = "\u200c\u200d"  # Persian and emoji need these.


def visible(text: str, keep: str = "") -> str:
    r"""Spell out what would be unseen, would turn the text around, or is not allowed in XML or UTF-8.

    >>> print(visible("a\x00b\udc80"))
    a\x00b\udc80
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep or c in _JOINERS else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int) -> str:
    """One visible line without its middle, since paths and lists of columns differ at their ends.

    >>> shortened("photos/2024/cat.jpg", 15)
    'photos/…cat.jpg'
    """
    text = visible(text if len(text) <= 2 * most else text[:most] + text[-most:])
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"


def cells_wide(text: str) -> int:
    """Its width in a monospaced font."""
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)
