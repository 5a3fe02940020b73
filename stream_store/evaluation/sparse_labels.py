"""Renumbers very large labels, so that a learner needs no output for every unused number."""

from stream_store._util.messages import warn
from stream_store.streams.labels import class_names
from stream_store.streams.stream import Stream

MAX_UNUSED_LABELS = 10_000


def with_dense_labels(stream: Stream) -> Stream:
    """Returns the stream, or a copy with labels numbered from 0 if many numbers are unused."""
    if stream.num_classes <= MAX_UNUSED_LABELS:
        return stream
    sets = stream.feature_sets
    used = sorted({label for each in sets for label in class_names(each, stream.label_maps)})
    if stream.num_classes <= len(used) + MAX_UNUSED_LABELS:
        return stream
    summary = (
        f"Labels reach {used[-1]:,}, so methods get the {len(used):,} classes numbered from 0."
    )
    warn("labels-renumbered", summary)
    new_labels = {label: position for position, label in enumerate(used)}
    maps = {}
    for features in sets:
        current = stream.label_maps.get(features.name) or {c: c for c in features.class_names}
        maps[features.name] = {stored: new_labels[label] for stored, label in current.items()}
    dense = Stream(stream.name, stream.recipe, stream.seed, sets, maps, stream.angles)
    dense.fingerprint = stream.fingerprint  # Results belong to the original stream.
    return dense
