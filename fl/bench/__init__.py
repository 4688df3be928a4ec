"""`fl bench`, which measures speed as ratios within one run. See docs/performance.md."""
