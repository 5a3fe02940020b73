"""Escapes any text so that every LaTeX engine compiles it, without a package."""

import functools
import unicodedata

from stream_store._util.text import printable

# pdfLaTeX has these letters only as symbols. The other Greek capitals look like Latin letters.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {"ς": "varsigma"} | {letter: _GREEK[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_MATH_SYMBOLS = {
    **{"±": "pm", "†": "dagger", "‡": "ddagger", "≤": "leq", "≥": "geq", "≠": "neq"},
    **{"≈": "approx", "∞": "infty", "·": "cdot", "÷": "div", "∈": "in", "•": "bullet"},
    **{"↓": "downarrow", "↑": "uparrow", "→": "rightarrow", "←": "leftarrow", "★": "star"},
    **{"✓": "surd", "✔": "surd", "√": "surd", "✗": "times", "✘": "times", "∇": "nabla"},
    **{"\N{MULTIPLICATION SIGN}": "times", "\N{MICRO SIGN}": "mu", "\N{SCRIPT SMALL L}": "ell"},
}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l"}
_LETTERS |= {"Ł": "L", "\N{LATIN SMALL LETTER DOTLESS I}": "i", "…": "ldots", "§": "S"}
# The default font encoding lacks these letters and the ogonek, but T1 is always available.
_T1_LETTERS = {"ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "đ": "dj", "Đ": "DJ"}
_IN_T1 = r"{{\fontencoding{{T1}}\selectfont{}}}"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327\u0328",
        "`'^~=u.\"rHvdcck",
        strict=True,
    )
)
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # `\\` would take these as arguments.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"`": "{`}", "°": r"$^\circ$", "²": "$^2$", "³": "$^3$", "\N{MINUS SIGN}": "$-$"}
    | {"\N{EN DASH}": r"\textendash{}", "—": r"\textemdash{}", "“": "{``}", "”": "{''}"}
    | {"\N{LEFT SINGLE QUOTATION MARK}": "{`}", "\N{RIGHT SINGLE QUOTATION MARK}": "{'}"}
    | {character: rf"$\{name}$" for character, name in (_GREEK | _MATH_SYMBOLS).items()}
    | {character: rf"{{\{name}}}" for character, name in _LETTERS.items()}
    | {character: _IN_T1.format(f"\\{name}") for character, name in _T1_LETTERS.items()}
)


def escape_latex(text: object) -> str:
    """Returns text that LaTeX prints literally.

    A character that pdfLaTeX has no font for, such as a Chinese one, is printed there as its code
    point. XeLaTeX and LuaLaTeX get the character itself.
    """
    characters = unicodedata.normalize("NFC", printable(text))
    escaped = "".join(
        _for_pdflatex(each) or rf"{{\ifdefined\Umathcode {each}\else[U+{ord(each):04X}]\fi}}"
        for each in characters
    )
    return escaped.replace("--", "-{}-").replace("--", "-{}-")


def is_unprintable(character: str) -> bool:
    """Returns whether pdfLaTeX can print a character only as its code point."""
    return _for_pdflatex(character) is None


@functools.cache
def _for_pdflatex(character: str) -> str | None:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and letter.isalpha() and set(marks) <= _ACCENTS.keys()):
        return None
    for mark in marks:
        letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
    return _IN_T1.format(letter) if "\u0328" in marks else letter
