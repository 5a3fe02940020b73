"""A flat row for each run of a comparison, with a column for each score and each option."""

import json
from typing import Any

from stream_store._util.text import format_options
from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.evaluation.options import DEFAULTS
from stream_store.evaluation.scores import SCORES
from stream_store.experiments.method_config import DETECTOR_PREFIX
from stream_store.experiments.results import Results
from stream_store.streams.recipe import Recipe

STREAM_PREFIX = "stream."


def run_rows(results: list[MethodResult]) -> list[dict[str, Any]]:
    """Returns the rows that `Comparison.rows` documents. All have the same keys."""
    keys = [key for key in SCORES if any(each.scores(key) for each in results)]
    names = dict.fromkeys(n for each in results if each.results for n in set_options(each.results))
    rows, has_copies = [], any(each.copied for each in results)
    for each in results:
        options = all_options(each)
        for run in each.runs:
            row = _scores_row(each, run, keys)
            if has_copies:
                row["copied"] = each.copied
            for name in names:
                # The learner itself chooses some options if the user leaves them unset.
                value = (
                    run.get("chosen", {}).get(name) if options.get(name) is None else options[name]
                )
                column = f"option.{name}" if name in row or name in SCORES else name
                row[column] = json.dumps(value) if isinstance(value, list | dict) else value
            rows.append(row)
    return rows


def method_options(results: Results) -> dict[str, Any]:
    """Returns the options of the learner, the detector and the run that were set or chosen."""
    options = dict(results["learner"]["options"])
    if detector := results["detector"]:
        options |= {DETECTOR_PREFIX + name: value for name, value in detector["options"].items()}
    protocol = results["protocol"].items()
    return options | {k: v for k, v in protocol if v != DEFAULTS.get(k) and k != "split"}


def set_options(results: Results) -> dict[str, Any]:
    """Returns the options of the method and of its stream that were set or chosen."""
    stated = Recipe.parse(results["recipe"], results["stream"]).stated()
    return method_options(results) | _stream_options(stated)


def all_options(result: MethodResult) -> dict[str, Any]:
    """Returns the options of a method and of its stream, including those at their defaults."""
    if not (results := result.results):
        return {}
    of_run = {key: value for key, value in results["protocol"].items() if key != "split"}
    defaults = {"whole_batches": False} | result.defaults | of_run
    return defaults | method_options(results) | _stream_options(results["recipe"])


def _stream_options(recipe: dict[str, Any]) -> dict[str, Any]:
    """Adds the prefix to a recipe's options, and replaces a list such as [10] with its value."""
    return {
        STREAM_PREFIX + name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in recipe.items()
    }


def _scores_row(result: MethodResult, run: Any, keys: list[str]) -> dict[str, Any]:
    assert result.results
    detector = result.results["detector"]
    return {
        "stream": result.stream,
        "method": result.method,
        "chosen": format_options(result.choice["options"]) if result.choice else "",
        "split": result.split,
        "seed": run["seed"],
        "same_as_seed": run.get("same_as_seed"),
        **{key: run.get(key) for key in keys},
        **{f"seconds_{part}": seconds for part, seconds in run["seconds"].items()},
        "fingerprint": run["fingerprint"],
        "learner": result.results["learner"]["name"],
        "detector": detector["name"] if detector else None,
    }
