"""`share`, which writes the features, streams and results behind a table as a static folder."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from stream_store._util.errors import StreamStoreError, require_baselines, unknown_choice
from stream_store._util.files import check_free_space, check_writable, write_json, write_text
from stream_store._util.messages import Notice, warn
from stream_store.analysis.comparison import COMPARISON_FILE, Comparison
from stream_store.analysis.sharing import copying, index
from stream_store.analysis.sharing.card import card
from stream_store.analysis.sharing.privacy import public_comparison
from stream_store.analysis.sharing.published import (
    checked_comparison,
    read_comparison,
    why_not_repeatable,
)
from stream_store.analysis.sharing.terms import UNKNOWN, Redistribution, Terms, known_terms
from stream_store.api import Store
from stream_store.evaluation.recordings import dummy_streams
from stream_store.store.concepts import label_maps
from stream_store.store.reader import FeatureSet
from stream_store.streams.recipe import Recipe
from stream_store.streams.stream import Stream, stream_identity

_ENCODERS_THAT_KEEP_THE_DATA = ("raw", "pixels")


def share(
    store: Store,
    paper: str | os.PathLike[str] | Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    terms: Mapping[str, str] | None = None,
) -> Path:
    """Writes everything behind a table as a static folder, which `reproduce` can run again.

    The folder has the features, recipes, lock files and results, and a card with their sources,
    terms and citations. A warning names each dataset whose terms forbid redistribution or do not
    cover it. Nothing is uploaded.

    Args:
        store: The store with the features that the comparison used.
        paper: What `compare` returned, or the folder in which it was saved.
        folder: Where to write. It must be new or empty.
        terms: The terms of your own data by feature set, such as {"birds": "CC BY 4.0"}.

    Returns:
        The folder's path.
    """
    require_baselines("matplotlib", "scipy")
    target = Path(folder).expanduser().resolve()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise StreamStoreError(f"{folder} exists and is not empty. Choose a new folder.")
    check_writable(target.parent, "Choose another folder.")
    comparison = public_comparison(_read_paper(paper))
    streams = _scored_streams(store, comparison)
    dummies = _dummy_streams(store, comparison, streams)
    used = [*(seeds[0] for seeds in streams.values()), *dummies]
    sets = {features.name: features for stream in used for features in stream.feature_sets}
    terms_by_set = _terms_of(sets, terms or {})
    check_free_space(target.parent, sum(map(copying.stored_bytes, sets.values())), "sharing")
    notices = list(_notices(sets, terms_by_set, comparison))

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".share-", dir=target.parent) as scratch:
        root = Path(scratch, "folder")
        for features in sets.values():
            copying.copy_feature_set(features, root)
        for name in {stream.recipe.concepts for stream in used if stream.recipe.concepts}:
            copying.copy_concept_table(store.root, name, root)
        listed = _write_streams(root, streams, dummies)
        comparison.save(root / index.PAPER_FOLDER, **comparison["table"])
        shared, notes = Store(root), [notice.summary for notice in notices]
        shared_dummies = [shared.load(root / path) for path in listed.dummy]
        text = card(shared, comparison, listed, shared_dummies, terms_by_set, notes)
        write_text(root / "README.md", text)
        write_json(root / index.FILE, listed.model_dump())
        target.mkdir(exist_ok=True)
        # The index comes last, so a folder that has one is complete.
        for path in sorted(root.iterdir(), key=lambda each: each.name == index.FILE):
            path.rename(target / path.name)
    for notice in notices:
        warn(*notice)
    return target


def _read_paper(paper: str | os.PathLike[str] | Mapping[str, Any]) -> Comparison:
    if isinstance(paper, Mapping):
        return checked_comparison(json.loads(json.dumps(paper)), "the comparison")
    path = Path(paper).expanduser()
    return read_comparison(path if path.is_file() else path / COMPARISON_FILE)


def _scored_streams(store: Store, comparison: Comparison) -> dict[str, list[Stream]]:
    """Makes each seed's stream again, and checks that it is the one that was scored."""
    streams: dict[str, list[Stream]] = {}
    for entry in comparison["entries"]:
        title, results = entry["stream"], comparison["results"][entry["result"]]
        if title not in streams:
            first, *others = entry["seeds"]
            stream = _make_stream(store, results["stream"], results["recipe"], first)
            streams[title] = [stream, *map(stream.with_seed, others)]
        for stream, run in zip(streams[title], results["runs"], strict=False):
            if not stream_identity(stream).matches(run["fingerprint"], results.get("names")):
                raise StreamStoreError(
                    f"the features or concepts of {title} in {store.root} are not those that the "
                    "comparison used. Give the store that it used, or run `compare` again."
                )
    return streams


