"""Lays out a comparison's table for Markdown, CSV or LaTeX."""

from collections.abc import Sequence
from itertools import groupby

from stream_store._util.files import csv_text
from stream_store._util.text import format_options
from stream_store.analysis.comparison.table import (
    CHOICE_HEADERS,
    PaperTable,
    ScoreCell,
    ScoreColumn,
)
from stream_store.analysis.table_writer import (
    escape_latex,
    escape_markdown,
    latex_row,
    latex_tabular,
    markdown_table,
)

MAX_UNWRAPPED_TITLE = 16  # A method's title of this length fits on one line beside four scores.
MAX_UNWRAPPED_CELL = 10  # Text of this length fits the narrowest column.
CHOICES_PER_PAGE = 15


def as_markdown(table: PaperTable) -> str:
    """Returns the table of scores, its caption, and the table of chosen options."""

    def cell_text(cell: ScoreCell) -> str:
        return f"**{cell.text}** {escape_markdown(cell.lead.mark)}" if cell.lead else cell.text

    headers = ["Method", *(escape_markdown(f"{c.stream}: {c.label}") for c in table.columns)]
    rows = [
        [escape_markdown(method), *(cell_text(table.cell(method, c)) for c in table.columns)]
        for method in (*table.methods, *table.upper_bounds)
    ]
    blocks = [markdown_table(headers, rows, right_aligned=len(table.columns))]
    blocks.append(" ".join(map(escape_markdown, table.caption(table.columns))))
    if choices := [map(escape_markdown, row) for row in table.choices()]:
        blocks.append(markdown_table(CHOICE_HEADERS, choices))
    return "\n\n".join(blocks) + "\n"


def as_csv(table: PaperTable) -> str:
    """Returns a row for each cell of the table, with the mean and the spread as numbers."""
    rows: list[list[object]] = [
        ["stream", "method", "score", "mean", table.spread, "seeds", "lead", "chosen", "split"]
    ]
    for result in table.results:
        chosen = format_options(result.choice["options"] or {}) if result.choice else ""
        for column in table.columns:
            if column.stream == result.stream:
                cell = table.cell(result.method, column)
                names = [result.stream, result.method, column.key]
                numbers = [x if x is None else round(x, 4) for x in (cell.mean, cell.spread)]
                lead = cell.lead.name.lower() if cell.lead else ""
                rows.append([*names, *numbers, cell.seeds, lead, chosen, result.split])
    return csv_text(rows)


def as_latex(table: PaperTable) -> str:
    """Returns as many `table` floats as are needed to fit portrait pages."""
    floats = [_scores_float(table, columns) for columns in table.pages()]
    choices = [latex_row(map(_wrapped, row)) for row in table.choices()]
    widths = "".join(rf"p{{{share}\linewidth}}" for share in (0.2, 0.2, 0.24, 0.28))
    for start in range(0, len(choices), CHOICES_PER_PAGE):
        sections = [[latex_row(CHOICE_HEADERS)], choices[start : start + CHOICES_PER_PAGE]]
        caption = "The options that were chosen. No test score was used to choose them."
        floats.append(_float(caption, widths, sections))
    return "\n".join([r"% Needs \usepackage{booktabs}.", *floats])


WRITERS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _scores_float(table: PaperTable, columns: list[ScoreColumn]) -> str:
    wrap_titles = max(map(len, [*table.methods, *table.upper_bounds])) > MAX_UNWRAPPED_TITLE

    def method_row(method: str) -> str:
        title = _wrapped(method) if wrap_titles else escape_latex(method)
        return latex_row([title, *(_latex_cell(table.cell(method, c)) for c in columns)])

    stream_headers, rules, start = [""], [], 2
    for stream, group in groupby(columns, lambda column: column.stream):
        count = len(list(group))
        stream_headers.append(rf"\multicolumn{{{count}}}{{c}}{{{_centred(stream, count)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + count - 1}}}")
        start += count
    score_headers = ["Method", *(_centred(column.label, 1) for column in columns)]
    sections = [
        [latex_row(stream_headers), "".join(rules), latex_row(score_headers)],
        list(map(method_row, table.methods)),
        list(map(method_row, table.upper_bounds)),
    ]
    title_width = min(0.96 - 0.18 * len(columns), 0.5)  # The titles get what the scores leave.
    first_column = rf"p{{{title_width:.2f}\linewidth}}" if wrap_titles else "l"
    return _float(" ".join(table.caption(columns)), first_column + "c" * len(columns), sections)


def _latex_cell(cell: ScoreCell) -> str:
    text = escape_latex(cell.value)
    if cell.mean is not None:
        text = text.replace("-", "$-$")
    if cell.lead:  # \rlap gives the mark no width, so that the numbers stay aligned.
        text = rf"\textbf{{{text}}}\rlap{{\textsuperscript{{{escape_latex(cell.lead.mark)}}}}}"
    return rf"\shortstack{{{text}\\\scriptsize({cell.remark})}}" if cell.remark else text


def _with_line_breaks(text: str) -> str:
    """Escapes a text, and allows line breaks after punctuation, where TeX would make none."""
    escaped = escape_latex(text)
    for mark in ("(", "=", ":", r"\_", ","):
        escaped = escaped.replace(mark, mark + r"\allowbreak{}")
    return escaped


def _wrapped(text: str) -> str:
    if len(text) <= MAX_UNWRAPPED_CELL:
        return escape_latex(text)
    content = rf"\raggedright\hangindent=1em {_with_line_breaks(text)}\strut"
    return rf"\parbox[t]{{\linewidth}}{{{content}}}"


def _centred(text: str, columns: int) -> str:
    content = rf"\centering {_with_line_breaks(text)}\strut"
    return rf"\parbox[b]{{{0.155 * columns:.3f}\linewidth}}{{{content}}}"


def _float(caption: str, columns: str, sections: Sequence[Sequence[str]]) -> str:
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape_latex(caption)}}}",
        r"\smallskip",
        latex_tabular(f"@{{}}{columns}@{{}}", sections, booktabs=True) + r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
