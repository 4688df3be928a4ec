"""A study as one file to hand in: packing it, verifying it, and merging its cells."""
