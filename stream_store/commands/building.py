"""Commands that make projects and feature sets."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stream_store
from stream_store._util.messages import logger
from stream_store._util.text import format_names, printable
from stream_store.commands.data_flags import DataFlags, as_flags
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
    typer.Option(
        "--encoder-option",
        "-E",
        metavar="KEY=VALUE",
        help="An option of the encoder, such as layers=all.",
    ),
]
SourceOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--source-option", "-S", metavar="KEY=VALUE", help="An option of your own data source."
    ),
]
SkipUnreadable = Annotated[
    bool, typer.Option("--skip-unreadable", help="Leave out unreadable rows, and list them.")
]
Limit = Annotated[
    int | None,
    typer.Option(metavar="N", help="Use a seeded, stratified sample of N rows of each split."),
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
Device = Annotated[
    str | None, typer.Option(help="The encoder's device: auto, cpu, cuda, cuda:N or mps.")
]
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
        list[str] | None,
        typer.Argument(metavar="[-- ARGUMENTS]", help="Arguments that are passed to `dvc repro`."),
    ] = None,
) -> None:
    """Plan the project in this folder from its params.yaml, then run `dvc repro`."""
    from stream_store.project.plan import plan_and_run

    plan_and_run(arguments or [])


def extract(
    dataset: Annotated[
        str, typer.Argument(help="A built-in dataset such as mnist, or module:Class.")
    ],
    encoder: Annotated[str, typer.Option(help=_ENCODERS)],
    mirror: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Look for the files in DIR/<dataset>/ before downloading."
        ),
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
    name: Annotated[
        str | None, typer.Option(help="The new feature set's name. [default: <dataset>-<encoder>]")
    ] = None,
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
            help="A folder or archive; a CSV, TSV, JSON, .xlsx, Parquet, ARFF, .npz or HDF5 file; "
            "a Hugging Face dataset's id or saved folder; or your own source, as module:Class."
        ),
    ],
    *,
    encoder: Annotated[
        str | None, typer.Option(help=f"{_ENCODERS} [default: one that suits the data]")
    ] = None,
    data_flags: DataFlags,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print how the files would be read, and build nothing."),
    ] = False,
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
    from stream_store.project.building import prepare_build
    from stream_store.store.remote import require_local

    options = data_flags.options() | {"skip_unreadable": skip_unreadable or None, "limit": limit}
    changes = {"model": model, "precision": precision}
    build = prepare_build(
        require_local(stream_store.Store(root).root),
        name,
        data=None,
        dataset=None,
        encoder=encoder,
        encoder_options=changes | parse_typed_pairs("--encoder-option", encoder_options),
        mirror=None,
        options=options
        | {
            "path": path,
            "source_options": parse_typed_pairs("--source-option", source_options) or None,
        },
    )
    if not dry_run:
        return _print_built(build.run(device, workers), as_json)
    repeated = {"encoder_option": encoder_options, "source_option": source_options}
    _print_plan(
        name, path, build.dry_run(), {"encoder": encoder} | changes | repeated | options, as_json
    )


def concepts(
    name: Annotated[
        str, typer.Argument(help="The name of a concept table in params.yaml, or of a new one.")
    ],
    features: Annotated[str | None, typer.Option(help="Feature sets, joined by commas.")] = None,
    method: Annotated[str | None, typer.Option(help="kmeans (default), random or paper.")] = None,
    k: Annotated[
        int | None, typer.Option("--k", "-k", help="The number of concepts. [default: 10]")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the grouping. [default: 0]")] = None,
    model: Annotated[str | None, typer.Option(help="A text model to use instead of CLIP.")] = None,
    device: Device = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Group classes into concepts, as the DVC stage does. Options override params.yaml."""
    from stream_store.project.building import build_concept_table
    from stream_store.store.concepts import concept_paths
    from stream_store.store.remote import require_local

    folder = require_local(stream_store.Store(root).root)
    table = build_concept_table(
        folder, name, device, features=features, method=method, k=k, seed=seed, model=model
    )
    rows = sorted((*concept, key) for key, concept in table.concepts.items())
    if as_json:
        print_json({"hash": table.hash, "concepts": {key: number for number, _, key in rows}})
        return
    classes: dict[tuple[int, str], list[str]] = {}
    for number, concept_name, key in rows:
        classes.setdefault((number, concept_name), []).append(key)
    lines = [(*concept, len(keys), format_names(keys)) for concept, keys in classes.items()]
    print_table(("concept", "concept name", "classes", "class names"), lines)
    logger.info(f"The concept of every class is in {concept_paths(folder, name)[0]}")


def _print_built(features: "FeatureSet", as_json: bool) -> None:
    from stream_store.analysis.inventory import summary

    if as_json:
        print_json(summary(features))
    else:
        print_summaries([summary(features)])


def _print_plan(name: str, path: str, opened: Any, given: dict[str, Any], as_json: bool) -> None:
    """Prints how an `OpenDataset` was read, and the flags that state that without any guess."""
    from stream_store.prepare.encoders.base import DEFAULT_ENCODERS

    metadata = opened.dataset.metadata
    options = given | metadata.get("inferred_options", {})
    options["encoder"] = given["encoder"] or DEFAULT_ENCODERS[opened.content]
    if options.get("time_format"):  # The format includes the order.
        options["date_order"] = None
    flags = as_flags(options)
    opened.warn_of_doubts(name)
    if as_json:
        print_json({"flags": flags, "class_names": opened.dataset.class_names, "source": metadata})
        return
    typer.echo(opened.summary(name))
    typer.echo("Nothing was built. This command states the plan in full:")
    typer.echo(printable(shlex.join(["stream-store", "add", name, path, *flags])))
