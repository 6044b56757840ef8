"""Keeps the secrets in URLs out of sight."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from flowline.storage.errors import DataError

#: A name that ends in one of these always names a secret.
SECRET_WORDS = (
    "password|passwd|passphrase|pwd|secret|credential|authorization|secret_value|(?:db|user|admin|smtp)_pass"
    r"|(?<![a-z])pw|(?<![\w-])pass"
    "|(?:api|access|account|private|secret)[_-]?key|(?:api|access|auth|bearer|refresh)[_-]?token"
)
#: These also name columns and a tokenizer's marks, so outside a URL the value must look random too.
WORDS_WITH_OTHER_USES = "key|token|auth|signature|sig"
#: The second group of each is a secret in a URL.
_SECRETS = (
    # Up to the last "@", since people leave "@" and "/" unescaped. But a port may precede a path or query with "@".
    re.compile(r"(?!https?://[^/:]*:\d+/)(\b\w+://[^/:\[]*:)(?!\d+/[^@]*\?\w+=)([^?]*(?=@)|.*(?=@))", re.DOTALL),
    # The same without a scheme, and a token in place of a web user.
    re.compile(r"^(?!.*://)([\w.+-]{2,}:)(.*(?=@))", re.DOTALL),
    re.compile(r"(\bhttps?://)([^/:@?]+(?=@))"),
    # A value ends where the next option starts. An ODBC string has its options escaped, and its password in braces.
    re.compile(
        rf"((?:^|[?&; ,=]|%3B)[\w-]*(?:{SECRET_WORDS}|{WORDS_WITH_OTHER_USES})(?:[=:]|%3D))"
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


class Redacted(str):
    """The text of a URL with stars for its secrets, which `locate` still takes for the whole URL."""

    url: URL


class URL:
    """A URL that prints without its secrets."""

    def __init__(self, url: str | URL) -> None:
        self._url: str = url._url if isinstance(url, URL) else url

    def reveal(self) -> str:
        """Return the whole URL, secrets included."""
        return self._url

    def __str__(self) -> str:
        if (shown := redact(self._url)) == self._url:
            return shown
        text = Redacted(shown)
        text.url = self
        return text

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

            def scrubbed(message: str) -> str:
                for secret in sorted(secrets, key=len, reverse=True):
                    message = message.replace(secret, "***")
                return message

            safe: Exception
            if isinstance(error, OSError) and error.errno:
                safe = OSError(error.errno, scrubbed(str(error.strerror)), redact(self._url))
                error.strerror = error.filename = None
            else:
                is_ours = type(error).__module__.startswith("flowline.")
                safe = (type(error) if is_ours or type(error) is FileNotFoundError else DataError)(scrubbed(str(error)))
            # The original stays reachable as the new error's context, so it is emptied.
            error.args, error.__cause__, error.__context__ = (), None, None
            raise safe from None

    def _secrets(self) -> set[str]:
        whole = {found[2] for pattern in _SECRETS for found in pattern.finditer(self._url)}
        # A driver that splits the URL at an unescaped character quotes a piece of the password as the host or port.
        pieces = {piece for secret in whole for piece in re.split("[@/:?#]", secret)}
        return {form for secret in whole | pieces for form in (secret, unquote(secret), secret.lower()) if form}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
