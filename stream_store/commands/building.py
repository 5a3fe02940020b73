"""Commands that make projects and feature sets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stream_store
from stream_store.commands.flags import Json, Root, parse_typed_pairs
from stream_store.commands.printing import print_json, print_summaries, print_table

if TYPE_CHECKING:
    from stream_store import FeatureSet

_ENCODERS = (
    "pixels, conv1, vit, vit-in21k, resnet18, convnet, gpt2, minilm, wav2vec2, raw, timm:ID, "
    "hf:ID, st:ID, an installed one, one in params.yaml, or module:Class."
)
EncoderOptions = Annotated[
    list[str] | None,
    typer.Option("--encoder-option", "-E", metavar="KEY=VALUE", help="Such as epochs=5."),
]
SourceOptions = Annotated[
    list[str] | None,
    typer.Option("--source-option", "-S", metavar="KEY=VALUE", help="For a source of your own."),
]
SkipUnreadable = Annotated[
    bool, typer.Option("--skip-unreadable", help="List unreadable rows and continue.")
]
Column = Annotated[
    str | None, typer.Option(metavar="C", help="A column's name, or its position from 1.")
]
Limit = Annotated[
    int | None, typer.Option(metavar="N", help="A seeded, stratified sample of N rows a split.")
]
Model = Annotated[
    str | None, typer.Option(help="A substitute for the encoder's model: a Hub id or a folder.")
]
Precision = Annotated[
    str | None,
    typer.Option(
        help="auto (on CUDA, float16 if it agrees with float32), float32, float16, bfloat16."
    ),
]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Processes that decode and tokenise. [default: what the device needs]"
    ),
]


def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder. It may already exist.")
    ] = Path(),
    root: Annotated[str, typer.Option(metavar="NAME", help="The store's folder in DIR.")] = "data",
) -> None:
    """Start a DVC project outside the checkout."""
    from stream_store.project.template import create_project

    create_project(directory, root)
    typer.echo(
        f"{directory.resolve()} is ready. Choose `streams` in params.yaml, then run `dvc repro` "
        "there with this environment activated."
    )


def build(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENTS]", help="For `dvc repro`.")
    ] = None,
) -> None:
    """Plan the project in this folder from its params.yaml, then run `dvc repro`."""
    from stream_store.project.plan import plan_and_run

    plan_and_run(arguments or [])


def extract(
    dataset: Annotated[str, typer.Argument(help="Such as mnist or imdb, or module:Class.")],
    encoder: Annotated[str, typer.Option(help=_ENCODERS)],
    mirror: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Look in DIR/<dataset>/ before any host.")
    ] = None,
    unofficial: Annotated[
        bool, typer.Option("--unofficial", help="Accept files that fail the official checksums.")
    ] = False,
    skip_unreadable: SkipUnreadable = False,
    limit: Limit = None,
    category: Annotated[
        list[str] | None, typer.Option(help="An Amazon category; may be repeated.")
    ] = None,
    model: Model = None,
    precision: Precision = None,
    encoder_options: EncoderOptions = None,
    source_options: SourceOptions = None,
    name: Annotated[str | None, typer.Option(help="[default: <dataset>-<encoder>]")] = None,
    device: Device = None,
    workers: Workers = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Build one feature set, as the DVC stage does. Options override params.yaml."""
    from stream_store.project.building import default_feature_set_name

    built = stream_store.Store(root).build(
        name or default_feature_set_name(dataset, encoder),
        dataset=dataset,
        encoder=encoder,
        model=model,
        precision=precision,
        encoder_options=parse_typed_pairs("--encoder-option", encoder_options),
        source_options=parse_typed_pairs("--source-option", source_options) or None,
        mirror=mirror,
        device=device,
        workers=workers,
        limit=limit,
        unofficial=unofficial or None,
        skip_unreadable=skip_unreadable or None,
        categories=category or None,
    )
    _print_built(built, as_json)


def add(
    name: Annotated[str, typer.Argument(help="The new feature set.")],
    path: Annotated[
        str,
        typer.Argument(
            help="A folder or archive; a CSV, TSV, JSON, .xlsx, Parquet, .npz or HDF5 file; or a "
            "Hugging Face dataset's id or saved folder. Or a source of your own, as module:Class."
        ),
    ],
    encoder: Annotated[
        str | None, typer.Option(help=f"{_ENCODERS} [default: one that suits the data]")
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="domain/class",
            help="What each level of folders means: split, domain, class, or * to skip it.",
        ),
    ] = None,
    label_file: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A table or list that labels the images, or none."),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Files or folders to leave out.")
    ] = None,
    text_column: Column = None,
    label_column: Column = None,
    domain_column: Column = None,
    split_column: Column = None,
    time_column: Column = None,
    date_order: Annotated[
        str | None, typer.Option(metavar="dmy", help="How to read 01/02/03: dmy, mdy or ymd.")
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(metavar="0.2", help="The share held out if there is no test split, or 0."),
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether a table's first row holds the column names.")
    ] = None,
    split_names: Annotated[
        str | None, typer.Option(metavar="train=A,test=B", help="What the data calls its splits.")
    ] = None,
    unlabelled: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Leave out the rows with this label.")
    ] = None,
    keep_case: Annotated[
        bool, typer.Option("--keep-case", help="In a table, A and a are two classes.")
    ] = False,
    encoding: Annotated[str | None, typer.Option(help="Of a text file. [default: utf-8]")] = None,
    subset: Annotated[
        str | None, typer.Option(help="A Hugging Face dataset's configuration, or a sheet.")
    ] = None,
    modality: Annotated[str | None, typer.Option(help="Of ready features: vision, text...")] = None,
    skip_unreadable: SkipUnreadable = False,
    limit: Limit = None,
    model: Model = None,
    precision: Precision = None,
    encoder_options: EncoderOptions = None,
    source_options: SourceOptions = None,
    device: Device = None,
    workers: Workers = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Build a feature set from your own files, replacing any set of that name."""
    built = stream_store.Store(root).build(
        name,
        path=path,
        encoder=encoder,
        model=model,
        precision=precision,
        encoder_options=parse_typed_pairs("--encoder-option", encoder_options),
        source_options=parse_typed_pairs("--source-option", source_options) or None,
        device=device,
        workers=workers,
        text_column=text_column,
        label_column=label_column,
        domain_column=domain_column,
        split_column=split_column,
        time_column=time_column,
        date_order=date_order,
        holdout=holdout,
        layout=layout,
        label_files=label_file or None,
        exclude=exclude or None,
        header=header,
        split_names=split_names,
        unlabelled=unlabelled,
        keep_case=keep_case or None,
        encoding=encoding,
        subset=subset,
        modality=modality,
        skip_unreadable=skip_unreadable or None,
        limit=limit,
    )
    _print_built(built, as_json)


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
    from stream_store.project.building import build_concept_table
    from stream_store.store.remote import require_local

    folder = require_local(stream_store.Store(root).root)
    table = build_concept_table(
        folder, name, device, features=features, method=method, k=k, seed=seed, model=model
    )
    rows = sorted((*concept, key) for key, concept in table.concepts.items())
    if as_json:
        print_json({"hash": table.hash, "concepts": {key: number for number, _, key in rows}})
    else:
        print_table(("concept", "concept name", "class"), rows)


def _print_built(features: "FeatureSet", as_json: bool) -> None:
    from stream_store.analysis.inventory import summary

    if as_json:
        print_json(summary(features))
    else:
        print_summaries([summary(features)])
