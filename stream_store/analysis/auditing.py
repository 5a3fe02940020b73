"""Finds leaks and other problems in a stream's data.

Features vary a little with the batch and the precision, so rows of 64 or more columns match if they
are within 1% of the usual distance between rows. Narrower rows must be equal, which can happen by
chance with a few discrete columns. `--json` gives the source positions of the first ten duplicates.
Classes count as imbalanced if one has 3 times the training rows of another. Test rows that are in
no task also give a warning.

The built-in readers avoid two known leaks: `cinic10` leaves out its CIFAR-10 images, and `amazon`
never puts one text in both splits. The audit finds both if they are added as plain files. `imdb`
keeps its official splits, which repeat some texts. In `omniglot-alphabets`, one of the 8,115 test
drawings has the features of a training drawing, so that audit exits with 1.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from stream_store._util.errors import require_baselines
from stream_store._util.messages import Notice
from stream_store._util.progress import progress
from stream_store._util.text import format_names
from stream_store.analysis.duplicates import Scan, overlapping, sketch_weights
from stream_store.analysis.task_cue import TaskCue, task_cue
from stream_store.store.caveats import caveat_notices, is_user_dataset
from stream_store.store.reader import FeatureSet
from stream_store.store.views import stored_sets
from stream_store.streams.labels import check_class_names, class_names
from stream_store.streams.stream import Stream, task_feature_sets

SPLITS = ("train", "test")
LEVELS = ("leak", "warning", "note")
IMBALANCE_RATIO = 3  # The rows of the largest class, divided by those of the smallest.
MAX_LISTED_ROWS = 10
Finding = dict[str, Any]
SplitKey = tuple[FeatureSet, str]  # A feature set and the name of a split.


class Audit(TypedDict):
    """`leak` is true if a test row repeats a training row or shares its group."""

    stream: str
    fingerprint: str
    leak: bool
    findings: list[Finding]
    task_cue: TaskCue | None
    not_checked: list[str]


def audit(stream: Stream) -> Audit:
    """Looks for leaks, repeated rows, missing classes and other faults in a stream's data.

    Args:
        stream: Each of its feature sets is read once, with the columns that its tasks have.

    Returns:
        A plain dict with `leak` and `findings`. A finding has a `level` (leak, warning or note),
        a `kind`, the `features` that it is about, and a `message`. `task_cue` says how well a
        task can be told from one row and from one batch, without labels; it is None for one task.
        `not_checked` lists the leaks that could not be looked for.
    """
    sets, scans = task_feature_sets(stream), {}
    require_baselines("scipy", "sklearn")
    # A set is compared with itself on its own scale, so that the other sets change no count.
    own = {features: sketch_weights([features]) for features in sets}
    shared = {
        shape: sketch_weights(each) if len(each) > 1 else None
        for shape, each in _by_shape(sets).items()
    }
    splits = [(f, split) for f, split in itertools.product(sets, SPLITS) if len(getattr(f, split))]
    with progress(f"auditing {stream.name}", len(splits), "split") as advance:
        for features, split in splits:
            rows = getattr(features, split)
            scans[features, split] = Scan(rows, own[features], shared[features.shape])
            advance(1)
    findings = list(_duplicate_findings(sets, scans))
    if notice := check_class_names(sets, stream.concepts, stream.recipe.labels):
        findings.append(_finding("warning", "class names", sets[-1], str(notice)))
    for features in sets:
        findings += _class_findings(stream, features)
        findings += _constant_column_findings(features, scans[features, "train"])
        for stored in stored_sets(features):
            for notice in caveat_notices(stored):
                findings.append(_finding("note", notice.code, stored, str(notice)))
            for guess in stored.provenance["source"].get("guesses", ()):
                findings.append(_finding("warning", "guess", stored, str(Notice(**guess))))
        findings += _group_findings(features)
    findings.sort(key=lambda finding: LEVELS.index(finding["level"]))
    leak = any(finding["level"] == "leak" for finding in findings)
    return Audit(
        stream=stream.name,
        fingerprint=stream.fingerprint,
        leak=leak,
        findings=findings,
        task_cue=task_cue(stream),
        not_checked=[text for each in stream.feature_sets if (text := _unchecked_groups(each))],
    )


def _finding(level: str, kind: str, features: FeatureSet, message: str, **details: Any) -> Finding:
    return {"level": level, "kind": kind, "features": features.name, "message": message} | details


def _group_findings(features: FeatureSet) -> Iterator[Finding]:
    train, test = features.train.groups(), features.test.groups()
    if train is not None and test is not None and (rows := int(np.isin(test, train).sum())):
        message = f"{rows:,} of {len(test):,} test rows share a group with training rows."
        yield _finding("leak", "groups", features, message, rows=rows)


def _unchecked_groups(features: FeatureSet) -> str | None:
    """Returns a sentence for a set of the user's that records no groups."""
    if "group" in features.train.columns or not len(features.test) or not is_user_dataset(features):
        return None
    text = (
        f"{features.name} has no groups, so test rows may come from the same patient, recording or "
        "video as training rows. `add --group-column` records them."
    )
    if unused := features.provenance["source"].get("unused_columns"):
        text += f" Its unused columns are {format_names(unused)}."
    return text


