"""Keeps the passwords in URLs out of sight."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from flowline.io.errors import DataError

_SECRETS = (
    # Up to the last "@", since people leave "@" and "/" unescaped. But a port may precede a path or query with "@".
    re.compile(r"(?!https?://[^/:]*:\d+/)(\b\w+://[^/:\[]*:)(?!\d+/[^@]*\?\w+=)([^?]*(?=@)|.*(?=@))", re.DOTALL),
    # The same without a scheme, and a token in place of a web user.
    re.compile(r"^(?!.*://)([\w.+-]{2,}:)(.*(?=@))", re.DOTALL),
    re.compile(r"(\bhttps?://)([^/:@?]+(?=@))"),
    # A value ends where the next option starts. An ODBC string has its options escaped, and its password in braces.
    re.compile(
        r"((?:^|[?&; ,=]|%3B)[\w-]*(?:password|passwd|pwd|secret|token|signature|sig|key|auth|credential)(?:[=:]|%3D))"
        r"(\{[^}]*}|(?:(?! \w+=)[^&;])+)",
        re.I,
    ),
)


def redact(url: str) -> str:
    """Return `url` with stars for its secrets.

    >>> redact("postgresql://ann:p@ss@db/shop?sslpassword=x")
    'postgresql://ann:***@db/shop?sslpassword=***'
    """
    for pattern in _SECRETS:
        url = pattern.sub(r"\1***", url)
    return url


class URL:
    """A URL that prints without its secrets."""

    def __init__(self, url: str | URL) -> None:
        self._url: str = url._url if isinstance(url, URL) else url

    def reveal(self) -> str:
        return self._url

    def __str__(self) -> str:
        return redact(self._url)

    def __repr__(self) -> str:
        return repr(str(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, URL) and self._url == other._url

    def __hash__(self) -> int:
        return hash(self._url)

    @contextmanager
    def discreet(self) -> Iterator[None]:
        """Replace an error that quotes one of the secrets with one that does not."""
        try:
            yield
        except Exception as error:
            secrets = self._secrets()
            told = "".join(line for cause in _chain(error) for line in traceback.format_exception_only(cause))
            if not any(secret in told for secret in secrets):
                raise
            message = str(error)
            for secret in sorted(secrets, key=len, reverse=True):
                message = message.replace(secret, "***")
            own = type(error) is FileNotFoundError or type(error).__module__.startswith("flowline.")
            kind = type(error) if own else DataError
            # The original stays reachable as the new error's context, so it is emptied.
            error.args, error.__cause__, error.__context__ = (), None, None
            raise kind(message) from None

    def _secrets(self) -> set[str]:
        whole = {found[2] for pattern in _SECRETS for found in pattern.finditer(self._url)}
        # A driver that splits the URL at an unescaped character quotes a piece of the password as the host or port.
        pieces = {piece for secret in whole for piece in re.split("[@/:?#]", secret)}
        return {form for secret in whole | pieces for form in (secret, unquote(secret), secret.lower()) if form}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
