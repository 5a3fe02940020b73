"""Turns the plan's settings for a feature set into its dataset, its encoder and their hashes."""

import json
import os
from pathlib import Path
from typing import Any

from stream_store.prepare.download import sha256_of
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.opening import DatasetRequest
from stream_store.prepare.settings import DatasetSettings, resolve_mirror
from stream_store.prepare.sources import SOURCES
from stream_store.project.params import Params
from stream_store.project.plan import PLAN, receipt_path

PARAMS = Path("params.yaml")


def project_folder() -> Path:
    """Returns the original project's folder.

    `dvc exp run --temp` runs in a copy of the project, which lacks its downloads and its mirror.
    """
    here = Path.cwd()
    repository = next((path for path in (here, *here.parents) if (path / ".dvc").is_dir()), here)
    original = Path(os.environ.get("DVC_ROOT", ".")) / here.relative_to(repository)
    if original.resolve() == here or not (original / PARAMS).is_file():
        return Path()
    return original


def dataset_request(root: Path, name: str, options: dict[str, Any]) -> DatasetRequest:
    """Returns the dataset `name` with these `options`, and the places where its files may be."""
    dataset = DatasetSettings.parse(options, str(PLAN))
    mirror = resolve_mirror(None, Params.read(PARAMS).mirror, project_folder())
    return DatasetRequest(root, name, dataset, mirror, download_root=project_folder() / root)


def stage_inputs(root: Path, stage: dict[str, Any]) -> tuple[DatasetRequest, EncoderSettings]:
    """Returns a stage's dataset, as its receipt records it, and the settings of its encoder."""
    receipt = json.loads(receipt_path(root, stage["name"]).read_bytes())
    accepted = {"unofficial": receipt.get("unofficial"), "use": receipt.get("copy")}
    request = dataset_request(root, stage["name"], stage["dataset"] | accepted)
    return request, encoder_settings(stage["encoder"], str(PARAMS))


def code_hashes(root: Path, stage: dict[str, Any]) -> dict[str, str | None]:
    """Returns the output of a `hash-code` stage: hashes of the receipt and of the user's code."""
    request, encoder = stage_inputs(root, stage)
    source = request.settings.source_name(request.name)
    return {
        "files": sha256_of(receipt_path(root, request.name)),
        "source": SOURCES.code_hash(source) if source and not request.built_in_source else None,
        "encoder": encoder.code(),
    }
