"""A table in all its formats."""

from collections.abc import Sequence
from dataclasses import dataclass

from fl.report.formats.latex import to_latex
from fl.report.formats.markdown import to_markdown
from fl.report.tables.layout import TableLayout
from fl.report.tables.subtables import Subtable


@dataclass(frozen=True)
class WrittenTable:
    """One table of a study, from which its files and its part of the page are made."""

    title: str
    label: str
    """Its label in LaTeX, as `STUDY:TABLE`."""
    typed: Sequence[TableLayout]
    """Its parts with ids as users type them, for Markdown."""
    printed: Sequence[TableLayout]
    """Its parts with the names that a paper uses, for LaTeX and the page."""
    csv: str
    subtables: Sequence[Subtable] = ()
    """The numbers behind `printed`. The table of tuned values has none."""
    width: str | None = None

    @property
    def markdown(self) -> str:
        return to_markdown(self.title, self.typed)

    @property
    def latex(self) -> str:
        return to_latex(self.title, self.printed, self.label, self.width)
