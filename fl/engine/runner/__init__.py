"""Taking a cell from its folder to its result: checkpoints, logs and the files that it writes."""
