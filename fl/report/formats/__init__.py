"""Writing tables as Markdown, LaTeX and CSV."""
