"""Commands that make projects and feature sets."""

from pathlib import Path
from typing import Annotated

import typer

from stream_store.api import Store
from stream_store.commands.common import Json, Root, print_json, print_summaries, summary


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
    encoder: Annotated[str, typer.Option(help="pixels, conv1, vit, gpt2, or one in params.yaml.")],
    mirror: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Look in DIR/<dataset>/ before any host."),
    ] = None,
    unofficial: Annotated[
        bool, typer.Option("--unofficial", help="Accept files that fail the official checksums.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="A seeded, stratified sample of N rows a split.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A substitute for the encoder's model: a Hub id or a folder.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="[default: <dataset>-<encoder>]")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Build one feature set, as the DVC stage does. Options override params.yaml."""
    from stream_store.prepare import extraction
    from stream_store.prepare.settings import mirror_folder
    from stream_store.project.params import Params

    store = Store(root)
    params = Params.beside(store.root).changed("extract", device=device)
    settings = params.encoder(encoder)
    if model:  # a pinned revision belongs to the model it was written for
        settings = settings.parse({"kind": settings.kind, "model": model}, "extract")
    features = extraction.extract(
        store.root,
        name or f"{dataset}-{encoder}",
        dataset,
        params.dataset(dataset).changed("extract", limit=limit, unofficial=unofficial or None),
        settings,
        mirror=mirror_folder(mirror, params.mirror, store.root.parent),
        device=params.device,
    )
    if as_json:
        print_json(summary(features))
    else:
        print_summaries([summary(features)])
