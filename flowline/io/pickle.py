"""Forwards to `flowline.io.documents.pickle`."""

from flowline.io.documents.pickle import Pickle as Pickle
from flowline.io.documents.pickle import unpickled as unpickled
