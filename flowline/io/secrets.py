"""Forwards to `flowline.storage.secrets`."""

from flowline.storage.secrets import URL, redact

__all__ = ["URL", "redact"]
