"""Fused layers, in Triton for a GPU and in C for a CPU. None uses atomics, so results repeat."""

CHANNEL_MULTIPLE = 16
"""A GPU's matrix units take channels in multiples of this number."""
