"""Keeps a `fill` or an `axis` that several sequences share from spoiling the masks and boxes among them.

Each function takes those sequences with their keys. It puts right what is certain, and refuses what is in doubt.
"""

from __future__ import annotations

from flowline_ops.collate._ragged import Ragged

# Tokenizers give these beside the tokens, and pad them with 0 whatever the pad token is.
_BESIDE_TOKENS = ("attention_mask", "token_type_ids")
_BOX_COORDINATES = 4


def spare_masks(sharing: dict[Ragged, str]) -> None:
    for rows, key in sharing.items():
        if rows.dtype.kind == "b" or key.endswith(_BESIDE_TOKENS):
            rows.padding.fill = 0
    is_binary = {rows: _is_binary(rows) for rows in sharing if rows.padding.fill != 0}
    maskable = [rows.lengths[0] for rows, binary in is_binary.items() if not binary]
    for rows, binary in is_binary.items():
        if binary and rows.lengths[0] in maskable:
            raise ValueError(
                f"The rows of {rows.where} hold only 0 and 1, as a mask does, and fill={rows.padding.fill} would go "
                "into them too. Give fill= a list with a number for each column, or a dict with one for each key."
            )


def _is_binary(rows: Ragged) -> bool:
    return rows.ndim == 1 and any(rows.lengths[0]) and all(((row == 0) | (row == 1)).all() for row in rows.arrays)


def spare_boxes(sharing: dict[Ragged, str]) -> None:
    for rows, key in sharing.items():
        others = [other for other in sharing if other is not rows]
        has_coordinates = _is_list_of_boxes(rows, others) or _is_one_box(rows, key, others)
        # Several axes are meant for the images. Their boxes and labels vary only in number.
        if len(rows.padding.axes) > 1 and (has_coordinates or rows.ndim == 1):
            rows.padding.axis = 0
        if has_coordinates and rows.shape()[-1] != rows.lengths[-1][0]:
            raise ValueError(
                f"The rows of {rows.where} may be boxes or points, whose coordinates would be padded. Give axis= a "
                "list with an axis for each column, or a dict with one for each key. None leaves one unpadded."
            )


def _is_list_of_boxes(rows: Ragged, others: list[Ragged]) -> bool:
    """Whether the rows are shaped (n, 4) or, for points, narrower, and are not the masks of very narrow images."""
    widths = set(rows.lengths[-1])
    is_narrow = rows.ndim == 2 and len(widths) == 1 and max(widths) <= _BOX_COORDINATES
    return is_narrow and not any(other.ndim > 2 and other.lengths[:2] == rows.lengths for other in others)


def _is_one_box(rows: Ragged, key: str, others: list[Ragged]) -> bool:
    """Whether each row is four numbers, and not four tokens or the labels of four boxes."""
    if rows.ndim != 1 or set(rows.lengths[0]) != {_BOX_COORDINATES}:
        return False
    is_no_text = rows.dtype.kind == "f" or len(rows.padding.axes) > 1
    return "box" in key or (is_no_text and all(other.lengths[0] != rows.lengths[0] for other in others))
