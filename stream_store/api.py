"""`Store`: the way in to feature sets and streams."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from stream_store._util.errors import StreamStoreError, unknown, whole_number
from stream_store.store.concepts import label_maps
from stream_store.store.layout import METADATA, feature_set_names, feature_set_path
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import DEFAULT_CACHE_BYTES, Place, Remote, ShardCache
from stream_store.streams import lock
from stream_store.streams.stream import Stream

# zarr and pydantic are imported by the methods that use them, which keeps `--help` quick.


class Store:
    """Feature sets in a folder or at an fsspec URL. The default is `$STREAM_STORE_ROOT`, or `data`.

    A URL's shards are fetched as they are needed, into a `cache` folder of at most `cache_bytes`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        given = os.environ.get("STREAM_STORE_ROOT") or "data" if root is None else os.fspath(root)
        given = given.removeprefix("file://")
        self.root: Place
        if "://" in given:
            folder = _absolute(cache) if cache else ShardCache.default_folder()
            self.root = Remote(given, ShardCache(folder, whole_number("cache_bytes", cache_bytes)))
        else:
            self.root = _absolute(given)
            if self.root.is_file():
                raise StreamStoreError(f"{self.root} is a file; a store is a folder.")

    def __repr__(self) -> str:
        return f"Store({str(self.root)!r})"

    def __iter__(self) -> Iterator[str]:
        """The names of the feature sets, sorted."""
        return iter(feature_set_names(self.root))

    def __getitem__(self, name: str) -> FeatureSet:
        path = feature_set_path(self.root, name)
        if not (path.is_dir() if isinstance(path, Path) else (path / METADATA).is_file()):
            stored = [each for each in self if each != name]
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

        write_arrays(feature_set_path(self._folder, name), train, test, modality, class_names)
        return self[name]

    def stream(
        self,
        features: str | Sequence[str],
        seed: int = 0,
        *,
        permutations: int | None = None,
        rotations: int | None = None,
        tasks: int | None = None,
        endless: bool | None = None,
        concepts: str | None = None,
        group_by: Literal["class", "domain"] | None = None,
        experiences: int | None = None,
        shuffle: bool | None = None,
        relabel: bool | None = None,
        epochs: int | None = None,
        switch_probability: float | None = None,
        online: bool | None = None,
        blur: float | None = None,
        repeats: int | None = None,
        imbalance: float | None = None,
        validation: float | None = None,
        transfer: float | Sequence[float] | None = None,
        transfer_range: Sequence[float] | None = None,
        angles: float | Sequence[float] | None = None,
        drift: float | None = None,
    ) -> Stream:
        """A stream from a recipe's name or from feature sets. Keywords override the recipe."""
        given = locals().items()
        overrides = {key: value for key, value in given if key not in ("self", "features", "seed")}
        return self._stream(features, seed, overrides)

    def load(self, path: str | os.PathLike[str]) -> Stream:
        """The stream that a lock file pins. Refuses features other than the pinned ones."""
        from stream_store.streams.recipe import Recipe

        file = Store(path).root if "://" in str(path).removeprefix("file://") else Path(path)
        saved = lock.read(file)
        recipe = Recipe.parse(saved["recipe"], f"{file}: recipe")
        sets = [self[each] for each in recipe.features]
        lock.check_features(file, saved, sets)
        maps = lock.concept_maps(file, saved, sets)
        angles = lock.angles(file, saved) if recipe.turns else None
        stream = Stream(saved["name"], recipe, saved["seed"], sets, maps, angles)
        lock.check_unedited(file, saved, stream._lock())
        return stream

    @property
    def _folder(self) -> Path:
        if isinstance(self.root, Remote):
            raise StreamStoreError(
                f"{self.root} is a URL, which is only read. Build in a folder, then copy it there."
            )
        return self.root

    def _stream(
        self, features: str | Sequence[str], seed: int, overrides: dict[str, Any]
    ) -> Stream:
        from stream_store.streams.recipe import Recipe

        if isinstance(features, str):
            from stream_store.project.recipes import find_recipe

            name, recipe = features, find_recipe(self.root, features)
        elif isinstance(features, Sequence):
            recipe = Recipe.parse({"features": list(features)}, "stream")
            name = ",".join(recipe.features)
        else:
            raise StreamStoreError(f"a stream takes a name or a list of names; got {features!r}.")
        return self._rebuilt(name, recipe.overridden(f"stream {name!r}", overrides), seed)

    def _rebuilt(self, name: str, given: object, seed: int) -> Stream:
        from stream_store.streams.recipe import Recipe

        recipe = Recipe.parse(given, f"stream {name!r}")
        sets = [self[each] for each in recipe.features]
        maps = label_maps(self.root, recipe.concepts, sets) if recipe.concepts else {}
        return Stream(name, recipe, seed, sets, maps)


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps symlinks)
