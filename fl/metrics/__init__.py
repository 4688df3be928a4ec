"""Metrics and remarks that follow from settings and stored rounds. None of this needs torch."""
