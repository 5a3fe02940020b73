"""The command that trains and scores."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import stream_store
from stream_store import detectors, learners
from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import logger
from stream_store._util.text import printable
from stream_store.commands import flags
from stream_store.commands.classifying import OwnEncoder
from stream_store.commands.printing import format_score, print_json, print_table
from stream_store.evaluation.options import RunOptions

MAX_TASKS_PRINTED = 100
MAX_PERIODS_PRINTED = 20
_LEARNERS = f"{', '.join(learners.BUILT_IN)}, an installed one, or module:Class."
_DETECTORS = f"{', '.join(detectors.BUILT_IN)}, an installed one, module:Class or a saved file."


def run(
    name: flags.StreamName,
    *,
    learner: Annotated[str, typer.Option(metavar="L", help=_LEARNERS)],
    detector: Annotated[str | None, typer.Option(metavar="D", help=_DETECTORS)] = None,
    seeds: flags.Seeds = None,
    learner_options: Annotated[
        list[str] | None,
        typer.Option(
            "--learner-option",
            "-L",
            metavar="KEY=VALUE",
            help="An option of the learner, such as memory=200.",
        ),
    ] = None,
    detector_options: flags.DetectorOptions = None,
    dummy: flags.Dummy = None,
    options: RunOptions,
    stream_flags: flags.StreamFlags,
    folder: flags.Folder = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run finished seeds again.")] = False,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each test row's prediction to this CSV file."),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Save the trained classifier, for `predict` and `update`."
        ),
    ] = None,
    encoder: OwnEncoder = None,
    as_json: flags.Json = False,
) -> None:
    """Train a learner on a stream, and score it."""
    from stream_store.experiments.run_store import RunStore
    from stream_store.experiments.summaries import method_title

    runs = RunStore(stream_flags.work_folder(folder))
    streams = stream_flags.streams(name, seeds)
    parsed_options = flags.parse_typed_pairs("--learner-option", learner_options)
    if encoder and not save:
        raise StreamStoreError("--encoder is only for --save. A run reads stored features.")
    results = stream_store.evaluate(
        streams,
        learner,
        detector,
        learner_options=parsed_options,
        detector_options=flags.parse_typed_pairs("--detector-option", detector_options),
        dummy=stream_flags.dummies(dummy),
        folder=runs.root,
        fresh=fresh,
        predictions=predictions,
        on_trained=_saver(save, streams, learner, parsed_options, encoder, fresh) if save else None,
        **asdict(options),
    )
    if as_json:
        print_json(results)
    else:
        typer.echo(printable(f"{results['stream']}: {method_title(results)}"))
        _print_scores(results)
    for features, notes in results["caveats"].items():
        logger.info(f"{features}: {', '.join(notes)}")
    if not runs.has_all(results):
        raise StreamStoreError(f"the scores above could not all be saved in {runs.root}.")
    logger.info(f"results.json and results.csv are in {runs.folder(results)}")


def _saver(
    folder: Path,
    streams: list[Any],
    learner: str,
    options: dict[str, Any],
    encoder: Any,
    fresh: bool,
) -> Callable[[Any, Any], None]:
    """Checks before training that the result can be saved, and returns the saving function."""
    from stream_store.classifier import from_stream, saving, state_files
    from stream_store.classifier.growing_learner import LearnerRecipe

    if len(streams) > 1:
        raise StreamStoreError("--save keeps one classifier, so it takes one seed.")
    state_files.check_folder(folder)
    if (folder / state_files.DESCRIPTION).exists() and not fresh:
        raise StreamStoreError(
            f"{folder} holds a classifier, which may have learnt more since it was saved. Choose "
            "another folder, or pass --fresh to replace it."
        )
    recipe = LearnerRecipe.of(learner, options)
    if isinstance(recipe.factory, type):
        recipe.require_state_methods(recipe.factory)
    extractor = from_stream.extractor_of(streams[0], encoder, "auto")

    def save(stream: Any, trained: Any) -> None:
        saving.save_model(from_stream.model_of(stream, extractor, recipe, trained), folder)
        logger.info(f"The classifier is saved in {folder}")

    return save


def _print_scores(results: Any) -> None:
    from stream_store.evaluation.scores import scores_in_table_order
    from stream_store.experiments.results import is_class_incremental

    mean, interval = results["mean"], results["interval"]
    scores = scores_in_table_order(is_class_incremental(results))
    shown = {
        k: each.label
        for k, each in scores.items()
        if (each.main or each.printed) and mean.get(k) is not None
    }
    rows = [
        [
            run["seed"],
            *(format_score(run[key]) for key in shown),
            f"{run['seconds']['learning']:.1f}",
        ]
        for run in results["runs"]
    ]
    if len(rows) > 1:
        means = (format_score(mean[key], interval[key]) for key in shown)
        rows.append(["mean ± 95%", *means, f"{mean['seconds']['learning']:.1f}"])
    print_table(["seed", *shown.values(), "seconds"], rows)
    _print_details(results)
    if by_gap := mean.get("by_gap"):
        keys = ("f1", "recall", "delay", "false_alarms")
        typer.echo()
        print_table(
            ["gap", *(key.replace("_", " ") for key in keys)],
            ([gap, *(format_score(own[key]) for key in keys)] for gap, own in by_gap.items()),
        )


def _print_details(results: Any) -> None:
    """Prints what the learner was trained on, and its intermediate scores."""
    from stream_store.evaluation import metrics
    from stream_store.evaluation.scores import ONLINE, SCORES
    from stream_store.experiments.results import is_class_incremental
    from stream_store.experiments.summaries import format_passes

    runs = results["runs"]
    recipe = results["recipe"]
    lines: list[list[Any]] = [
        ["features", ("+" if recipe.get("concat") else ", ").join(results["features"])]
    ]
    if layers := recipe.get("layers"):
        lines.append(["layers", ", ".join(map(str, layers))])
    lines.append(["passes a task", format_passes(results)])
    if is_class_incremental(results) and runs[0]["curve"]:
        after = map(metrics.mean, zip(*(run["seen_accuracy"] for run in runs), strict=True))
        values = [format_score(each) for each in after]
        for start in range(0, min(len(values), MAX_TASKS_PRINTED), 10):
            label = "" if start else "seen-class accuracy after each task"
            lines.append([label, " ".join(values[start : start + 10])])
        if len(values) > MAX_TASKS_PRINTED:
            lines.append(["", "The rest are in results.json."])
    if 1 < len(runs[0].get("periods", ())) <= MAX_PERIODS_PRINTED:
        by_period = list(zip(*(run["periods"] for run in runs), strict=True))
        for key in ONLINE:
            means = [metrics.mean(period[key] for period in seeds) for seeds in by_period]
            values = [format_score(mean).rjust(5) for mean in means]
            lines.append([f"{SCORES[key].label}, by period", " ".join(values)])
    if anytime := runs[0].get("anytime"):
        lines.append(["rows between anytime tests", f"{anytime['every']:,}"])
    for name, value in runs[0].get("chosen", {}).items():
        lines.append([f"chosen {name}, seed {runs[0]['seed']}", value])
    typer.echo()
    print_table(["", ""], lines)
