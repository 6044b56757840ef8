"""Forwards to `flowline.storage`."""

from flowline.storage import *  # noqa: F403
