"""Labels in scripts that matplotlib's own font lacks, such as Chinese and Japanese."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator


def make_legible(figure: Figure) -> None:
    """A character comes from an installed font that has it. Else its code stands in for it."""
    for axes in figure.axes:
        if isinstance(
            axes.yaxis.get_major_locator(), FixedLocator
        ):  # these are set anew in drawing
            axes.set_yticklabels([_spelt(label.get_text()) for label in axes.get_yticklabels()])
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(_spelt(text.get_text()))
            families = dict.fromkeys(filter(None, map(_family_with, text.get_text())))
            text.set_fontfamily([*text.get_fontfamily(), *families])


def _spelt(label: str) -> str:
    return "".join(x if x.isascii() or _family_with(x) else f"[U+{ord(x):X}]" for x in label)


@cache
def _family_with(character: str) -> str | None:
    if character.isascii():
        return None
    manager = font_manager.fontManager
    # Matplotlib's Last Resort font has a box for every character.
    fonts = [font for font in manager.ttflist if "resort" not in font.name.lower()]
    for font in sorted(
        fonts, key=lambda x: (x.name != "DejaVu Sans", "Sans" not in x.name, x.name)
    ):
        with suppress(OSError, RuntimeError):  # it has been removed, or holds only bitmaps
            is_regular = font.style == "normal" and font.weight in (400, "normal")
            if is_regular and font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
    return None
