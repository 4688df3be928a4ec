"""Tuning defenses on equal budgets: which cells to try, and which draw wins. It trains nothing."""
