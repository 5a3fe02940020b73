"""Writes tables as Markdown and LaTeX, for comparisons and reports. Users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from stream_store._util.text import printable


def escape_markdown(text: object) -> str:
    """Returns text that Markdown shows literally. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_table(
    headers: Sequence[str], rows: Iterable[Iterable[str]], right_aligned: int = 0
) -> str:
    """Returns a table of escaped cells, whose last `right_aligned` columns are aligned right."""
    alignments = ["---"] * (len(headers) - right_aligned) + ["---:"] * right_aligned
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, alignments, *rows))


def latex_row(cells: Iterable[str]) -> str:
    """Returns one line of a `tabular`, from escaped cells."""
    return " & ".join(cells) + r" \\"


def latex_tabular(columns: str, sections: Iterable[Sequence[str]], booktabs: bool) -> str:
    """Returns a `tabular` environment.

    Args:
        columns: LaTeX's column specification, such as "lrr".
        sections: Groups of lines, starting with the header. A rule separates the groups.
        booktabs: Whether to use the rules of the booktabs package instead of plain ones.
    """
    top, middle, bottom = (
        (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else [r"\hline"] * 3
    )
    body = f"\n{middle}\n".join("\n".join(lines) for lines in sections if lines)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", top, body, bottom, r"\end{tabular}", ""])
