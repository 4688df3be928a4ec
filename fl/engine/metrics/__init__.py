"""Measuring a simulation: accuracy, verdicts, timings and optional records."""
