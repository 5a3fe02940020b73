"""Commands that make projects and feature sets."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_store._util.errors import StreamStoreError, unknown
from stream_store.api import Store
from stream_store.commands.common import (
    Json,
    Root,
    print_json,
    print_summaries,
    print_table,
    summary,
)

if TYPE_CHECKING:
    from stream_store.prepare.opening import Request
    from stream_store.prepare.settings import EncoderSettings
    from stream_store.project.params import Params

_ENCODERS = (
    "pixels, conv1, vit, gpt2, resnet18, convnet, raw, timm:ID, hf:ID, or one in params.yaml."
)
Limit = Annotated[
    int | None, typer.Option(metavar="N", help="A seeded, stratified sample of N rows a split.")
]
Model = Annotated[
    str | None, typer.Option(help="A substitute for the encoder's model: a Hub id or a folder.")
]
Precision = Annotated[
    str | None,
    typer.Option(help="auto (float16 for vit and gpt2 on CUDA), float32, float16, bfloat16."),
]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="It may exist.")] = Path(),
    root: Annotated[str, typer.Option(metavar="NAME", help="The store's folder in DIR.")] = "data",
) -> None:
    """Start a DVC project outside the checkout."""
    from stream_store.project.template import create_project

    create_project(directory, root)
    typer.echo(
        f"{directory.resolve()} is ready. Choose `streams` in params.yaml, then run `dvc repro` "
        "there with this environment activated."
    )


def extract(
    dataset: Annotated[str, typer.Argument(help="Such as mnist or imdb.")],
    encoder: Annotated[str, typer.Option(help=_ENCODERS)],
    mirror: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Look in DIR/<dataset>/ before any host.")
    ] = None,
    unofficial: Annotated[
        bool, typer.Option("--unofficial", help="Accept files that fail the official checksums.")
    ] = False,
    limit: Limit = None,
    category: Annotated[
        list[str] | None, typer.Option(help="An Amazon category; may be repeated.")
    ] = None,
    model: Model = None,
    precision: Precision = None,
    name: Annotated[str | None, typer.Option(help="[default: <dataset>-<encoder>]")] = None,
    device: Device = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Build one feature set, as the DVC stage does. Options override params.yaml."""
    from stream_store.prepare.opening import Request
    from stream_store.prepare.settings import mirror_folder

    store, params = _project(root, device)
    settings = params.dataset(dataset)
    path = settings.path and _from_project(settings.path, store)
    settings = settings.changed(
        "extract",
        limit=limit,
        unofficial=unofficial or None,
        categories=category or None,
        path=path,
    )
    mirror = mirror_folder(mirror, params.mirror, store._folder.parent)
    name = name or f"{dataset}-{re.sub(r'[^A-Za-z0-9_.]+', '-', encoder)}"[:100]
    _build(
        name,
        Request(store._folder, dataset, settings, mirror),
        params,
        encoder,
        model,
        precision,
        as_json,
    )


def add(
    name: Annotated[str, typer.Argument(help="The new feature set.")],
    path: Annotated[
        str,
        typer.Argument(
            help="An image folder; a CSV, TSV, JSON Lines, Parquet, .npz or HDF5 file; or a "
            "Hugging Face dataset's id or saved folder."
        ),
    ],
    encoder: Annotated[
        str | None, typer.Option(help=f"{_ENCODERS} [default: vit, gpt2 or raw, to suit the data]")
    ] = None,
    text_column: Annotated[str | None, typer.Option(metavar="C")] = None,
    label_column: Annotated[str | None, typer.Option(metavar="C")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of a text file. [default: utf-8]")] = None,
    subset: Annotated[str | None, typer.Option(help="Of a Hugging Face dataset.")] = None,
    modality: Annotated[str | None, typer.Option(help="Of ready features: vision, text...")] = None,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="List unreadable rows and go on.")
    ] = False,
    limit: Limit = None,
    model: Model = None,
    precision: Precision = None,
    device: Device = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Build a feature set from your own files, replacing any set of that name."""
    from stream_store.prepare.opening import Request
    from stream_store.prepare.settings import DatasetSettings

    store, params = _project(root, device)
    settings = DatasetSettings().changed(
        "add",
        path=path or ".",
        text_column=text_column,
        label_column=label_column,
        encoding=encoding,
        subset=subset,
        modality=modality,
        skip_unreadable=skip_unreadable,
        limit=limit,
    )
    _build(name, Request(store._folder, name, settings), params, encoder, model, precision, as_json)


def concepts(
    name: Annotated[str, typer.Argument(help="The table: one in params.yaml, or a new one.")],
    features: Annotated[str | None, typer.Option(help="Feature sets, joined by commas.")] = None,
    method: Annotated[str | None, typer.Option(help="kmeans (default), random or paper.")] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="[default: 10]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    model: Annotated[str | None, typer.Option(help="A substitute for CLIP.")] = None,
    device: Device = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Group classes into concepts, as the DVC stage does. Options override params.yaml."""
    from stream_store.prepare.concepts import ConceptSettings, build_concepts

    store, params = _project(root, device)
    if name not in params.concepts and not features:
        choices = unknown("concept table", name, params.concepts)
        raise StreamStoreError(f"{choices} A new one needs --features.")
    known = params.concepts.get(name) or ConceptSettings.parse({"features": features}, "concepts")
    settings = known.changed(
        "concepts", features=features, method=method, k=k, seed=seed, model=model
    )
    sets = [store[each] for each in settings.features]
    table = build_concepts(store._folder, name, settings, sets, params.device)
    rows = sorted((*concept, key) for key, concept in table.concepts.items())
    if as_json:
        print_json({"hash": table.hash, "concepts": {key: number for number, _, key in rows}})
    else:
        print_table(("concept", "concept name", "class"), rows)


def _project(root: str | None, device: str | None) -> tuple[Store, "Params"]:
    from stream_store.project.params import Params

    store = Store(root)
    return store, Params.beside(store._folder).changed("options", device=device)


def _from_project(path: str, store: Store) -> str:
    """Paths in params.yaml are relative to it, wherever the command runs."""
    found = store._folder.parent / Path(path).expanduser()
    return str(found) if found.exists() else path


def _build(
    name: str,
    request: "Request",
    params: "Params",
    encoder: str | None,
    model: str | None,
    precision: str | None,
    as_json: bool,
) -> None:
    from stream_store.prepare import extraction
    from stream_store.prepare.networks import train_network

    try:
        request.settings.check(request.name)
    except ValueError as error:
        raise StreamStoreError(str(error)) from None

    def look_up(encoder: str) -> "EncoderSettings":
        settings = params.encoder(encoder)
        if model:  # a pinned revision belongs to the model it was written for
            settings = settings.model_copy(update={"revision": None})
        return settings.changed("options", model=model, precision=precision)

    settings = look_up(encoder) if encoder else None
    if settings and settings.kind == "convnet":
        train_network(name, request, settings)
    built = summary(extraction.extract(name, request, settings or look_up, params))
    if as_json:
        print_json(built)
    else:
        print_summaries([built])
