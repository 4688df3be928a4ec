"""Local training: the training step, and the two engines that run it."""
