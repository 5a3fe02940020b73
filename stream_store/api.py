"""`Store`: the entry point for feature sets and streams."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, check_integer
from stream_store._util.signatures import keyword_options
from stream_store._util.validation import NotNegative, Positive, checked
from stream_store.prepare.settings import DatasetSettings
from stream_store.project.recipes import make_stream
from stream_store.store.cache import DEFAULT_CACHE_BYTES, ShardCache
from stream_store.store.connection import DEFAULT_RETRY_SECONDS, DEFAULT_TIMEOUT, Connection
from stream_store.store.layout import feature_set_names, feature_set_path
from stream_store.store.reader import FeatureSet, open_feature_set
from stream_store.store.remote import Location, Remote, require_local
from stream_store.streams import lock
from stream_store.streams.recipe import Recipe
from stream_store.streams.stream import Stream, stream_identity


class Store:
    """Feature sets in a folder or at a URL, and the streams that can be made from them.

    Iterating gives the names of the sets, and `store[name]` opens one.

    Args:
        root: A folder, or an fsspec URL, which is only read. By default `$STREAM_STORE_ROOT`, or
            else `data`.
        cache: The folder into which a URL's shards are fetched as they are needed. By default
            `~/.cache/stream-store`.
        cache_bytes: The size limit of the cache, in bytes.
        storage_options: For the URL's fsspec driver, such as `{"anon": True}` for a public bucket.
            They are never written to a file or shown in a message.
        timeout: The seconds of silence after which a request counts as failed.
        retry_seconds: For how long a request is retried if it fails, is interrupted or stalls.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retry_seconds: float = DEFAULT_RETRY_SECONDS,
    ) -> None:
        if root is None:
            root = os.environ.get("STREAM_STORE_ROOT") or "data"
        given = os.fspath(root).removeprefix("file://")
        self.root: Location
        if "://" in given:
            folder = _absolute(cache) if cache else ShardCache.default_folder()
            size = check_integer("cache_bytes", cache_bytes)
            if not isinstance(storage_options, Mapping | None):  # The value may be a secret.
                raise StreamStoreError("storage_options must be a dict.")
            timeout = checked(timeout, Positive, "timeout")
            retry_seconds = checked(retry_seconds, NotNegative, "retry_seconds")
            connection = Connection(given, storage_options or {}, timeout, retry_seconds)
            self.root = Remote(connection, ShardCache(folder, size))
        else:
            self.root = _absolute(given)
            if self.root.is_file():
                raise StreamStoreError(f"{self.root} is a file; a store is a folder.")

    def __repr__(self) -> str:
        return f"Store({str(self.root)!r})"

    def __iter__(self) -> Iterator[str]:
        return iter(feature_set_names(self.root))

    def __getitem__(self, name: str) -> FeatureSet:
        return open_feature_set(self.root, name)

    def add(
        self,
        name: str,
        train: Sequence[Any],
        test: Sequence[Any] | None = None,
        *,
        modality: str = "unknown",
        class_names: Sequence[str] | Mapping[int, str] | Mapping[str, int] | None = None,
        holdout: float | None = None,
    ) -> FeatureSet:
        """Stores features that you already have as arrays.

        Args:
            name: The new set's name. It replaces any set of that name.
            train: `(x, y)` or `(x, y, domains)`. `x` is (rows, width) or (rows, channels, height,
                width). Labels are whole numbers, which are kept as they are, or texts.
            test: The test rows, in the same form. Without them,
                a seeded fifth of each class is held out.
            modality: What the features are of, such as "vision" or "text".
            class_names: A name for each label: a list, {label: name} or {name: label}. Labels
                that are those names get those numbers.
            holdout: The fraction to hold out instead of a fifth. With 0 there are no test rows.
        """
        from stream_store.store.arrays import write_arrays  # Importing zarr is slow.

        path = feature_set_path(require_local(self.root), name)
        write_arrays(path, train, test, modality, class_names, holdout)
        return self[name]

    @keyword_options(DatasetSettings.descriptions())
    def build(
        self,
        name: str,
        data: Any = None,
        *,
        dataset: Any = None,
        encoder: Any = None,
        model: str | None = None,
        precision: str | None = None,
        encoder_options: Mapping[str, Any] | None = None,
        mirror: str | os.PathLike[str] | None = None,
        device: str | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> FeatureSet:
        """Encodes a dataset into a feature set, as the `add` and `extract` commands do.

            store.build("birds", "photos/birds", encoder="vit")
            store.build("small", dataset="mnist", encoder="pixels", limit=1000)

        It needs the `pipeline` extra. A `params.yaml` beside the store gives the defaults.

        Args:
            name: The new set's name. It replaces any set of that name once it is complete. Given
                alone, it is read as <dataset>-<encoder>.
            data: Your own file or folder, a Hugging Face dataset, or your own source, as a class
                or as "module:Class".
            dataset: In place of `data`: a dataset that is built in, installed or in params.yaml.
            encoder: A name such as "vit", "hf:ID" or "st:ID", or your own, as a class or as
                "module:Class". By default vit, gpt2, wav2vec2 or raw, to suit the data.
            model: A substitute for the encoder's model: a Hub id or a folder.
            precision: auto, float32, float16 or bfloat16.
            encoder_options: The encoder's other options, such as `resize`, or arguments for your
                own class.
            mirror: A folder that is searched for a built-in dataset's files before any host.
            device: auto, cpu, cuda, cuda:N or mps.
            workers: The number of processes that decode and tokenise, for each device. By default
                there are as many as the device needs. With 0, one thread does that work.
            **options: The fields of `DatasetSettings`.
        """
        from stream_store.project.building import prepare_build

        changes = {"model": model, "precision": precision, **(encoder_options or {})}
        build = prepare_build(
            require_local(self.root), name, data, dataset, encoder, changes, mirror, options
        )
        return build.run(device, workers)

    @keyword_options(Recipe.descriptions())
    def stream(self, features: str | Sequence[str], seed: int = 0, **options: Any) -> Stream:
        """Makes a stream from a recipe, or from feature sets. Keywords override the recipe.

            store.stream("pets", layers=[-2, -1])  # some of the stored layers
            store.stream(["pets-vit", "pets-dino"], concat=True)  # the same rows, side by side

        The incremental protocols (`class_order`, `increments`, `domain_order` and `si_blurry`)
        depart from the defaults below: they keep their tasks in order, and give each row once.

        Args:
            features: A recipe's name, a feature set's name, or a list of feature sets.
            seed: Fixes the tasks' order and transforms, and the order of their rows.
            **options: The fields of `Recipe`.
        """
        return make_stream(self.root, features, seed, options)

    def load(self, path: str | os.PathLike[str]) -> Stream:
        """Opens the stream that a lock file pins. It refuses features other than the pinned ones.

        Args:
            path: A file or URL that `Stream.save` wrote. A URL on the store's own host is read with
                the store's `storage_options`.
        """
        file: Location = Path(str(path).removeprefix("file://"))
        if "://" in str(path).removeprefix("file://"):
            file = Store(path).root
            if isinstance(self.root, Remote):
                file = Remote(self.root.connection.to(str(path)), self.root.cache)
        saved = lock.read(file)
        recipe = Recipe.parse(saved.recipe, f"{file}: recipe")
        sets = [self[each] for each in recipe.features]
        saved.check_features(file, sets)
        stream = Stream(saved.name, recipe, saved.seed, sets, saved.concepts, saved.angles)
        saved.check_unedited(file, stream.describe(), stream_identity(stream))
        return stream


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps symlinks)
