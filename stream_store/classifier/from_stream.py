"""Makes a classifier from a learner that was trained on a stream's stored features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store.classifier.class_means import Distance
from stream_store.classifier.extractor import FeatureExtractor, LoadedEncoder
from stream_store.classifier.growing_learner import GrowingLearner, LearnerRecipe
from stream_store.classifier.inputs import Label
from stream_store.classifier.model import Model
from stream_store.classifier.saving import trusted_settings
from stream_store.evaluation.label_names import LabelNames
from stream_store.prepare.encoders.self_check import CHECKED_ROWS
from stream_store.prepare.stored_inputs import find_inputs
from stream_store.store.reader import FeatureSet
from stream_store.store.views import chosen_blocks, stored_sets, views_of
from stream_store.streams.stream import (
    Stream,
    fitted_standardisers,
    require_finite,
    task_feature_sets,
)


def default_distance(extractor: FeatureExtractor) -> Distance:
    """Returns the distance for novelty. A table's rows, unlike embeddings, differ in length."""
    return "cosine" if extractor.encoders else "euclidean"


def extractor_of(stream: Stream, encoder: Any, device: str) -> FeatureExtractor:
    """Loads the encoders that made a stream's features, and checks that they have not changed.

    It raises an error for a stream on which no single classifier can be trained, so it should be
    called before training. `encoder` names the user's own encoder, if the features need it.
    """
    require_finite(stream, "a classifier")
    _labels_of(stream)
    if any(task.transform.kind != "identity" for task in stream):
        raise StreamStoreError(
            "this stream permutes or rotates its features, so a learner from it cannot classify "
            "new inputs. Set permutations=0 and rotations=0, or use a class-incremental stream."
        )
    views, standardisers = task_feature_sets(stream), list(fitted_standardisers(stream).values())
    encodings = [_encoding(view, stream) for view in views]
    if len(standardisers) > 1 or any(each != encodings[0] for each in encodings):
        raise StreamStoreError(
            "a classifier encodes all inputs in one way, but this stream's feature sets differ in "
            "their encoders, columns or standardising."
        )
    sets = stored_sets(views[0])
    standardiser = standardisers[0] if standardisers else None
    if all(map(_is_raw, sets)):
        trusted_settings([], encoder, views[0].name)
        return FeatureExtractor("features", views[0].shape, [], standardiser)
    specs = [_encoder_spec(features, stream) for features in sets]
    content = sets[0].provenance["settings"]["content"]
    if content == "features":
        raise StreamStoreError(
            f"{views[0].name} was encoded from arrays whose shape is not recorded. Train a "
            "`Classifier` on those arrays instead."
        )
    extractor = FeatureExtractor(content, (), [], standardiser)
    all_settings = trusted_settings(specs, encoder, views[0].name)
    for features, settings in zip(sets, all_settings, strict=True):
        extractor.encoders.append(LoadedEncoder.load(settings, content, (), device))
        _check_encoder(extractor.encoders[-1], features, stream)
    return extractor


def model_of(
    stream: Stream, extractor: FeatureExtractor, recipe: LearnerRecipe, trained: Any
) -> Model:
    """Returns the model for a learner that has been trained on all of a stream."""
    sized_by = trained if recipe.is_built_in else stream
    learner = GrowingLearner(recipe, stream.shape, sized_by.num_classes, sized_by.seed, trained)
    model = Model(extractor, learner, default_distance(extractor), _labels_of(stream))
    model.means.make_room(len(model.labels))
    for task in {task.name: task for task in stream}.values():
        for _, (x, y) in task.train.blocks():
            model.means.add(x, y)
    first, *others = stored_sets(task_feature_sets(stream)[0])
    model.reading = first.provenance.get("settings", {}).get("reading", {})
    if not others:
        model.columns = first.provenance["source"].get("feature_columns", [])
    return model


def _labels_of(stream: Stream) -> list[Label | None]:
    """Returns the name of each of a learner's outputs, or None if no task trains it."""
    names, by_label = LabelNames(stream), dict[int, str]()
    for task in stream:
        own = names.of(task)
        for label in task.classes:
            if (first := by_label.setdefault(label, own[label])) != own[label]:
                raise StreamStoreError(
                    f"label {label} is {first!r} in one task and {own[label]!r} in another, so a "
                    "classifier could not name it. Leave `relabel` out, or set labels=by-name."
                )
    if len(set(by_label.values())) < len(by_label):
        raise StreamStoreError(
            "two labels of this stream have the same class name, so a classifier could not tell "
            "them apart. Set labels=by-name to merge them."
        )
    return [by_label.get(label) for label in range(max(by_label) + 1)]


def _is_raw(features: FeatureSet) -> bool:
    return features.provenance.get("encoder", {}).get("kind", "raw") == "raw"


def _encoding(view: FeatureSet, stream: Stream) -> list[Any]:
    """Returns values that are equal for two sets if their inputs became features in one way."""
    return [
        [each.shape, each.provenance["source"].get("feature_columns")]
        if _is_raw(each)
        else [_encoder_spec(each, stream), each.provenance["encoder"].get("weights_hash")]
        for each in stored_sets(view)
    ]


def _encoder_spec(features: FeatureSet, stream: Stream) -> Mapping[str, Any]:
    if _is_raw(features):
        raise StreamStoreError("a classifier cannot join ready features with an encoder's.")
    if "settings" not in features.provenance:
        raise StreamStoreError(
            f"{features.name} does not record its encoder's settings. Build it again with `add` or "
            "`extract`, which reuses its stored rows."
        )
    spec = dict(features.provenance["settings"]["encoder"])
    if revision := features.provenance["encoder"].get("revision"):
        spec["revision"] = revision
    if blocks := chosen_blocks(features, stream.recipe.layers):
        spec["layers"] = list(blocks)
    return spec


def _check_encoder(loaded: LoadedEncoder, features: FeatureSet, stream: Stream) -> None:
    """Compares the encoder with the set's record, and with a few rows if their data is at hand."""
    row_ids = features.train.row_ids()[:CHECKED_ROWS]
    items = find_inputs(features, "train", row_ids.tolist())
    (view,) = views_of([features], stream.recipe.layers, concat=False)
    stored = new = np.zeros((0, *view.shape), np.float32)
    if items:
        stored = view.train.x.take(np.flatnonzero(np.isin(row_ids, list(items))))
        new = loaded.encode(list(items.values()))
    elif loaded.settings.code():
        warn(
            "encoder-not-checked",
            f"The data of {features.name} is not at hand, so it could not be checked that "
            f"{loaded.settings.title()} still gives the stored features.",
        )
    loaded.require_same(features.provenance["encoder"], new, stored, f"made {features.name}")
