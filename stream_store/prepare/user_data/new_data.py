"""Reads more of the user's data for a trained classifier, with or without labels."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import StreamStoreWarning, logger, warn
from stream_store._util.text import printable
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.parallel.pool import WorkerPool
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.base import Content
from stream_store.prepare.user_data import validate
from stream_store.prepare.user_data.assembly import unify_spellings
from stream_store.prepare.user_data.examples import Examples
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.infer.sources import infer_plan
from stream_store.prepare.user_data.infer.unlabelled import plan_unlabelled
from stream_store.prepare.user_data.plan import FeatureColumn
from stream_store.prepare.user_data.reading import follow_plan, list_folder, long_csv_fields
from stream_store.prepare.user_data.row_sources import source_namer
from stream_store.prepare.user_data.table_features import encode_like


class NewData(NamedTuple):
    """Items for an encoder, with the source of each and its label, which may be empty.

    `unused_columns` names a table's other columns. Without labels, it has all undropped ones.
    """

    items: Sequence[Any]
    sources: list[str]
    labels: list[str]
    unused_columns: Sequence[str]


def read_new_data(
    settings: DatasetSettings,
    content: Content,
    columns: Sequence[Mapping[str, Any]],
    labelled: bool,
    inherited: Collection[str],
) -> NewData:
    """Reads the data at `settings.path`, and logs how it was read.

    Args:
        settings: The user's options.
        content: What the items must be.
        columns: How a table's columns became features in training, as `encode_table` describes it.
        labelled: Whether to read labels too. Only the training split is then returned.
        inherited: The options that come from the training data. This data may have no use for them.
    """
    title = str(settings.path)
    draft = _make_draft(settings, content, columns, inherited)
    with long_csv_fields(), WorkerPool(0) as pool:
        plan = infer_plan(draft, list_folder(settings))[0] if labelled else plan_unlabelled(draft)
        examples = follow_plan(plan, settings, FileScanner(pool, True))
        examples.scan_files()
    if examples.content not in (None, content):
        raise StreamStoreError(
            f"{title} holds {examples.content}, but this classifier takes {content}."
        )
    if labelled:
        _keep_training_rows(examples)
    if not (rows := list(examples)):
        raise StreamStoreError(f"{title} has no readable {'training ' if labelled else ''}rows.")
    _describe(examples)
    items: Any = [row.load() for row in rows]
    if content == "features":
        is_table = isinstance(items[0], tuple)
        items = (
            encode_like(columns, items, bool(settings.keep_case)) if is_table else np.stack(items)
        )
    sources = list(map(source_namer(settings.path), (row.where for row in rows)))
    return NewData(items, sources, [row.label for row in rows], plan.unused_columns)


def has_several_splits(
    settings: DatasetSettings,
    content: Content,
    columns: Sequence[Mapping[str, Any]],
    inherited: Collection[str],
) -> bool:
    """Returns whether `add` would find both training rows and others. See `read_new_data`."""
    draft = _make_draft(settings, content, columns, inherited)
    try:
        with long_csv_fields(), warnings.catch_warnings():
            warnings.simplefilter("ignore", StreamStoreWarning)
            examples = follow_plan(infer_plan(draft, list_folder(settings))[0], settings, None)
    except StreamStoreError:  # The data need not have labels.
        return False
    return {"train"} < {each.split for each in examples}


def _make_draft(
    settings: DatasetSettings,
    content: Content,
    columns: Sequence[Mapping[str, Any]],
    inherited: Collection[str],
) -> PlanDraft:
    numeric = content == "features"
    draft = PlanDraft(settings, str(settings.path), numeric, lambda: (content,), is_addition=True)
    draft.applied.update(inherited)
    draft.feature_columns = [FeatureColumn(c["name"], len(c.get("mean", ()))) for c in columns]
    return draft


def _keep_training_rows(examples: Examples) -> None:
    if others := examples.remove(lambda each: each.split != "train"):
        examples.left_out.append(f"{len(others):,} test or validation rows")
    examples.left_out += [f"the split {name}" for name in examples.unused_splits]
    validate.drop_unlabelled_rows(examples)
    unify_spellings(examples)
    if examples.by_position:
        validate.check_examples(examples, expects_small_classes=True)


def _describe(examples: Examples) -> None:
    plan = examples.plan
    lines = [f"Read {plan.title} as {'; '.join(dict.fromkeys(plan.read_as))}."]
    lines += [f"left out: {reason}" for reason in dict.fromkeys(examples.left_out)]
    logger.info("\n  ".join(map(printable, lines)))
    for guess in plan.guesses:
        warn(*guess)
    if skipped := examples.skipped:
        first = f"{skipped[0]['row']}: {skipped[0]['reason']}"
        warn("rows-skipped", f"Unreadable rows that were skipped: {len(skipped):,}, first {first}.")
