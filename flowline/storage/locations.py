"""Says what a path or a URL means, without opening anything."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from flowline.storage.compression import COMPRESSIONS
from flowline.storage.secrets import URL, Redacted

#: An absolute local path, or a URL.
Location: TypeAlias = Path | URL
#: Whatever `locate` takes.
Locatable: TypeAlias = str | os.PathLike[Any] | URL

_SCHEME = re.compile(r"[A-Za-z][\w+.:-]+://")
_LOCAL_SCHEME = re.compile(r"(?:file|local)://(?:localhost(?=/))?", re.IGNORECASE)
#: In a chain such as `zip://a.csv::s3://bucket/all.zip`, the first link with a path names the file.
#: The last may be a bare local path. Two colons in the brackets of an IPv6 address are no link.
_FIRST_LINK = re.compile(r".*?://.*?(?=::(?![\w:.%]*\])|$)", re.DOTALL)
OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "oci", "lakefs", "hf")
#: These hold files themselves, so nothing follows them in a chain, and two colons are part of a name.
_LAST_LINKS = tuple(f"{scheme}://" for scheme in (*OBJECT_STORES, "memory", "http", "https", "ftp", "sftp", "ssh"))
_WINDOWS = os.name == "nt"


def locate(path: Locatable) -> Location:
    """Return a URL, or an absolute path, which a later change of working directory does not move.

    >>> locate("s3://bucket/a.csv"), locate("a.csv") == Path.cwd() / "a.csv"
    ('s3://bucket/a.csv', True)
    """
    if isinstance(path, URL):
        return path
    if isinstance(path, Redacted):
        return path.url
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)):
        raise TypeError(f"A path is a str or a Path that is not empty, but got {path!r}.")
    if scheme := _LOCAL_SCHEME.match(text):
        text = _path_in_file_url(text[scheme.end() :])
    elif _SCHEME.match(text):
        return URL(text)
    elif mangled := re.match(r"(s3a?|gc?s|az|abfss?|https?|s?ftp|hf|memory):[/\\]", text):
        raise ValueError(f"A path cannot start with {mangled[0]!r}. Give a URL as a str, since Path drops a slash.")
    return Path(os.path.expanduser(text)).absolute()


def _path_in_file_url(text: str) -> str:
    if _WINDOWS:
        if drive := re.match(r"/?([A-Za-z])(?::|%3[Aa])", text):
            text = f"{drive[1]}:{text[drive.end() :]}"
        elif not text.startswith(("/", ".", "~")):
            text = f"//{text}"  # It starts with a server's name.
    # `Path.as_uri` escapes a name, and fsspec does not.
    return text if os.path.lexists(text) else unquote(text, errors="surrogateescape")


def resolve(path: Locatable) -> str:
    """Return a text without secrets that is the same for every way to name the place."""
    location = locate(path)
    return str.__str__(str(location)) if isinstance(location, URL) else os.path.realpath(location)


def local_path(path: Locatable) -> str | None:
    """Return the path to give a library that opens files itself, or None for a URL or a compressed file."""
    if isinstance(path, URL):
        return None
    if _is_plain(text := os.fsdecode(path)):
        return text
    location = locate(path)
    return None if isinstance(location, URL) or compression_of(location) else str(location)


def _is_plain(text: str) -> bool:
    """Most paths need no parsing, which would take longer than reading a small file."""
    return not (":/" in text or text[:1] == "~" or text[-4:].lower().endswith(COMPRESSIONS))


def child(folder: Locatable, name: str) -> Location:
    """Return the location of `name`, which may hold slashes, in a folder."""
    location = locate(folder)
    if isinstance(location, Path):
        return location / name
    start, outer = split_chain(location)
    return URL(f"{start}{'' if start.endswith('/') else '/'}{name}{outer}")


def split_chain(url: URL) -> tuple[str, str]:
    """Return the part of a URL that ends in the file's path, and the archive that holds the file, if any."""
    first = None if (text := url.reveal()).startswith(_LAST_LINKS) else _FIRST_LINK.match(text)
    return (first[0], text[first.end() :]) if first else (text, "")


def is_chain(url: URL) -> bool:
    """Whether a URL leads through an archive or a cache."""
    return bool(split_chain(url)[1]) or "::" in url.reveal().partition("://")[0]


def suffix(path: Locatable) -> str:
    """Return the extension that tells the format, in lower case.

    >>> suffix("Orders.CSV.gz"), suffix("https://host/a.json?v=1")
    ('.csv', '.json')
    """
    stem, last = os.path.splitext(_lower_name(locate(path)))
    return os.path.splitext(stem)[1] if last in COMPRESSIONS else last


def compression_of(path: Locatable) -> str | None:
    """Return the extension that tells the compression, such as `.gz`, or None."""
    if not isinstance(path, URL) and _is_plain(os.fsdecode(path)):
        return None
    last = os.path.splitext(_lower_name(locate(path)))[1]
    return last if last in COMPRESSIONS else None


def _lower_name(location: Location) -> str:
    if isinstance(location, Path):
        return location.name.lower()
    text = split_chain(location)[0].lower()
    # In the name of an object in a store, a question mark is an ordinary character.
    return re.split(r"[?#]" if text.startswith("http") else r"\?\w+=", text)[0].rpartition("/")[2]
