"""Recognises the secrets in a value, so that a scenario does not store them.

However a value is put together, it comes down to texts and to the names that they go by. A name may be a key, a field,
the first of a pair, a command's flag, or what stands before a colon or an equals sign inside a text. A text is a secret
by its form, or by its name. In doubt it counts as one, since that only costs an assignment.
"""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from flowline.storage.secrets import SECRET_WORDS, WORDS_WITH_OTHER_USES, redact

#: These are searched for in a name whose words are parted by underscores.
_SURE_NAME = re.compile(rf"(?:{SECRET_WORDS}|(?<![a-z])(?:cookie|cred|pin_code|session_id))s?(?![a-z])")
_UNSURE_NAME = re.compile(rf"(?:{WORDS_WITH_OTHER_USES})s?(?![a-z])")
_LOGIN_NAME = re.compile(r"(?<![a-z])(?:auth|authentication|login)$")
#: A name that ends so is only about a secret, as `password_file` is.
_ABOUT = re.compile(
    r"_(?:file|path|dir|folder|name|col|column|field|env|var|type|mode|method|length|len|prompt|url)s?$"
)
_RANDOM = re.compile(r"(?=.*\d|.*[A-Z].*[A-Z].*[A-Z])(?=.*[a-zA-Z\d]{12})[\w+/=.: -]{16,}", re.ASCII)
_FORMS = re.compile(
    # The tokens of OpenAI, Anthropic, GitLab, Slack, Google, Stripe, Hugging Face, GitHub and AWS, and JWTs.
    r"(?<![\w-])(?:(?:sk-|glpat-|xox[abp]-|AIza|[sr]k_live_)(?=[\w-]*[A-Z\d])[\w-]{20}|(?:hf|gh[pos])_[a-zA-Z\d]{30}"
    r"|github_pat_\w{30}|A[KS]IA[A-Z\d]{16}|eyJ[\w-]+\.[\w-]+\.[\w-])"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY|\bBearer [\w.~+/-]{6}|\bBasic (?=\w*[\d=]|\w+[A-Z])[\w+/]{8}"
    # A login before an address, as in `ann:x@tcp(db)/shop` and Oracle's `ann/x@db:1521`.
    r"|(?<![^\s\"'=])(?!mailto:)[\w.+-]{1,64}(?::(?!//)\S{1,128}@(?!sha\d+:)[\w/(\[]|/\S{1,128}@[\w./-]{1,128}:\d)"
)
#: A name and its value in a text, as in YAML, TOML, XML, a header, a connection string or a command.
_SETTING = re.compile(
    r"""(?<![\w.-])(--[\w.-]{1,64}(?= )|[\w.-]{1,64}(?=["']? ?[:=]|>))"""
    r"""(?=["']? ?[:=> ]\s{0,8}["']?([^\s"';,&<]{1,200}))"""
)
_KEY_MATERIAL = re.compile(r"[a-zA-Z\d]{24,}")
_LONGEST_TOKEN = 300
_DEEPEST = 8


def holds_secret(value: Any, name: object = None) -> bool:
    """Whether `value`, which goes by `name`, is a secret or has one at any depth.

    >>> holds_secret({"headers": [("X-Api-Key", "a1")]}), holds_secret('{"db": {"password": "a1"}}')
    (True, True)
    >>> holds_secret("customer_id", "sort_key")
    False
    """
    # A whole parameter may be a PIN, whereas a number under such a key is more likely a word's id in a vocabulary.
    if is_secret(name, value) or (type(value) is int and isinstance(name, str) and _kind_of(name) == "sure"):
        return True
    search = _Search(SimpleNamespace(write=lambda data: None), protocol=5)
    with suppress(Exception):  # What cannot be pickled cannot be stored, and an object may refuse with any error.
        search.dump(value)
    return search.has_found


class _Search(pickle.Pickler):
    """Pickle shows it every part that would be stored."""

    has_found = False

    def persistent_id(self, part: Any) -> int | None:
        if isinstance(part, str | bytes):
            self.has_found = self.has_found or is_secret_text(part if isinstance(part, str) else _as_text(part))
        elif type(part) not in (int, float):
            self.has_found = self.has_found or any(is_secret(*named) for named in named_parts(part))
        return 0 if self.has_found else None


def named_parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the direct parts of a value that go by a name, each after its name."""
    if isinstance(value, Mapping):
        yield from value.items()
        yield value.get("name") or value.get("Name") or value.get("key"), value.get("value") or value.get("Value")
    elif isinstance(value, list | tuple):
        yield from zip(getattr(value, "_fields", ()), value, strict=False)
        for name, part in pairwise(value):
            if isinstance(name, str | bytes) and (len(value) == 2 or name[:2] == "--"):
                yield name, part
    elif is_dataclass(value) and not isinstance(value, type):
        yield from ((field.name, getattr(value, field.name, None)) for field in fields(value))


def is_secret(name: object, value: Any) -> bool:
    """Whether `value` is a secret for going by this name. A number or a flag never is."""
    if not isinstance(name, str | bytes) or isinstance(value, int | float | None) or len(name) > _LONGEST_TOKEN:
        return False
    kind = _kind_of(name if isinstance(name, str) else _as_text(name))
    if kind == "login" and isinstance(value, str):  # One plain word is a user's name, or a method such as "basic".
        return not value.replace("_", "").isalpha() and bool(value)
    if kind == "login" and isinstance(value, list | tuple):
        kind = "sure"
    return bool(kind) and any(text and (kind == "sure" or _looks_random(text)) for text in _texts_in(value, _DEEPEST))


@lru_cache(4096)
def _kind_of(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
    if _ABOUT.search(words):
        return None
    if _SURE_NAME.search(words):
        return "sure"
    return "login" if _LOGIN_NAME.search(words) else "unsure" if _UNSURE_NAME.search(words) else None


def _looks_random(text: str) -> bool:
    return bool(_RANDOM.fullmatch(text[:_LONGEST_TOKEN]))


def _texts_in(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str | bytes | bytearray):
        yield value if isinstance(value, str) else value.decode("latin-1")
    elif depth and not callable(value):
        if not isinstance(value, list | tuple | set | frozenset):
            value = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()
        for part in value:
            yield from _texts_in(part, depth - 1)


def _as_text(data: bytes) -> str:
    """Bytes that are no text, such as an array's, give none."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return ""


def is_secret_text(text: str) -> bool:
    """Whether this is a secret under any name, or has one in it."""
    if len(text) < 6:
        return False
    urls = [word for word in text.split() if "://" in word] if "://" in text else []
    if any(redact(url) != url or any(map(_is_key_material, url.split("/"))) for url in urls):
        return True
    if _FORMS.search(text) or (len(text) <= _LONGEST_TOKEN and _is_key_material(text)):
        return True
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return holds_secret(json.loads(text))
    return any(is_secret(*setting.groups()) for setting in _SETTING.finditer(text))


def _is_key_material(word: str) -> bool:
    """Whether it switches between capitals, small letters and digits as no name, hash or UUID does."""
    if not re.fullmatch(r"[\w+=.-]+", word):
        return False
    for run in _KEY_MATERIAL.findall(word):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)
        if run not in (run.lower(), run.upper()) and len(pieces) * 3 > len(run):
            return True
    return False
