"""Builds one feature set or concept table outside DVC, with the project's defaults."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.messages import logger
from stream_store.prepare import extraction
from stream_store.prepare.concepts import ConceptSettings, build_concepts
from stream_store.prepare.encoders.base import DEFAULT_ENCODERS, EncoderSettings
from stream_store.prepare.opening import DatasetRequest, OpenDataset, read_dataset
from stream_store.prepare.settings import DatasetSettings, resolve_mirror
from stream_store.prepare.user_data.location import on_disk
from stream_store.project.params import Params
from stream_store.store.concepts import ConceptTable
from stream_store.store.reader import FeatureSet, open_feature_set

_MODULE_AND_CLASS = r"(?!hf:)[\w./-]+:[A-Za-z_]\w*"


def default_feature_set_name(dataset: str, encoder: str) -> str:
    """Returns the name that the pipeline would give to the feature set."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", f"{dataset}-{encoder}").lstrip(".-")[:100]


@dataclass(frozen=True)
class Build:
    """A feature set that is ready to be built.

    Attributes:
        name: The name of the feature set.
        request: The dataset, with the encoder if the user chose one.
        params: The project's params.yaml.
        find_encoder: Returns an encoder's settings, with the user's options, given its name.
    """

    name: str
    request: DatasetRequest
    params: Params
    find_encoder: Callable[[str], EncoderSettings]

    def run(self, device: str | None, workers: int | None) -> FeatureSet:
        """Encodes the dataset, and returns the stored set."""
        execution, encoder = (
            self.params.execution(device=device, workers=workers),
            self.request.encoder,
        )
        if encoder and encoder.is_trained:
            extraction.train_network(self.name, self.request, encoder)
        return extraction.extract(self.name, self.request, encoder or self.find_encoder, execution)

    def dry_run(self) -> OpenDataset:
        """Reads the labels, but loads no model, decodes no file and stores nothing."""
        opened = read_dataset(self.request, scanner=None)
        encoder = self.request.encoder or self.find_encoder(DEFAULT_ENCODERS[opened.content])
        encoder.check_content(opened.content, self.name)
        return opened


def prepare_build(
    root: Path,
    name: str,
    data: Any,
    dataset: Any,
    encoder: Any,
    encoder_options: Mapping[str, Any],
    mirror: str | os.PathLike[str] | None,
    options: Mapping[str, Any],
) -> Build:
    """Combines the arguments, which `Store.build` documents, with the project's params.yaml."""
    params = Params.beside(root)
    options, encoder_options = _as_json(options), _as_json(encoder_options)
    if dataset:
        dataset = importable_name(dataset, "source")
    path = options.pop("path", None)
    if data is not None and (path is not None or dataset):
        raise StreamStoreError("give the data once: as the second argument, `path` or `dataset`.")
    if isinstance(data, os.PathLike):
        path = os.fspath(data)
    elif data is not None:
        path = importable_name(data, "source")
    elif path is None and not dataset:
        dataset, implied_encoder = params.dataset_and_encoder(name) or (name, None)
        encoder = encoder or implied_encoder
    if path and not dataset and _is_source_name(path, params, may_be_dataset=isinstance(data, str)):
        dataset, path = path, None
    settings = _dataset_settings(root, params, dataset, path, options)
    try:
        settings.check(dataset or name)
    except ValueError as error:
        raise StreamStoreError(str(error)) from None
    folder = resolve_mirror(Path(mirror) if mirror else None, params.mirror, root.parent)
    request = DatasetRequest(root, dataset or name, settings, folder, (Path.cwd(), root.parent))
    request.add_module_folders()

    def resolve_encoder(encoder_name: str) -> EncoderSettings:
        resolved = params.encoder(encoder_name)
        if encoder_options.get("model") and getattr(resolved, "revision", None):
            # The revision belongs to the model that is being replaced.
            resolved = resolved.model_copy(update={"revision": None})
        return resolved.changed("options", **encoder_options)

    chosen = resolve_encoder(importable_name(encoder, "encoder")) if encoder else None
    return Build(name, replace(request, encoder=chosen), params, resolve_encoder)


def build_concept_table(root: Path, name: str, device: str | None, **options: Any) -> ConceptTable:
    """Builds a concept table. Options that are not None override its entry in params.yaml."""
    params = Params.beside(root)
    base = params.concepts.get(name)
    if not base and not options["features"]:
        choices = unknown_choice("concept table", name, params.concepts)
        raise StreamStoreError(f"{choices} A new one needs --features.")
    base = base or ConceptSettings.parse({"features": options["features"]}, "concepts")
    settings = base.changed("concepts", **options)
    feature_sets = [open_feature_set(root, features) for features in settings.features]
    return build_concepts(root, name, settings, feature_sets, params.execution(device).device)


def _is_source_name(path: str, params: Params, may_be_dataset: bool) -> bool:
    """Returns whether what was given as a path is instead `module:Class` or a dataset's name."""
    if Path(path).expanduser().exists():
        return False
    if re.fullmatch(_MODULE_AND_CLASS, path):
        return True
    if path not in params.dataset_names:
        return False
    if not may_be_dataset:
        raise StreamStoreError(f"there is no file or folder {path}. `extract` builds that dataset.")
    logger.info(f"There is no file or folder {path}, so this builds the dataset of that name.")
    return True


def _dataset_settings(
    root: Path, params: Params, dataset: str | None, path: str | None, options: dict[str, Any]
) -> DatasetSettings:
    """Returns a dataset's settings from params.yaml, overridden by `path` and `options`."""
    settings = params.dataset(dataset) if dataset else DatasetSettings()
    if dataset and path is not None and not settings.path:
        options = options | {"source": settings.source_name(dataset)}
    if path is None and settings.path:
        # A path in params.yaml is relative to that file, which lies beside the store.
        beside_params = str(root.parent / Path(settings.path).expanduser())
        if on_disk(beside_params):
            path = beside_params
    return settings.changed("options", path="." if path == "" else path, **options)


def _as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Converts options to JSON values, because they go in the manifest and to other processes."""

    def to_json(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return list(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise StreamStoreError(
            f"an option is a number, text or list, not a {type(value).__name__}."
        )

    return json.loads(json.dumps(dict(options), default=to_json))


def importable_name(name_or_class: Any, role: str) -> str:
    """Returns a name unchanged, and a class as `module:Class`, which a worker can import."""
    if isinstance(name_or_class, str):
        return name_or_class
    if not getattr(name_or_class, "__qualname__", "").isidentifier():
        raise StreamStoreError(
            f"give the {role} by name, or as a class at the top level of a module; got a "
            f"{type(name_or_class).__name__}. Its arguments go in {role}_options."
        )
    return f"{name_or_class.__module__}:{name_or_class.__qualname__}"
