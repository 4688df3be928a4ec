"""Computing a table from rows: its numbers, ranks and notes, and its layout as plain text."""
