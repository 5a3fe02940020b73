"""Compares the scores of a repeated comparison with the published ones, seed by seed."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from typing_extensions import TypedDict

from stream_store._util.errors import StreamStoreError
from stream_store.analysis.comparison import TABLE_FILES
from stream_store.analysis.comparison.method_results import MethodResult, method_results
from stream_store.analysis.comparison.table import PaperTable
from stream_store.analysis.sharing.index import PAPER_FOLDER
from stream_store.evaluation.metrics import mean
from stream_store.evaluation.scores import SCORES, Value
from stream_store.store.remote import Location

# In percentage points. This is half of the last digit that a table shows.
DEFAULT_TOLERANCE = 0.05


class ScoreCheck(TypedDict):
    """One published score of one method on one stream, beside the score that was found here."""

    stream: str
    method: str
    score: str
    published: Value  # This and the next value are means over the seeds.
    found: Value
    difference: Value  # The largest difference under any one seed.
    status: Literal["matches", "differs", "not run"]


def check_shown_scores(root: Location, table: PaperTable) -> None:
    """Raises an error if the card or a table's file does not show the scores of the stored runs.

    Only the numbers are compared, so the author may edit the text, or remove a table altogether.
    """
    means = [
        cell.mean
        for result in table.results
        for key, cell in table.cells_of(result).items()
        if key != "bytes" and cell.mean is not None
    ]
    for path in [root / "README.md", *(root / PAPER_FOLDER / name for name in TABLE_FILES)]:
        text = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        if not text or (path.name == "README.md" and f"| {table.row_header} |" not in text):
            continue
        shown = [float(each) for each in re.findall(r"\d+\.\d+", text)]
        for score in map(abs, means):
            rounded = round(score, 4 if path.name.endswith(".csv") else 1)
            if rounded not in shown:
                raise StreamStoreError(
                    f"{path} does not show the score {score:.1f} of the published runs. That file "
                    "or the results were edited after they were shared."
                )
            shown.remove(rounded)


def check_scores(
    published: Mapping[str, Any], found: Mapping[str, Any], tolerance: float
) -> list[ScoreCheck]:
    """Returns a check for each published score.

    A score matches if it differs by at most `tolerance` percentage points under every seed. A
    count, such as that of false alarms, may differ by `tolerance` percent of its value.
    """
    repeated = {(each.stream, each.method): each for each in method_results(found)}
    # A learner's size depends on the versions of Python and numpy, so it counts only if shown.
    shown = {*published["table"].get("scores", ()), *published["table"].get("plot", ())}
    keys = [key for key in SCORES if key != "bytes" or key in shown]
    return [
        _check(each, repeated[each.stream, each.method], key, tolerance)
        for each in method_results(published)
        for key in keys
        if each.scores(key)
    ]


def _check(published: MethodResult, found: MethodResult, key: str, tolerance: float) -> ScoreCheck:
    old, new = published.scores(key), {} if found.copied else found.scores(key)
    check: ScoreCheck = {
        "stream": published.stream,
        "method": published.method,
        "score": key,
        "published": mean(old.values()),
        "found": mean(new.values()),
        "difference": None,
        "status": "not run" if found.copied else "differs",
    }
    if old.keys() == new.keys():
        differences = {seed: abs(old[seed] - new[seed]) for seed in old}
        check["difference"] = max(differences.values())
        if all(d <= tolerance / 100 * max(abs(old[seed]), 1) for seed, d in differences.items()):
            check["status"] = "matches"
    return check
