"""Data sets, and how they are dealt out to clients. Importing this loads only NumPy."""

from fl.data.download import prepare
from fl.data.loading import digest, implied_settings, load, sizes
from fl.data.statistics import channel_statistics

__all__ = ["channel_statistics", "digest", "implied_settings", "load", "prepare", "sizes"]
