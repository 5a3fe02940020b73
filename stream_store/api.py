"""`Store`: the way in to feature sets and streams."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from stream_store.errors import StreamStoreError, unknown
from stream_store.store.concepts import label_maps
from stream_store.store.layout import feature_set_names, feature_set_path
from stream_store.store.reader import FeatureSet
from stream_store.streams import lock
from stream_store.streams.stream import Stream

# zarr and pydantic are imported by the methods that use them, which keeps `--help` quick.


class Store:
    """A folder of feature sets. The default is `$STREAM_STORE_ROOT`, then `data`."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        root = os.environ.get("STREAM_STORE_ROOT") or "data" if root is None else root
        if "://" in str(root):
            raise StreamStoreError(f"{root} is a URL. Copy the store to a folder and open that.")
        self.root = Path(os.path.abspath(Path(root).expanduser()))  # noqa: PTH100 (keeps symlinks)
        if self.root.is_file():
            raise StreamStoreError(f"{self.root} is a file; a store is a folder.")

    def __repr__(self) -> str:
        return f"Store({str(self.root)!r})"

    def __iter__(self) -> Iterator[str]:
        """The names of the feature sets, sorted."""
        return iter(feature_set_names(self.root))

    def __getitem__(self, name: str) -> FeatureSet:
        path = feature_set_path(self.root, name)
        if not path.is_dir():
            stored = list(self)
            problem = (
                unknown("feature set", name, stored) if stored else f"no feature set {name!r}."
            )
            raise StreamStoreError(
                f"{self.root}: {problem} To build it, add its stream to `streams` in params.yaml "
                "and run `dvc repro`, or use `stream-store extract`."
            )
        return FeatureSet(path)

    def add(
        self,
        name: str,
        train: Sequence[Any],
        test: Sequence[Any] | None = None,
        *,
        modality: str = "unknown",
        class_names: Sequence[str] | Mapping[int, str] | None = None,
    ) -> FeatureSet:
        """Stores `(x, y)` or `(x, y, domains)` arrays, replacing any set of that name.

        Without `test`, a seeded fifth of each class is held out.
        """
        from stream_store.store.arrays import write_arrays

        write_arrays(feature_set_path(self.root, name), train, test, modality, class_names)
        return self[name]

    def stream(
        self,
        features: str | Sequence[str],
        seed: int = 0,
        *,
        permutations: int | None = None,
        rotations: int | None = None,
        epochs: int | None = None,
        switch_probability: float | None = None,
        concepts: str | None = None,
        group_by: Literal["class", "domain"] | None = None,
        experiences: int | None = None,
        shuffle: bool | None = None,
        relabel: bool | None = None,
    ) -> Stream:
        """A stream from a recipe's name or from feature sets. Arguments override the recipe."""
        from stream_store.project.recipes import find_recipe
        from stream_store.streams.recipe import Recipe

        if isinstance(features, str):
            name, recipe = features, find_recipe(self.root, features)
        elif isinstance(features, Sequence):
            recipe = Recipe.parse({"features": list(features)}, "stream")
            name = ",".join(recipe.features)
        else:
            raise StreamStoreError(f"a stream takes a name or a list of names; got {features!r}.")
        recipe = recipe.changed(
            f"stream {name!r}",
            permutations=permutations,
            rotations=rotations,
            epochs=epochs,
            switch_probability=switch_probability,
            concepts=concepts,
            group_by=group_by,
            experiences=experiences,
            shuffle=shuffle,
            relabel=relabel,
        )
        sets = [self[each] for each in recipe.features]
        maps = label_maps(self.root, recipe.concepts, sets) if recipe.concepts else {}
        return Stream(name, recipe, seed, sets, maps)

    def load(self, path: str | os.PathLike[str]) -> Stream:
        """The stream that a lock file pins. Refuses features other than the pinned ones."""
        from stream_store.streams.recipe import Recipe

        saved = lock.read(Path(path))
        recipe = Recipe.parse(saved["recipe"], f"{path}: recipe")
        sets = [self[each] for each in recipe.features]
        lock.check_features(Path(path), saved, sets)
        maps = lock.concept_maps(Path(path), saved, sets)
        stream = Stream(saved["name"], recipe, saved["seed"], sets, maps)
        lock.check_unedited(Path(path), saved, stream._lock())
        return stream
