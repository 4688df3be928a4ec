"""What a cell's settings and rounds imply. It needs no torch, so stored results can use it too."""
