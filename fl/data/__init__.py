"""Data sets and their partition among clients. Importing this loads no pandas or torch."""

from fl.data.download import prepare
from fl.data.loading import digest, implied_settings, load, sizes
from fl.data.statistics import channel_statistics

__all__ = ["channel_statistics", "digest", "implied_settings", "load", "prepare", "sizes"]
