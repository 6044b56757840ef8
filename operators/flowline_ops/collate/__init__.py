"""Functions for `window`, which turn each column's list of rows into one batch, and operators that mix a batch."""

from flowline_ops.collate._mixing import cutmix, mixup
from flowline_ops.collate._padding import pad
from flowline_ops.collate._stacking import stack

__all__ = ["cutmix", "mixup", "pad", "stack"]
