"""What each feature set's stored labels become in a stream."""

from collections.abc import Sequence

from stream_store._util.messages import Notice
from stream_store.store.reader import FeatureSet
from stream_store.store.views import stored_sets

LabelMap = dict[int, int]


def class_names(features: FeatureSet, concepts: dict[str, LabelMap]) -> dict[int, str]:
    """A set's labels and their names, after any concept map."""
    if features.name not in concepts:
        return features.class_names
    return {concept: f"concept {concept}" for concept in sorted(concepts[features.name].values())}


def label_maps(
    sets: Sequence[FeatureSet], concepts: dict[str, LabelMap], how: str | None
) -> dict[str, LabelMap]:
    """By set. A set that is not listed keeps its labels. New ones are numbered as they appear."""
    if how is None:
        return concepts
    numbers: dict[object, int] = {}
    maps = {}
    for features in sets:
        own = {}
        for label, name in class_names(features, concepts).items():
            key = name if how == "by-name" else (features.name, label)
            own[label] = numbers.setdefault(key, len(numbers))
        through = concepts.get(features.name) or {label: label for label in own}
        maps[features.name] = {stored: own[label] for stored, label in through.items()}
    return maps


def shared_by_joined_sets(
    maps: dict[str, LabelMap], views: Sequence[FeatureSet]
) -> dict[str, LabelMap]:
    """Joined sets have the same labels, so the map of one applies to all and to their view."""
    shared = dict(maps)
    for view in views:
        names = [*(features.name for features in stored_sets(view)), view.name]
        if found := [maps[name] for name in names if name in maps]:
            shared |= dict.fromkeys(names, found[0])
    return shared


def check_class_names(
    sets: Sequence[FeatureSet], concepts: dict[str, LabelMap], how: str | None
) -> Notice | None:
    """Returns a notice if the sets' class names do not line up as the stream's labels assume."""
    by_label: dict[int, tuple[str, str]] = {}
    by_name: dict[str, tuple[str, int, str]] = {}
    advice = "Set labels=by-name to match classes by name, or labels=disjoint to keep them apart."
    for features in sets:
        for label, name in class_names(features, concepts).items():
            other, its_name = by_label.setdefault(label, (features.name, name))
            if how is None and its_name != name:
                summary = (
                    f"The class names disagree: label {label} is {its_name!r} in {other}, but "
                    f"{name!r} in {features.name}, and they count as one class."
                )
                return Notice("class-names-disagree", summary, advice)
            loose = " ".join(name.casefold().replace("_", " ").split())
            other, its_label, its_name = by_name.setdefault(loose, (features.name, label, name))
            if other == features.name:
                continue
            if how is None and its_label != label:
                summary = (
                    f"The class names disagree: {name!r} has label {its_label} in {other}, but "
                    f"{label} in {features.name}."
                )
                return Notice("class-names-disagree", summary, advice)
            if (
                how == "by-name"
                and its_name not in features.class_names.values()
                and its_name != name
            ):
                summary = (
                    f"{its_name!r} in {other} and {name!r} in {features.name} stay two classes."
                )
                return Notice("similar-class-names", summary)
    return None
