"""Summaries, tables, figures and a page for each study, made from the results folder alone.

`spec` checks what a study declares, and `load` reads its cells as rows. `tables` computes the
numbers, which `formats`, `figures` and `html` write out. `published` compares them with the numbers
that a paper printed. `build` runs all of these for one study.
"""
