"""Locates, lists, opens, decompresses, locks and atomically writes files, at local paths and fsspec URLs.

Each read raises the audit event `flowline.open`, and each listing `flowline.list`, with the location as text.
"""

from flowline.storage.closing import OpenFiles
from flowline.storage.compression import COMPRESSIONS, compression_in, decompressed
from flowline.storage.errors import DataError
from flowline.storage.files import digest, exists, is_folder, read_if_small, reading, stamp, updating, writing
from flowline.storage.listing import entries, files_in, find, glob, is_pattern, list_again, paths_in
from flowline.storage.locations import Locatable, Location, child, compression_of, local_path, locate, resolve, suffix
from flowline.storage.locks import locked
from flowline.storage.patterns import has_wildcard, matches
from flowline.storage.pipes import Pipe
from flowline.storage.secrets import URL, redact
from flowline.storage.signatures import why_not_data
from flowline.storage.store import seekable_copy

__all__ = [
    "COMPRESSIONS",
    "URL",
    "DataError",
    "Locatable",
    "Location",
    "OpenFiles",
    "Pipe",
    "child",
    "compression_in",
    "compression_of",
    "decompressed",
    "digest",
    "entries",
    "exists",
    "files_in",
    "find",
    "glob",
    "has_wildcard",
    "is_folder",
    "is_pattern",
    "list_again",
    "local_path",
    "locate",
    "locked",
    "matches",
    "paths_in",
    "read_if_small",
    "reading",
    "redact",
    "resolve",
    "seekable_copy",
    "stamp",
    "suffix",
    "updating",
    "why_not_data",
    "writing",
]