def _dummy_streams(
    store: Store, comparison: Comparison, streams: dict[str, list[Stream]]
) -> list[Stream]:
    """Returns the dummy streams that the user gave, and checks that the runs used them."""
    given = [_make_stream(store, **each) for each in comparison.get("dummy", ())]
    for entry in comparison["entries"]:
        if used := comparison["results"][entry["result"]]["dummy"]:
            dummies = given or dummy_streams(streams[entry["stream"]][0])
            if [each.fingerprint for each in dummies] != used["fingerprints"]:
                raise StreamStoreError(
                    f"the dummy stream {used['stream']} of {entry['method']} cannot be made from "
                    f"{store.root}. Run `compare` again."
                )
    return given


def _make_stream(store: Store, name: str, recipe: dict[str, Any], seed: int) -> Stream:
    parsed = Recipe.parse(recipe, f"stream {name!r}")
    sets = [store[each] for each in parsed.features]
    concepts = label_maps(store.root, parsed.concepts, sets) if parsed.concepts else {}
    return Stream(name, parsed, seed, sets, concepts)


def _write_streams(
    root: Path, streams: dict[str, list[Stream]], dummies: list[Stream]
) -> index.ShareIndex:
    """Writes the lock files and the recipes, and returns the index that lists the lock files."""
    recipes: dict[str, Any] = {}
    locks = {}
    for title, seeds in streams.items():
        name = stem = re.sub(r"[^\w.-]+", "-", seeds[0].name, flags=re.ASCII).strip(".-")[:90]
        number = 1
        while not name or name.lower() in map(str.lower, recipes):
            number += 1
            name = f"{stem or 'stream'}-{number}"
        recipes[name] = seeds[0].recipe.as_json()
        locks[title] = [_save_lock(root, f"streams/{name}", stream) for stream in seeds]
    YAML(typ="safe").dump({"recipes": recipes}, root / "recipes.yaml")
    return index.ShareIndex(
        format=index.FORMAT,
        versions={name: metadata.version(name) for name in ("stream-store", "numpy")},
        streams=locks,
        dummy=[_save_lock(root, f"dummies/{n}", stream) for n, stream in enumerate(dummies)],
    )


def _save_lock(root: Path, folder: str, stream: Stream) -> str:
    path = f"{folder}/seed-{stream.seed}.json"
    stream.save(root / path)
    return path


def _terms_of(sets: dict[str, FeatureSet], stated: Mapping[str, str]) -> dict[str, Terms]:
    terms = {name: known_terms(features.provenance["source"]) for name, features in sets.items()}
    for name, text in stated.items():
        if name not in terms:
            raise StreamStoreError(f"terms: {unknown_choice('feature set', name, terms)}")
        if terms[name] is not UNKNOWN:
            raise StreamStoreError(
                f"terms: {name} is a built-in dataset, which keeps its own terms."
            )
        if not text.strip():
            raise StreamStoreError(f"terms: the text for {name} is empty.")
        terms[name] = Terms(text, Redistribution.STATED)
    return terms


def _notices(
    sets: dict[str, FeatureSet], terms: dict[str, Terms], comparison: Comparison
) -> Iterator[Notice]:
    """Yields what the author should know before publishing. The card repeats the summaries."""
    for name, features in sets.items():
        dataset = features.provenance["source"].get("dataset", name)
        if (each := terms[name]).needs_permission:
            title = dataset if dataset == name else f"{dataset}, the dataset of {name},"
            advice = "Get permission before you publish this folder."
            yield Notice(
                "redistribution-not-covered",
                f"{title} {each.redistribution.value}"
                + ("." if each is UNKNOWN else f" ({each.text})."),
                f"If the data is yours, state its terms with --terms '{name}=TEXT'."
                if each is UNKNOWN
                else advice,
            )
        if features.provenance.get("encoder", {}).get("kind") in _ENCODERS_THAT_KEEP_THE_DATA:
            yield Notice(
                "features-are-the-data",
                f"No model encoded {name}, so its features are the data's own values.",
                "Publish this folder only if you may publish the data itself.",
            )
    reasons = {
        entry["method"]: why_not_repeatable(entry, comparison["results"][entry["result"]])
        for entry in comparison["entries"]
    }
    for method, reason in reasons.items():
        if reason:
            yield Notice(
                "not-run-again",
                f"{method} cannot be run from this folder alone, because {reason}.",
                "A reader who has it can give it with --learner, under the same title.",
            )
