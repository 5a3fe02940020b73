"""Lays out a comparison's table for Markdown or CSV, and lists the writers of all formats."""

from stream_store._util.files import csv_text
from stream_store._util.text import format_options
from stream_store.analysis.comparison.latex import as_latex, as_tabular
from stream_store.analysis.comparison.table import CHOICE_HEADERS, PaperTable, ScoreCell
from stream_store.analysis.table_writer import escape_markdown, markdown_table


def as_markdown(table: PaperTable) -> str:
    """Returns the table of scores, its caption, and the table of chosen options."""

    def cell_text(cell: ScoreCell) -> str:
        return f"**{cell.text}** {escape_markdown(cell.lead.mark)}" if cell.lead else cell.text

    headers = [escape_markdown(f"{table.group_title(c.group)}: {c.label}") for c in table.columns]
    rows = [
        [
            escape_markdown(table.row_title(row)),
            *(cell_text(table.cell(row, column)) for column in table.columns),
        ]
        if row is not None
        else [""] * (1 + len(headers))
        for row in table.rows_with_gaps()
    ]
    blocks = [markdown_table([table.row_header, *headers], rows, right_aligned=len(headers))]
    blocks.append(" ".join(map(escape_markdown, table.caption(table.columns))))
    if choices := [map(escape_markdown, row) for row in table.choices()]:
        blocks.append(markdown_table(CHOICE_HEADERS, choices))
    return "\n\n".join(blocks) + "\n"


def as_csv(table: PaperTable) -> str:
    """Returns a row for each cell of the table, with the mean and the spread as numbers."""
    rows: list[list[object]] = [
        ["stream", "method", "score", "mean", table.spread, "seeds", "lead", "chosen", "split"]
    ]
    has_copies = any(result.copied for result in table.results)
    rows[0] += ["copied"] if has_copies else []
    for result in table.results:
        chosen = format_options(result.choice["options"] or {}) if result.choice else ""
        for key, cell in table.cells_of(result).items():
            names = [result.stream, result.method, key]
            numbers = [x if x is None else round(x, 4) for x in (cell.mean, cell.spread)]
            lead = cell.lead.name.lower() if cell.lead else ""
            rows.append([*names, *numbers, cell.seeds, lead, chosen, result.split])
            rows[-1] += [result.copied] if has_copies else []
    return csv_text(rows)


WRITERS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex, "tabular": as_tabular}
