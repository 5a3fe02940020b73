"""Figures and users' text as tables show them. In LaTeX and Markdown, text stays text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby

from stream_store._util.progress import printable

# pdfLaTeX has these only as symbols. Its other capitals, and omicron, are Latin letters.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {"ς": "varsigma"} | {letter: _GREEK[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # `\\` would read them as its own
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"†": r"$\dagger$", "‡": r"$\ddagger$", "↓": r"$\downarrow$", '"': r"\texttt{\char34}"}
    | {letter: rf"$\{name}$" for letter, name in _GREEK.items()}
)


def latex(text: object) -> str:
    """Escaped for LaTeX."""
    return printable(text).translate(_LATEX).replace("--", "-{}-")


def markdown(text: object) -> str:
    """Escaped for Markdown. An underscore within a word means nothing there, and stays."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def readable_bytes(count: float) -> str:
    """To three digits, in powers of 1,000."""
    size = float(f"{count:.3g}")
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def ranges(numbers: Iterable[int]) -> str:
    """Such as 0-4, 7."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ", ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def layers_text(blocks: Sequence[int]) -> str:
    """Names some blocks of a model, as in "layer 11" or "layers 0-3, 11"."""
    return f"{'layer' if len(blocks) == 1 else 'layers'} {ranges(blocks)}"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves AUC as it is."""
    return text[:1].upper() + text[1:]
