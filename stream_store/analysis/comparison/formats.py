"""Writes a comparison's table as Markdown, CSV or LaTeX."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from stream_store._util.files import csv_text
from stream_store.analysis.comparison.table import CHOICE_HEADERS, Cell, Column, PaperTable
from stream_store.analysis.texts import latex, markdown
from stream_store.evaluation.contender import spelt

LONGEST_NAME = 16  # of a method that is set on one line beside four scores
ALWAYS_FITS = 10  # letters, in the narrowest column
CHOICES_A_PAGE = 15


def as_markdown(table: PaperTable) -> str:
    """One table of scores, its notes, and one of the chosen options."""

    def shown(cell: Cell) -> str:
        return f"**{cell.text}** {markdown(cell.lead.mark)}" if cell.lead else cell.text

    headers = ["Method", *(markdown(f"{c.stream}: {c.label}") for c in table.columns)]
    rows = [
        [markdown(method), *(shown(table.cell(method, column)) for column in table.columns)]
        for method in (*table.methods, *table.upper_bounds)
    ]
    blocks = [_piped([headers, ["---", *["---:"] * len(table.columns)], *rows])]
    blocks.append(" ".join(map(markdown, table.notes(table.columns))))
    if choices := [map(markdown, row) for row in table.choices()]:
        blocks.append(_piped([CHOICE_HEADERS, ["---"] * len(CHOICE_HEADERS), *choices]))
    return "\n\n".join(blocks) + "\n"


def as_csv(table: PaperTable) -> str:
    """A row for each cell, with numbers as numbers."""
    rows: list[list[object]] = [
        ["stream", "method", "score", "mean", table.spread, "seeds", "lead", "chosen", "split"]
    ]
    for line in table.lines:
        chosen = spelt(line.choice["options"] or {}) if line.choice else ""
        for column in (each for each in table.columns if each.stream == line.stream):
            cell = table.cell(line.method, column)
            figures = [x if x is None else round(x, 4) for x in (cell.mean, cell.spread)]
            lead = cell.lead.name.lower() if cell.lead else ""
            rows.append(
                [
                    line.stream,
                    line.method,
                    column.key,
                    *figures,
                    cell.seeds,
                    lead,
                    chosen,
                    line.split,
                ]
            )
    return csv_text(rows)


def as_latex(table: PaperTable) -> str:
    """As many `table` floats as a portrait page needs."""
    floats = [_scores_float(table, columns) for columns in table.parts()]
    choices = table.choices()
    for start in range(0, len(choices), CHOICES_A_PAGE):
        rows = [_row(map(_wrapping, row)) for row in choices[start : start + CHOICES_A_PAGE]]
        widths = "".join(rf"p{{{share}\linewidth}}" for share in (0.2, 0.2, 0.24, 0.28))
        caption = "The options that were chosen. No test score had a part in that."
        floats.append(_float(caption, widths, [_row(CHOICE_HEADERS), r"\midrule", *rows]))
    return "\n".join([r"% Needs \usepackage{booktabs}.", *floats])


WRITERS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _piped(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _scores_float(table: PaperTable, columns: list[Column]) -> str:
    # The names wrap in whatever width the scores leave.
    names = [*table.methods, *table.upper_bounds]
    wraps = max(map(len, names)) > LONGEST_NAME
    width = min(0.96 - 0.18 * len(columns), 0.5)

    def rows(methods: Sequence[str]) -> list[str]:
        titles = [_wrapping(name) if wraps else latex(name) for name in methods]
        cells = [[_latex_cell(table.cell(name, c)) for c in columns] for name in methods]
        return [_row([title, *own]) for title, own in zip(titles, cells, strict=True)]

    spans, rules, start = [""], [], 2
    for stream, own in groupby(columns, lambda column: column.stream):
        count = len(list(own))
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{_centred(stream, count)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + count - 1}}}")
        start += count
    labels = ["Method", *(_centred(column.label, 1) for column in columns)]
    body = [_row(spans), "".join(rules), _row(labels)]
    for methods in filter(None, (table.methods, table.upper_bounds)):
        body += [r"\midrule", *rows(methods)]
    first = rf"p{{{width:.2f}\linewidth}}" if wraps else "l"
    return _float(" ".join(table.notes(columns)), first + "c" * len(columns), body)


def _latex_cell(cell: Cell) -> str:
    figure, bracket, seeds = map(latex, cell.text.partition(" ("))
    figure = figure.replace("-", "$-$") if cell.mean is not None else figure
    if cell.lead:  # the mark takes no width, so that the figures stay in line
        figure = rf"\textbf{{{figure}}}\rlap{{\textsuperscript{{{latex(cell.lead.mark)}}}}}"
    return rf"\shortstack{{{figure}\\\scriptsize({seeds}}}" if bracket else figure


def _breakable(text: str) -> str:
    """TeX would break a long name at none of these by itself."""
    escaped = latex(text)
    for mark in ("(", "=", ":", r"\_", ","):
        escaped = escaped.replace(mark, mark + r"\allowbreak{}")
    return escaped


def _wrapping(text: str) -> str:
    if len(text) <= ALWAYS_FITS:
        return latex(text)
    return rf"\parbox[t]{{\linewidth}}{{\raggedright\hangindent=1em {_breakable(text)}\strut}}"


def _centred(text: str, columns: int) -> str:
    return rf"\parbox[b]{{{0.155 * columns:.3f}\linewidth}}{{\centering {_breakable(text)}\strut}}"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _float(caption: str, columns: str, body: list[str]) -> str:
    opening = [r"\begin{table}[htbp]", r"\centering\small\setlength{\tabcolsep}{4pt}"]
    opening += [rf"\caption{{{latex(caption)}}}", r"\smallskip"]
    tabular = [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\toprule", *body, r"\bottomrule"]
    return "\n".join([*opening, *tabular, r"\end{tabular}", r"\end{table}", ""])
