"""Finding installed fonts for the characters that matplotlib's own font lacks."""

from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure as Canvas
from matplotlib.text import Text

_USUAL = "DejaVu Sans"


def find_fonts(canvas: Canvas) -> set[str]:
    """Give the figure's texts the further fonts that they need. Return the characters left over."""
    usual = font_manager.get_font(font_manager.findfont(_USUAL))
    lacking = set()
    for text in canvas.findobj(Text):
        chars = sorted(set(text.get_text()) - {"\n"})
        families = {c: _family_with(c) for c in chars if not usual.get_char_index(ord(c))}
        if families:
            text.set_fontfamily([_USUAL, *dict.fromkeys(filter(None, families.values()))])
        lacking |= {char for char, family in families.items() if family is None}
    return lacking


@cache
def _family_with(char: str) -> str | None:
    """Return the family of an installed font that has the character, and tell matplotlib of it.

    matplotlib's own list of fonts is a cache, which lacks those that were installed later.
    """
    for file in sorted(font_manager.findSystemFonts()):
        try:
            font = font_manager.get_font(file)
            if font.get_char_index(ord(char)):
                font_manager.fontManager.addfont(file)
                return font.family_name
        except (OSError, RuntimeError):  # The file is unreadable, or holds only bitmaps.
            continue
    return None
