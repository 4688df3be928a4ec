"""Reading a study's stored results as rows, and choosing and grouping those rows."""
