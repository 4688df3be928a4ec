"""Declared figures, drawn with matplotlib."""

import io
import sys
import warnings
from collections.abc import Callable, Sequence

import matplotlib
from matplotlib.figure import Figure as Canvas
from PIL import Image

from fl.report.figures import comparisons, curves, recorded, verdicts
from fl.report.figures.figure_grid import FigureGrid
from fl.report.figures.fonts import find_fonts
from fl.report.formats.latex import figure_float
from fl.report.load.rows import Row
from fl.report.published import Paper
from fl.report.published.fedgram import FedGraMPaper
from fl.report.spec import Figure
from fl.report.tables.layout import EMPTY

_KINDS: dict[str, Callable[[Figure, Sequence[Row]], FigureGrid]] = {
    "bars": comparisons.bars,
    "lines": comparisons.lines,
    "radar": comparisons.radar,
    "heatmap": comparisons.heatmap,
    "ranks": verdicts.ranks,
    "verdicts": verdicts.verdicts,
    "ranking": recorded.ranking,
    "slous": recorded.slous,
    "classes": recorded.classes,
    "pca": recorded.pca,
    "lambda_path": recorded.lambda_path,
}
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.1,
}
_DPI = 200
_UNDATED = {
    "png": {"Software": None},
    "pdf": dict.fromkeys(("CreationDate", "Creator", "Producer")),
}


def render(
    figure: Figure,
    rows: Sequence[Row],
    formats: Sequence[str],
    own_paper: Paper | None = None,
    names: tuple[str, str] = ("study", "figure"),
) -> dict[str, bytes]:
    """Draw a figure and return its file in each format.

    Equal results give equal bytes, whatever the user's matplotlib style. The `png` includes the
    caption. The `pdf` does not, since the `tex` file sets it, and that file needs the `names` of
    the study and of the figure.
    """
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Our own warning names the cure.
        grid, files = _figure_grid(figure, rows, own_paper), {}
        lacking: set[str] = set()
        if "pdf" in formats:
            canvas = grid.finish(captioned=False)
            lacking |= find_fonts(canvas)
            files["pdf"] = _saved(canvas, "pdf")
            width, height = canvas.get_size_inches()
            label = ":".join(names)
            tex = figure_float(
                f"{names[1]}.pdf", grid.caption, label, (width, height), grid.remarks
            )
            files["tex"] = tex.encode()
        if "png" in formats:
            canvas = grid.finish(captioned=True)
            lacking |= find_fonts(canvas)
            files["png"] = _indexed(_saved(canvas, "png"))
    if lacking:
        print(
            f"Warning: the figure '{names[1]}' of {names[0]} shows boxes for "
            f"{''.join(sorted(lacking))}, which no installed font has. Install one that does, such "
            "as Noto Sans CJK for Chinese, Japanese and Korean, and run `fl report` again.",
            file=sys.stderr,
        )
    return {kind: files[kind] for kind in formats}


def _saved(canvas: Canvas, kind: str) -> bytes:
    out = io.BytesIO()
    canvas.savefig(out, format=kind, dpi=_DPI, metadata=_UNDATED[kind])
    return out.getvalue()


def _indexed(png: bytes) -> bytes:
    """Reduce a PNG to 256 colours, which makes it about a third of the size."""
    picture, out = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    palette = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    palette.save(out, "png", dpi=(_DPI, _DPI))
    return out.getvalue()


def draw(figure: Figure, rows: Sequence[Row], own_paper: Paper | None = None) -> Canvas:
    """Draw a figure with its caption, and return the matplotlib figure instead of a file."""
    return _figure_grid(figure, rows, own_paper).finish(captioned=True)


def _figure_grid(figure: Figure, rows: Sequence[Row], own_paper: Paper | None) -> FigureGrid:
    """Draw the panels. `own_paper` holds the study's published figures, which replace FedGraM's."""
    if not figure.of(rows):
        grid = FigureGrid(figure, 1)
        grid.blank(grid.panels[0], EMPTY)
        return grid
    if figure.kind == "curves":
        return curves.curves(figure, rows, own_paper or FedGraMPaper())
    return _KINDS[figure.kind](figure, rows)
