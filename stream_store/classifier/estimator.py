"""`Classifier`: the scikit-learn interface of an encoder and a learner."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from stream_store._util.errors import StreamStoreError, check_integer
from stream_store._util.messages import warn
from stream_store._util.validation import checked
from stream_store.classifier import from_stream, inputs, saving
from stream_store.classifier.class_means import Distance
from stream_store.classifier.extractor import FeatureExtractor, LoadedEncoder
from stream_store.classifier.growing_learner import GrowingLearner, LearnerRecipe
from stream_store.classifier.model import Model
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.sources.base import Content
from stream_store.project.building import importable_name
from stream_store.store.reader import Features
from stream_store.streams.stream import Stream
from stream_store.streams.transforms.standardising import MAX_WHITEN_COLUMNS

MIN_ROWS_TO_STANDARDISE = 30


class _NotFitted(StreamStoreError, NotFittedError):  # type: ignore[misc]
    """A classifier was used before it had learnt anything."""


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A frozen encoder and a continual learner, which can learn new classes at any time.

    It follows scikit-learn's conventions, so `clone`, `Pipeline` and `cross_val_score` accept it.

    Its inputs are a list of texts, of images, or of clips, or an array of features. An image is a
    path, a PIL image or a uint8 array. A clip is a path, or a pair of samples and their rate in Hz.
    Labels are all texts or all whole numbers.

    Args:
        encoder: A name such as "minilm", "vit", "hf:ID" or "st:ID", or your own class. "raw" takes
            arrays as they are. A dict gives the name as `kind` together with options, and a list
            puts the features of several encoders side by side.
        learner: A name such as "slda", "ranpac" or "module:Class", or a class.
        encoder_options: The encoder's options, such as `layers` or `model`.
        learner_options: Arguments for the learner's class.
        standardise: "columns" or "whiten". It is fitted on the inputs of the first call only.
        novelty_distance: "cosine" or "euclidean". By default it is "euclidean" for "raw", and
            otherwise "cosine".
        max_classes: The number of classes for which your own learner is made, if it has no method
            `add_classes(count)`. The built-in learners have no such limit.
        seed: The seed of the learner's random draws.
        device: Where the encoder runs: auto, cpu, cuda, cuda:N or mps.

    Example:
        >>> model = Classifier(encoder="raw", learner="ncm")
        >>> _ = model.partial_fit([[0, 0], [9, 0]], ["cat", "dog"])
        >>> _ = model.partial_fit([[0, 9]], ["bird"])
        >>> model.predict([[1, 8], [8, 1]]).tolist()
        ['bird', 'dog']
    """

    def __init__(
        self,
        encoder: Any = "raw",
        learner: Any = "slda",
        *,
        encoder_options: Mapping[str, Any] | None = None,
        learner_options: Mapping[str, Any] | None = None,
        standardise: Literal["columns", "whiten"] | None = None,
        novelty_distance: Literal["cosine", "euclidean"] | None = None,
        max_classes: int = 1000,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.encoder = encoder
        self.learner = learner
        self.encoder_options = encoder_options
        self.learner_options = learner_options
        self.standardise = standardise
        self.novelty_distance = novelty_distance
        self.max_classes = max_classes
        self.seed = seed
        self.device = device

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in sorted order, which is the order of the columns of `predict_proba`."""
        return np.array(self._fitted().classes)

    @property
    def learner_(self) -> Any:
        """The trained learner."""
        return self._fitted().learner.learner

    @property
    def threshold_(self) -> float | None:
        """The novelty above which an input is unknown, or None before `set_threshold`."""
        return self._fitted().threshold

    def fit(self, X: Any, y: Any) -> Self:
        """Forgets everything that was learnt, and learns these inputs.

        Args:
            X: The inputs.
            y: A label for each input.
        """
        self._model = self._new_model(X, inputs.as_labels(y), [])
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns more inputs. Their labels may be new.

        Each call is one task. A built-in network makes `passes` passes over it, and your own
        learner gets it once, in shuffled batches of 64.

        Args:
            X: The inputs.
            y: A label for each input.
            classes: Further labels to list in `classes_`. It is never required.
        """
        labels = inputs.as_labels(y)
        declared = [] if classes is None else inputs.as_labels(classes)
        if not self.__sklearn_is_fitted__():
            self._model = self._new_model(X, labels, declared)
        elif len(x := self._features(X)) or labels:
            self._model.learn(x, labels, declared)
        return self

    def predict(self, X: Any, unknown: Any = None) -> NDArray[Any]:
        """Returns the most likely label of each input.

        Args:
            X: The inputs.
            unknown: An answer, such as "unknown" or -1, for the inputs whose novelty is above the
                threshold. It needs `set_threshold`. By default every input gets a class.
        """
        model = self._fitted()
        answers = model.classes
        if unknown is not None:
            threshold = model.check_unknown_label(unknown)
            answers.append(unknown)
        mixes_types = isinstance(answers[0], str) != isinstance(answers[-1], str)
        table = np.array(answers, object if mixes_types else None)
        if not len(x := self._features(X)):
            return table[:0]
        best = model.best_classes(x)
        if unknown is not None:
            best[model.novelty(x) > threshold] = -1
        return table[best]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Returns the softmax of the learner's scores, with a column for each of `classes_`.

        The values rank the classes, but they are not calibrated probabilities.

        Args:
            X: The inputs.
        """
        model, x = self._fitted(), self._features(X)
        return model.probabilities(x) if len(x) else np.zeros((0, len(model.classes)))

    def novelty(self, X: Any) -> NDArray[np.float64]:
        """Returns how unlike everything learnt each input is. It does not depend on the learner.

        This is the distance from the nearest class mean. The "cosine" distance is 1 minus the
        cosine. The "euclidean" one is the root mean square over the columns, each of which is
        measured in standard deviations within the classes.

        Args:
            X: The inputs.
        """
        model, x = self._fitted(), self._features(X)
        return model.novelty(x) if len(x) else np.zeros(0)

    def set_threshold(self, X: Any, false_alarm_rate: float = 0.05) -> Self:
        """Sets the novelty above which `predict(X, unknown=...)` answers that an input is unknown.

        Args:
            X: Inputs of the known classes that have not been learnt. They need no labels.
            false_alarm_rate: The share of such inputs that may be called unknown.
        """
        self._fitted().set_threshold(self._features(X), checked(false_alarm_rate, float, "rate"))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the classifier as a folder of JSON and safetensors, replacing any that is there.

        If the process is killed, the earlier version stays whole. The encoder's weights are
        identified in the folder, but not copied into it.

        Args:
            path: The folder.
        """
        saving.save_model(self._fitted(), Path(path).expanduser())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        learner: Any = None,
        encoder: Any = None,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
    ) -> Self:
        """Loads a saved classifier, which can predict and go on learning.

        Args:
            path: The folder.
            learner: Your own learner's class or name, if the classifier has one. Code is never
                imported only because the folder names it.
            encoder: Your own encoder's class or name, if the classifier has one.
            model: The new folder or Hub ID of the encoder's model, if that has moved.
            device: Where the encoder runs.

        Raises:
            CorruptStoreError: If a file is damaged.
            StreamStoreError: If the encoder's weights or features differ from the saved ones.
        """
        location = None if model is None else os.fspath(model)
        loaded = saving.load_model(Path(path).expanduser(), learner, encoder, location, device)
        return cls._around(loaded, device)

    @classmethod
    def from_stream(
        cls,
        stream: Stream,
        learner: Any,
        *,
        learner_options: Mapping[str, Any] | None = None,
        encoder: Any = None,
        device: str = "auto",
    ) -> Self:
        """Joins a learner that was trained on a stream with the encoder of the stream's features.

        The labels are the stream's class names. The stream's `layers`, `concat` and `standardise`
        are applied to new inputs too.

        Args:
            stream: The stream. It must not permute or rotate its features.
            learner: The trained learner, such as an object that was passed to `evaluate`.
            learner_options: The arguments that your own learner was made with.
            encoder: Your own encoder's class or name, if that made the features.
            device: Where the encoder runs.
        """
        if isinstance(learner, str | type):
            raise StreamStoreError("from_stream takes a trained learner, not a name or a class.")
        recipe = LearnerRecipe.of(type(learner), learner_options)
        extractor = from_stream.extractor_of(stream, encoder, device)
        return cls._around(from_stream.model_of(stream, extractor, recipe, learner), device)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    @classmethod
    def _around(cls, model: Model, device: str) -> Self:
        """Returns a classifier with this model, and with the parameters that describe it."""
        specs = [each.settings.as_json() for each in model.extractor.encoders] or [{"kind": "raw"}]
        single, recipe = len(specs) == 1, model.learner.recipe
        classifier = cls(
            specs[0].pop("kind") if single else specs,
            recipe.name if recipe.is_built_in else recipe.factory,
            encoder_options=(specs[0] or None) if single else None,
            learner_options=saving.learner_options(model.learner),
            standardise=saving.standardising_method(model.extractor),
            novelty_distance=model.distance,
            seed=model.learner.seed,
            device=device,
        )
        classifier._model = model
        return classifier

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise _NotFitted("this classifier has learnt nothing yet. Call fit or partial_fit.")
        return self._model

    def _features(self, X: Any) -> Features:
        model = self._fitted()
        expected, names = [column["name"] for column in model.columns], _column_names(X)
        if expected and names and names != expected:
            raise StreamStoreError(
                f"the columns are {names}, but this classifier was trained on {expected}."
            )
        if names and len(X) and any("categories" in column for column in model.columns):
            X = inputs.encode_frame(X, model.columns, model.reading)
        items = inputs.as_items(inputs.as_rows(X), model.extractor.content)
        return model.extractor(items) if len(items) else np.zeros((0, 0), np.float32)

    def _new_model(self, X: Any, labels: list[inputs.Label], declared: list[inputs.Label]) -> Model:
        """Returns a model that has learnt the inputs. `self` is unchanged if that fails."""
        recipe = LearnerRecipe.of(self.learner, self.learner_options)
        seed = check_integer("seed", self.seed)
        distance = checked(self.novelty_distance, Distance | None, "novelty_distance")
        method = checked(self.standardise, saving.Standardising | None, "standardise")
        all_settings, rows = self._encoder_settings(), inputs.as_rows(X)
        if len(rows) != len(labels) or not labels:
            raise StreamStoreError(f"there are {len(rows):,} inputs and {len(labels):,} labels.")
        reads = all_settings[0].supported_content() if all_settings else ("features",)
        content = inputs.content_of(rows[0], [c for c in get_args(Content) if c in reads])
        items = inputs.as_items(rows, content)
        shape = np.shape(items[0]) if content == "features" else ()
        encoders = [LoadedEncoder.load(each, content, shape, self.device) for each in all_settings]
        extractor = FeatureExtractor(content, shape, encoders)
        x = extractor(items)
        if method == "whiten" and x.shape[1] > MAX_WHITEN_COLUMNS:
            raise StreamStoreError(f"`whiten` takes up to {MAX_WHITEN_COLUMNS:,} columns.")
        if method:
            if len(x) < MIN_ROWS_TO_STANDARDISE or len(set(labels)) == 1:
                warn(
                    "standardised-on-few-rows",
                    f"`standardise` is fitted on only the first call's {len(x):,} inputs, from "
                    f"{len(set(labels)):,} of the classes, and it never changes afterwards.",
                    "Start with more inputs of several classes, or leave it out.",
                )
            extractor.standardiser = saving.STANDARDISERS[method](lambda: [x.copy()])
            x = extractor.standardiser.apply(x)
        outputs = len({*labels, *declared})
        if recipe.has_fixed_outputs and not declared:
            outputs = max(outputs, check_integer("max_classes", self.max_classes))
        learner = GrowingLearner(recipe, x.shape[1:], outputs, seed)
        model = Model(extractor, learner, distance or from_stream.default_distance(extractor))
        if content == "features":
            means: Any = np.mean(items, 0, np.float64).tolist()
            model.columns = [
                {"name": name, "mean": [mean]}
                for name, mean in zip(_column_names(X), means, strict=False)
            ]
        model.learn(x, labels, declared)
        return model

    def _encoder_settings(self) -> list[EncoderSettings]:
        """Returns the settings of each encoder, or an empty list for "raw"."""
        listed = self.encoder if isinstance(self.encoder, list | tuple) else [self.encoder]
        specs = [e if isinstance(e, dict) else importable_name(e, "encoder") for e in listed]
        options = dict(self.encoder_options or {})
        parsed = [encoder_settings(each, "encoder").changed("options", **options) for each in specs]
        return [] if [each.kind for each in parsed] == ["raw"] else parsed


def _column_names(table: Any) -> Sequence[str]:
    """Returns the names of a data frame's columns, and an empty list for other inputs."""
    return list(map(str, getattr(table, "columns", ())))
