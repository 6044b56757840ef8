"""Tells from a file's first bytes that it is not the data that its name promises."""

from __future__ import annotations

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LONGEST_LFS_POINTER = 1024
_ZIP = b"PK\x03\x04"
_COMPRESSED = {b"\x1f\x8b\x08": ".gz", b"\xfd7zXZ\x00": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}


def why_not_data(start: bytes, *, may_be_zip: bool = False) -> str | None:
    """Return the cause and the fix if a file's first 1,024 bytes show a Git LFS pointer, a zip or a compression.

    >>> why_not_data(b"\\x1f\\x8b\\x08")
    'It is compressed. End its name in .gz.'
    """
    if start.startswith(_LFS_POINTER) and b"\noid sha256:" in start and len(start) < _LONGEST_LFS_POINTER:
        return "It is a Git LFS pointer, and not the data. Fetch the data with `git lfs pull`."
    if start.startswith(_ZIP) and not may_be_zip:
        return "It is a zip archive. Unpack it, or name the file in it, as in 'zip://inner.csv::file://outer.zip'."
    extensions = [extension for signature, extension in _COMPRESSED.items() if start.startswith(signature)]
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        extensions = [".bz2"]
    return f"It is compressed. End its name in {extensions[0]}." if extensions else None
