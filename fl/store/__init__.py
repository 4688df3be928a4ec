"""The results folder: the identity of each cell, its files, its lock and its status."""
