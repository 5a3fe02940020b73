"""Estimates the printed width of a text, and breaks it into lines, without running TeX.

Widths are in em, and are those of LaTeX's default font, which is wider than Times.
"""

import re
import unicodedata

from stream_store._util.text import printable
from stream_store.analysis.latex_text import is_unprintable

_WIDTHS = {
    character: width
    for characters, width in {
        "il.,:;!'[]|": 0.28,
        "fj": 0.31,
        " -": 0.34,
        "Irst()_": 0.4,
        "cez": 0.45,
        "0123456789ago/*J↓†‡": 0.52,
        "bdhknpquvxyS": 0.56,
        "BEFLPZ": 0.71,
        "ACDGHKNOQRTUVXYw=+<>±&": 0.79,
        "m%#": 0.84,
    }.items()
    for character in characters
}
_OTHER_WIDTH = 1.03
_CODE_POINT_WIDTH = 5.2  # A character that pdfLaTeX lacks is printed like [U+6570].
_BREAK_AFTER = re.compile(r"(?<=[ (=:_,/-])(?! )")


def text_width(text: str) -> float:
    """Returns the width of one line of text. It errs on the wide side."""
    return sum(map(_character_width, printable(text)))


def break_lines(text: str, limit: float, word_limit: float) -> list[str]:
    """Breaks a text into lines after spaces and punctuation.

    Args:
        text: The text.
        limit: The width that a line should have at most.
        word_limit: A word is kept whole up to this width, even if that exceeds `limit`.
    """
    lines = [""]
    for word in re.split(r"(?<= )", text):
        pieces = [word] if text_width(word.rstrip()) <= limit else _BREAK_AFTER.split(word)
        for piece in pieces:
            for part in [piece] if text_width(piece.rstrip()) <= word_limit else piece:
                if lines[-1] and text_width((lines[-1] + part).rstrip()) > limit:
                    lines.append("")
                lines[-1] += part
    return [line.strip() for line in lines]


def _character_width(character: str) -> float:
    if is_unprintable(character):
        return _CODE_POINT_WIDTH
    return _WIDTHS.get(unicodedata.normalize("NFD", character)[0], _OTHER_WIDTH)
