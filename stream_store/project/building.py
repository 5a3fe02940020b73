"""Builds one feature set or concept table outside DVC, with the project's defaults."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown
from stream_store._util.progress import note
from stream_store.prepare import extraction
from stream_store.prepare.concepts import ConceptSettings, build_concepts
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.opening import Request
from stream_store.prepare.settings import DatasetSettings, mirror_folder
from stream_store.prepare.user_data.location import on_disk
from stream_store.project.params import Params
from stream_store.store.concepts import ConceptTable
from stream_store.store.reader import FeatureSet, open_feature_set

_OWN_CODE = r"(?!hf:)[\w./-]+:[A-Za-z_]\w*"


def usual_name(dataset: str, encoder: str) -> str:
    """What the pipeline would call the feature set."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", f"{dataset}-{encoder}").lstrip(".-")[:100]


def build_feature_set(
    root: Path,
    name: str,
    data: Any,
    dataset: Any,
    encoder: Any,
    encoder_options: Mapping[str, Any],
    mirror: str | os.PathLike[str] | None,
    execution_options: Mapping[str, Any],
    options: Mapping[str, Any],
) -> FeatureSet:
    """`Store.build`, which explains the arguments."""
    params = Params.beside(root)
    execution = params.execution(**execution_options)
    options, encoder_options = _as_json(options), _as_json(encoder_options)
    dataset = dataset and _named(dataset, "source")
    path = options.pop("path", None)
    if data is not None and (path is not None or dataset):
        raise StreamStoreError("give the data once: as the second argument, `path` or `dataset`.")
    if isinstance(data, os.PathLike):
        path = os.fspath(data)
    elif data is not None:
        path = _named(data, "source")
    elif path is None and not dataset:
        dataset, implied = params.parts(name) or (name, None)
        encoder = encoder or implied
    if path and not dataset and not Path(path).expanduser().exists():
        if re.fullmatch(_OWN_CODE, path):
            dataset, path = path, None
        elif isinstance(data, str) and data in params.dataset_names:
            note(f"There is no file or folder {data}, so this builds the dataset of that name.")
            dataset, path = data, None
        elif path in params.dataset_names:
            raise StreamStoreError(
                f"there is no file or folder {path}. `extract` builds that dataset."
            )

    settings = params.dataset(dataset) if dataset else DatasetSettings()
    if dataset and path is not None and not settings.path:
        options["source"] = settings.source_of(dataset)
    if (
        path is None
        and settings.path
        and on_disk(str(root.parent / Path(settings.path).expanduser()))
    ):
        path = str(root.parent / Path(settings.path).expanduser())  # params.yaml's are its own
    settings = settings.changed("options", path=path if path != "" else ".", **options)
    try:
        settings.check(dataset or name)
    except ValueError as error:
        raise StreamStoreError(str(error)) from None
    folder = mirror_folder(Path(mirror) if mirror else None, params.mirror, root.parent)
    request = Request(root, dataset or name, settings, folder, (Path.cwd(), root.parent))
    request.find_modules()

    def look_up(kind: str) -> EncoderSettings:
        found = params.encoder(kind)
        if encoder_options.get("model") and getattr(found, "revision", None):
            found = found.model_copy(update={"revision": None})  # it was the other model's
        return found.changed("options", **encoder_options)

    chosen = look_up(_named(encoder, "encoder")) if encoder else None
    if chosen and chosen.is_trained:
        extraction.train_network(name, request, chosen)
    return extraction.extract(name, request, chosen or look_up, execution)


def build_concept_table(root: Path, name: str, device: str | None, **options: Any) -> ConceptTable:
    """Builds a table of params.yaml, or a new one. The options that are not None override."""
    params = Params.beside(root)
    known = params.concepts.get(name)
    if not known and not options["features"]:
        choices = unknown("concept table", name, params.concepts)
        raise StreamStoreError(f"{choices} A new one needs --features.")
    known = known or ConceptSettings.parse({"features": options["features"]}, "concepts")
    settings = known.changed("concepts", **options)
    sets = [open_feature_set(root, each) for each in settings.features]
    return build_concepts(root, name, settings, sets, params.execution(device).device)


def _as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options go in the manifest, and to other processes."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return list(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise StreamStoreError(
            f"an option is a number, text or list, not a {type(value).__name__}."
        )

    return json.loads(json.dumps(dict(options), default=plain))


def _named(given: Any, kind: str) -> str:
    """A class becomes `module:Class`, by which a worker can find it too."""
    if isinstance(given, str):
        return given
    if not getattr(given, "__qualname__", "").isidentifier():
        raise StreamStoreError(
            f"give the {kind} by name, or as a class at the top level of a module; got a "
            f"{type(given).__name__}. Its arguments go in {kind}_options."
        )
    return f"{given.__module__}:{given.__qualname__}"
