"""Keeps a few very large labels from costing a score for every number below them."""

from stream_store._util.progress import note
from stream_store.streams.labels import class_names
from stream_store.streams.stream import Stream

MOST_UNUSED = 10_000  # labels below the highest that no class has


def with_dense_labels(stream: Stream) -> Stream:
    """The stream itself, or the same rows with their labels numbered in order, from 0."""
    if stream.num_classes <= MOST_UNUSED:
        return stream
    sets = stream.feature_sets
    used = sorted({label for each in sets for label in class_names(each, stream.label_maps)})
    if stream.num_classes <= len(used) + MOST_UNUSED:
        return stream
    note(f"Labels reach {used[-1]:,}, so methods get the {len(used):,} classes numbered from 0.")
    places = {label: place for place, label in enumerate(used)}
    maps = {}
    for features in sets:
        own = stream.label_maps.get(features.name) or {c: c for c in features.class_names}
        maps[features.name] = {stored: places[label] for stored, label in own.items()}
    dense = Stream(stream.name, stream.recipe, stream.seed, sets, maps, stream.angles)
    dense.fingerprint = stream.fingerprint  # results are those of the stream that was asked for
    return dense
