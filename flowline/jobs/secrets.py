"""Recognises a secret by its name or its form, so that it is kept out of the store."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from flowline.io.secrets import redact

_SURELY = re.compile(
    r"(password|passwd|passphrase|pwd|secret|credential|authorization|(api|access|private|secret)[_-]?key"
    r"|(api|access|auth|bearer|refresh)[_-]?token|secret_value)s?$|(db|user|admin|smtp)_pass$",
    re.IGNORECASE,
)
#: These also name columns and a tokenizer's marks, so the text must look random too.
_PERHAPS = re.compile(r"(key|token|auth|signature)s?$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d|.*[A-Z].*[A-Z].*[A-Z])(?=.*[a-zA-Z\d]{12})[\w+/=.: -]{16,}", re.ASCII)
#: The tokens of OpenAI, Anthropic, Hugging Face, GitHub, GitLab, Slack, AWS and Google, JWTs, and private keys.
_ISSUED = re.compile(
    r"(Bearer )?((sk-|glpat-|xox[abp]-|AIza)(?=.*[A-Z\d])[\w-]{20,}|(hf|gh[pos])_[a-zA-Z\d]{30,}|github_pat_\w{30,}"
    r"|A[KS]IA[A-Z\d]{16}|eyJ[\w-]+\.[\w-]+\.[\w-]+)\Z|\s*-----BEGIN [A-Z ]*PRIVATE KEY"
)
_SETTING = re.compile(r"(^|[; ])(password|pwd|accountkey)=[^; ]", re.IGNORECASE)


def is_secret_text(text: str) -> bool:
    """Whether it is one under any name: a known kind of token, or a URL or a connection string with a password."""
    if "://" in text and any(redact(word) != word for word in text.split() if "://" in word):
        return True
    return bool(_ISSUED.match(text) or ("=" in text and _SETTING.search(text)))


def is_secret(name: object, value: Any) -> bool:
    """Whether `value` is a secret for going by this name. A number or a flag never is."""
    if not isinstance(name, str) or not isinstance(value, str | bytes | list | tuple | dict):
        return False
    # The end of a name is enough, and a vocabulary's keys may be long.
    is_sure = _SURELY.search(name[-20:])
    if not (is_sure or _PERHAPS.search(name[-20:])):
        return False
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    texts = (part.decode("latin-1") if isinstance(part, bytes) else part for part in parts)
    return any(isinstance(text, str) and text and (is_sure or _RANDOM.fullmatch(text)) for text in texts)


def named_parts(value: Any) -> Iterable[tuple[Any, Any]]:
    """An ordinary object's are those of its `__dict__`, which pickle visits too."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple):
        return zip(getattr(value, "_fields", ()), value, strict=False)
    if is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in fields(value)]
    return ()


def secrets_of(value: Any) -> list[Any]:
    """The secrets among the options of a data node, and in those that are mappings."""
    found = []
    for name, part in named_parts(value):
        if is_secret(name, part) or (isinstance(part, str) and is_secret_text(part)):
            found.append(part)
        elif isinstance(part, Mapping):
            found += secrets_of(part)
    return found
