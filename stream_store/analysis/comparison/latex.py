"""Lays out a comparison's table for LaTeX: in one column of a two-column page, if it fits there."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from stream_store.analysis.comparison.table import (
    CHOICE_HEADERS,
    PaperTable,
    ScoreCell,
    ScoreColumn,
)
from stream_store.analysis.comparison.text_width import break_lines, text_width
from stream_store.analysis.latex_text import escape_latex, is_unprintable
from stream_store.analysis.table_writer import latex_row, latex_tabular

# These widths are in points. A column has 219 in ACL's style and 229 in LaTeX's `article`.
COLUMN_WIDTH = 219
PAGE_WIDTH = 450
NARROW_PAGE_WIDTH = 345  # This is the text of a one-column `article`.
# These widths are in em.
TITLE_WIDTHS = (22.0, 16.0, 12.0, 9.0)  # Titles are broken at the first of these that fits.
MAX_WORD_WIDTH = 8.0
INDENT_WIDTH = 0.5  # The later lines of a broken title are indented.
BOLD_FACTOR = 1.15
CHOICES_PER_FLOAT = 15


class _Font(NamedTuple):
    """A font size in points, with the width of its em and the padding on each side of a cell."""

    size: int
    em: float
    padding: float

    @property
    def command(self) -> str:
        size = rf"\fontsize{{{self.size}}}{{{self.size + 2}}}\selectfont"
        return rf"{size}\setlength{{\tabcolsep}}{{{self.padding:g}pt}}"


_NORMAL, _SMALL, _SMALLEST = _Font(9, 9.25, 4), _Font(8, 8.5, 3.5), _Font(7, 7.98, 1.5)


class _Tabular(NamedTuple):
    """The source of a `tabular`, and the width of each of its columns in em."""

    source: str
    widths: list[float]

    def width(self, font: _Font) -> float:
        return sum(self.widths) * font.em + 2 * font.padding * (len(self.widths) - 1)

    def fits_page(self) -> bool:
        return self.width(_NORMAL) <= PAGE_WIDTH and self.width(_SMALLEST) <= NARROW_PAGE_WIDTH


def as_latex(table: PaperTable) -> str:
    """Returns a float for the scores, or several if they exceed a page, and one for the choices."""
    floats = []
    pages = table.pages(lambda columns: _scores(table, columns, TITLE_WIDTHS[-1]).fits_page())
    for number, columns in enumerate(pages, 1):
        layouts = [_scores(table, columns, width) for width in TITLE_WIDTHS]
        label = table.label + (f"-{number}" if number > 1 else "")
        floats.append(_float(layouts, " ".join(table.caption(columns)), label))
    first = 1 if len(table.streams) == 1 else 0  # A single stream needs no column.
    header, *choices = (row[first:] for row in (CHOICE_HEADERS, *table.choices()))
    for number, start in enumerate(range(0, len(choices), CHOICES_PER_FLOAT), 1):
        rows = [header, *choices[start : start + CHOICES_PER_FLOAT]]
        caption = "The options that were chosen, and their validation scores."
        label = f"{table.label}-options" + (f"-{number}" if number > 1 else "")
        floats.append(_float([_choices(rows, width) for width in TITLE_WIDTHS], caption, label))
    return _with_comments("\n".join(floats))


def as_tabular(table: PaperTable) -> str:
    """Returns all scores as one `tabular`, without a float, a caption or a font size."""
    return _with_comments(_scores(table, table.columns, TITLE_WIDTHS[0]).source)


def _with_comments(source: str) -> str:
    comments = [r"% This needs \usepackage{booktabs}."]
    if any(map(is_unprintable, source.replace("\n", ""))):
        comments.append(
            "% pdfLaTeX prints some characters of the titles only as their code points."
        )
        comments.append("% XeLaTeX and LuaLaTeX print them, given a font that has them.")
    return "\n".join([*comments, source])


def _float(layouts: Sequence[_Tabular], caption: str, label: str) -> str:
    """Returns a `table` with the first layout that fits a column, or else a `table*`."""
    for tabular in layouts:
        for font in (_NORMAL, _SMALL):
            if tabular.width(font) <= COLUMN_WIDTH:
                return _environment("table", caption, label, font.command, tabular)
    tabular = next((each for each in layouts if each.fits_page()), layouts[-1])
    commands = _NORMAL.command
    if (width := tabular.width(_NORMAL)) > NARROW_PAGE_WIDTH:
        commands += f"\n\\ifdim\\linewidth<{width:.0f}pt {_SMALLEST.command}\\fi % for narrow pages"
    return _environment("table*", caption, label, commands, tabular)


def _environment(name: str, caption: str, label: str, font: str, tabular: _Tabular) -> str:
    lines = [
        rf"\begin{{{name}}}[tbp]",
        r"\centering",
        rf"\caption{{{_breakable(caption)}}}",
        rf"\label{{{label}}}",
        rf"\smallskip{font}",
        rf"{tabular.source}\end{{{name}}}",
    ]
    return "\n".join(lines) + "\n"


def _breakable(caption: str) -> str:
    """Escapes a caption, and allows line breaks within its long words, where TeX makes none."""
    words = (_lines(word, TITLE_WIDTHS[-1]) for word in caption.split(" "))
    return " ".join(r"\allowbreak{}".join(map(escape_latex, pieces)) for pieces in words)


def _scores(table: PaperTable, columns: Sequence[ScoreColumn], title_width: float) -> _Tabular:
    """Returns the scores of some columns, with row titles that are broken at `title_width`."""
    rows = [row for section in table.sections for row in section]
    titles = {row: _lines(table.row_title(row), title_width) for row in rows}
    widths = [max(_width([table.row_header]), *map(_width, titles.values()))]
    group_headers, rules, score_headers = [""], [], [table.row_header]
    for group, in_group in groupby(columns, lambda column: column.group):
        start = len(widths)
        for column in in_group:
            cells = max(_cell_width(table.cell(row, column)) for row in rows)
            header = _lines(column.label, cells)
            score_headers.append(_stack(header, "b", "c"))
            widths.append(max(cells, _width(header)))
        count, span = len(widths) - start, sum(widths[start:])
        header = _lines(table.group_title(group), max(span, MAX_WORD_WIDTH))
        widths[-1] += max(_width(header) - span, 0)
        group_headers.append(rf"\multicolumn{{{count}}}{{c}}{{{_stack(header, 'b', 'c')}}}")
        rules.append(rf"\cmidrule(lr){{{start + 1}-{start + count}}}")
    widths[-1] += 0.5  # The last column keeps its padding, into which its marks extend.

    def line(row: str) -> str:
        cells = (_cell(table.cell(row, column)) for column in columns)
        return latex_row([_stack(titles[row], "t", "l"), *cells])

    sections = [[latex_row(group_headers), "".join(rules), latex_row(score_headers)]]
    sections += [list(map(line, section)) for section in table.sections]
    return _Tabular(latex_tabular("@{}l" + "c" * len(columns), sections, booktabs=True), widths)


def _choices(texts: Sequence[Sequence[str]], limit: float) -> _Tabular:
    header, *rows = ([_lines(text, limit) for text in row] for row in texts)
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]
    sections = [
        [latex_row(_stack(lines, "t", "l") for lines in row) for row in section]
        for section in ([header], rows)
    ]
    return _Tabular(
        latex_tabular("@{}" + "l" * len(widths) + "@{}", sections, booktabs=True), widths
    )


def _cell(cell: ScoreCell) -> str:
    text = escape_latex(cell.value)
    if cell.mean is not None:
        text = text.replace("-", "$-$")
    if cell.lead:  # \rlap gives the mark no width, so that the numbers stay aligned.
        text = rf"\textbf{{{text}}}\rlap{{\textsuperscript{{{escape_latex(cell.lead.mark)}}}}}"
    return _nested([text, f"({cell.remark})"], "t", "c") if cell.remark else text


def _cell_width(cell: ScoreCell) -> float:
    value = text_width(cell.value.replace("-", "+"))  # A minus sign is as wide as a plus sign.
    return max(value * (BOLD_FACTOR if cell.lead else 1), text_width(f"({cell.remark})"))


def _lines(text: str, limit: float) -> list[str]:
    return break_lines(text, limit, max(limit, MAX_WORD_WIDTH))


def _width(lines: Sequence[str]) -> float:
    return max(text_width(line) + (INDENT_WIDTH if n else 0) for n, line in enumerate(lines))


def _stack(lines: Sequence[str], baseline: str, alignment: str) -> str:
    """Returns the source of a cell that has one or more lines of plain text."""
    escaped = list(map(escape_latex, lines))
    return escaped[0] if len(lines) == 1 else _nested(escaped, baseline, alignment)


def _nested(lines: Sequence[str], baseline: str, alignment: str) -> str:
    body = (r"\\\enspace{}" if alignment == "l" else r"\\").join(lines)
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"