def _by_shape(sets: Sequence[FeatureSet]) -> dict[tuple[int, ...], list[FeatureSet]]:
    """Groups the sets by shape, because only sets of one shape can share a row."""
    found = defaultdict(list)
    for features in sets:
        found[features.shape].append(features)
    return found


def _candidate_pairs(
    sets: Sequence[FeatureSet], scans: dict[SplitKey, Scan]
) -> list[tuple[SplitKey, SplitKey]]:
    """Returns the pairs of splits that may share rows, in the order of the sets."""
    compared = [(features, features) for features in sets]
    for same_shape in _by_shape(sets).values():
        own = [
            [scans[each, split] for split in SPLITS if (each, split) in scans]
            for each in same_shape
        ]
        compared += [(same_shape[first], same_shape[second]) for first, second in overlapping(own)]
    pairs = [
        ((first, ours), (second, theirs))
        for first, second in compared
        for ours, theirs in itertools.product(SPLITS, SPLITS)
        if first is not second or (ours, theirs) != ("test", "train")
        if (first, ours) in scans and (second, theirs) in scans
    ]
    order = {place: number for number, place in enumerate(scans)}
    return sorted(pairs, key=lambda pair: (order[pair[0]], order[pair[1]]))


def _duplicate_findings(
    sets: Sequence[FeatureSet], scans: dict[SplitKey, Scan]
) -> Iterator[Finding]:
    """Yields a finding for each pair of splits that share rows, and each split that repeats one."""
    for pair in _candidate_pairs(sets, scans):
        # A leak is counted in test rows.
        first_key, second_key = sorted(pair, key=lambda each: each[1] == "train")
        (features, split), (other, other_split) = first_key, second_key
        repeated = (
            scans[first_key].repeated()
            if first_key == second_key
            else scans[first_key].found_in(scans[second_key], features is other)
        )
        if not (count := int(repeated.sum())):
            continue
        where = f"also in {other.name}'s {other_split} rows"
        if first_key == second_key:
            where = "there more than once"
        yield _finding(
            "leak" if split != other_split else "warning",
            "duplicates",
            features,
            f"{count:,} of {len(repeated):,} {split} rows {'is' if count == 1 else 'are'} {where}.",
            split=split,
            other={"features": other.name, "split": other_split},
            rows=count,
            row_ids=getattr(features, split).row_ids()[repeated][:MAX_LISTED_ROWS].tolist(),
        )


def _class_findings(stream: Stream, features: FeatureSet) -> Iterator[Finding]:
    """Yields findings on missing classes, unscored rows and imbalance. Concepts are classes."""
    all_parts = stream._schedule.parts  # noqa: SLF001 (a stream may be endless)
    parts = [part for part in all_parts if part.features is features]
    concepts, names = stream.concepts.get(features.name), class_names(features, stream.concepts)

    def sizes(split: str, selections: list[Any]) -> Counter[int]:
        stored = getattr(features, split).labels()
        used = np.concatenate([stored if rows is None else stored[rows] for rows in selections])
        counts: Counter[int] = Counter()
        for label, count in zip(*np.unique(used, return_counts=True), strict=True):
            counts[concepts[int(label)] if concepts else int(label)] += int(count)
        return counts

    trained = sizes("train", [part.train.rows for part in parts])
    for split, counts in (("train", trained), ("test", sizes("test", [None]))):
        missing = [name for label, name in sorted(names.items()) if not counts[label]]
        if missing and counts:
            message = f"No {split} row has the class {format_names(missing)}."
            yield _finding(
                "warning", "missing classes", features, message, split=split, classes=missing
            )
    if (unused := len(features.test) - sum(len(part.splits["test"]) for part in parts)) > 0:
        message = (
            f"{unused:,} of {len(features.test):,} test rows are in no task, so they are never "
            "scored: no task trains on their class or domain."
        )
        yield _finding("warning", "unscored rows", features, message, rows=unused)
    largest, smallest = max(trained, key=trained.__getitem__), min(trained, key=trained.__getitem__)
    if (ratio := trained[largest] / trained[smallest]) >= IMBALANCE_RATIO:
        message = (
            f"Classes have from {trained[smallest]:,} training rows ({names[smallest]}) to "
            f"{trained[largest]:,} ({names[largest]})."
        )
        yield _finding("warning", "imbalance", features, message, ratio=ratio)


def _constant_column_findings(features: FeatureSet, scan: Scan) -> Iterator[Finding]:
    constant = np.flatnonzero(scan.lowest == scan.highest)
    if len(constant):
        message = f"{len(constant):,} of {len(scan.lowest):,} columns never vary in training."
        yield _finding("note", "constant columns", features, message, columns=len(constant))
