"""Ready-made operators. Import the module that you need: each loads only its own libraries."""

from flowline_ops._damage import UnsupportedFileError
from flowline_ops._files import DamagedFileError, FileTooLargeError

__all__ = ["DamagedFileError", "FileTooLargeError", "UnsupportedFileError"]
