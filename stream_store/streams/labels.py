"""Maps the stored labels of each feature set to the labels of a stream."""

from collections.abc import Sequence

from stream_store._util.messages import Notice
from stream_store.store.caveats import is_user_dataset
from stream_store.store.reader import FeatureSet
from stream_store.store.views import stored_sets

LabelMap = dict[int, int]  # from a stored label to a new label


def class_names(features: FeatureSet, concepts: dict[str, LabelMap]) -> dict[int, str]:
    """Returns the name of each label of a set, after applying its concept map if it has one."""
    if features.name not in concepts:
        return features.class_names
    return {concept: f"concept {concept}" for concept in sorted(concepts[features.name].values())}


def make_label_maps(
    sets: Sequence[FeatureSet], concepts: dict[str, LabelMap], mode: str | None
) -> dict[str, LabelMap]:
    """Returns a label map for each set, by its name. A set that has no map keeps its labels.

    `mode` is the recipe's `labels` option. New labels are numbered in order of first appearance.
    """
    if mode is None:
        return concepts
    numbers: dict[object, int] = {}
    maps = {}
    for features in sets:
        new_labels = {}
        for label, name in class_names(features, concepts).items():
            key = name if mode == "by-name" else (features.name, label)
            new_labels[label] = numbers.setdefault(key, len(numbers))
        concept_map = concepts.get(features.name) or {label: label for label in new_labels}
        maps[features.name] = {stored: new_labels[label] for stored, label in concept_map.items()}
    return maps


def extend_to_joined_sets(
    maps: dict[str, LabelMap], views: Sequence[FeatureSet]
) -> dict[str, LabelMap]:
    """Copies a set's map to the sets joined with it and to their view, which share its labels."""
    extended = dict(maps)
    for view in views:
        names = [*(features.name for features in stored_sets(view)), view.name]
        if existing := [maps[name] for name in names if name in maps]:
            extended |= dict.fromkeys(names, existing[0])
    return extended


def check_class_names(
    sets: Sequence[FeatureSet], concepts: dict[str, LabelMap], mode: str | None
) -> Notice | None:
    """Returns a notice if the sets' class names do not suit `mode`, the `labels` option."""
    by_label: dict[int, tuple[str, str]] = {}
    by_name: dict[str, tuple[str, int, str]] = {}
    advice = "Set labels=by-name to match classes by name, or labels=disjoint to keep them apart."
    for features in sets:
        if mode is None and _shares_labels_with_concepts(features, concepts):
            continue
        for label, name in class_names(features, concepts).items():
            first_set, first_name = by_label.setdefault(label, (features.name, name))
            if mode is None and first_name != name:
                summary = (
                    f"The class names disagree: label {label} is {first_name!r} in {first_set}, "
                    f"but {name!r} in {features.name}, and they count as one class."
                )
                return Notice("class-names-disagree", summary, advice)
            normalised = " ".join(name.casefold().replace("_", " ").split())
            first_use = by_name.setdefault(normalised, (features.name, label, name))
            first_set, first_label, first_name = first_use
            if first_set == features.name:
                continue
            if mode is None and first_label != label:
                summary = (
                    f"The class names disagree: {name!r} has label {first_label} in {first_set}, "
                    f"but {label} in {features.name}."
                )
                return Notice("class-names-disagree", summary, advice)
            if mode == "by-name" and first_name not in (name, *features.class_names.values()):
                summary = (
                    f"{first_name!r} in {first_set} and {name!r} in {features.name} are spelt "
                    "differently, so they stay two classes."
                )
                return Notice("similar-class-names", summary)
    return None


def _shares_labels_with_concepts(features: FeatureSet, concepts: dict[str, LabelMap]) -> bool:
    """Returns whether a set is a built-in one with numbered classes, in a stream with concepts.

    S-Modal is defined in this way: the ratings of IMDb and Amazon share their labels with the
    concepts of images. Ratings and concepts are only numbers, so they have no names to compare.
    """
    if not concepts or features.name in concepts or is_user_dataset(features):
        return False
    return all(name.isdecimal() for name in features.class_names.values())
