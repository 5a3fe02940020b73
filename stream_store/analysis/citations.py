"""The datasets, models, methods and protocols that a result used, as lines for a bibliography."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from stream_store import detectors, learners
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json
from stream_store._util.registry import Registry
from stream_store._util.validation import checked
from stream_store.api import Store
from stream_store.experiments.results import MethodDescription
from stream_store.learners.tags import get_tags
from stream_store.store.concepts import ConceptTable
from stream_store.store.reader import FeatureSet
from stream_store.streams.stream import Stream

STREAM_PAPER = (
    'Fostiropoulos, Zhu and Itti, "Stream: A Generalized Continual Learning Benchmark and Baseline"'
)
CD_IMM_PAPER = (
    'Castellana, Carta and Bacciu, "CD-IMM: The Benefits of Domain-based Mixture Models in '
    'Bayesian Continual Learning"'
)
# The keys are prefixes of model ids. For any other model, its model card says what to cite.
MODEL_PAPERS = {
    ("google/vit-", "timm/vit_"): (
        'Dosovitskiy et al., "An Image is Worth 16x16 Words: Transformers for Image Recognition at '
        'Scale", 2020'
    ),
    ("openai-community/gpt2",): (
        'Radford et al., "Language Models are Unsupervised Multitask Learners", 2019'
    ),
    ("openai/clip-",): (
        'Radford et al., "Learning Transferable Visual Models from Natural Language Supervision", '
        "2021"
    ),
    ("timm/resnet", "microsoft/resnet-"): (
        'He et al., "Deep Residual Learning for Image Recognition", 2015'
    ),
    ("sentence-transformers/",): (
        'Reimers and Gurevych, "Sentence-BERT: Sentence Embeddings using Siamese BERT-Networks", '
        "2019"
    ),
    ("facebook/wav2vec2-",): (
        'Baevski et al., "wav2vec 2.0: A Framework for Self-Supervised Learning of Speech '
        'Representations", 2020'
    ),
    ("facebook/dinov2-",): (
        'Oquab et al., "DINOv2: Learning Robust Visual Features without Supervision", 2023'
    ),
}
RESULT_FILES = ("comparison.json", "results.json")
SECTIONS = ("datasets", "models", "methods", "protocols", "software")
Citation = tuple[str, str]  # Its section and its text.


class _CitedResult(TypedDict):
    """The keys of a result that are needed for its citations."""

    recipe: dict[str, Any]
    features: dict[str, str]
    learner: MethodDescription
    detector: MethodDescription | None


def cite(store: Store, *used: Any) -> dict[str, list[str]]:
    """Returns what to cite for some results or streams.

    Args:
        store: The store with their feature sets, whose manifests name the datasets and models.
        used: Each is what `evaluate` or `compare` gave, a JSON file of that, a folder that
            `compare` saved, a folder of stored runs, or a stream.

    Returns:
        Lines of text under `datasets`, `models`, `methods`, `protocols` and `software`. Where
        no reference is known, the line says so.
    """
    lines: list[Citation] = []
    for each in used:
        if isinstance(each, Stream):
            lines += _cite_stream(store, each.feature_sets, each.recipe.as_json())
            continue
        for result in _read_results(each):
            lines += _cite_stream(store, _feature_sets(store, result), result["recipe"])
            lines += _cite_method(learners.REGISTRY, result["learner"])
            if result["detector"]:
                lines += _cite_method(detectors.REGISTRY, result["detector"])
    lines.append(("software", f"stream-store {metadata.version('stream-store')}."))
    return {
        name: [text for part, text in dict.fromkeys(lines) if part == name] for name in SECTIONS
    }


def holds_results(name: str) -> bool:
    """Returns whether a name is a file or folder of results, and not a stream or a lock file."""
    if not os.path.isfile(name):  # noqa: PTH113 (it never raises)
        return bool(_result_files(name))
    with suppress(ValueError, TypeError):
        return "fingerprint" not in parse_json(Path(name).read_bytes())
    return True


def _result_files(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns a folder's own file of results, or else those of its direct subfolders."""
    if not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        return []
    own = [path for name in RESULT_FILES if (path := Path(folder, name)).is_file()]
    return own[:1] or sorted(p for name in RESULT_FILES for p in Path(folder).glob(f"*/{name}"))


def _read_results(given: Any) -> list[_CitedResult]:
    """Returns the results in a dict, a JSON file or a folder."""
    where = "the result"
    if not isinstance(given, Mapping):
        if inside := _result_files(given):
            return [result for path in inside for result in _read_results(path)]
        where = str(given)
        try:
            given = parse_json(Path(given).read_bytes())
        except (OSError, ValueError) as error:
            raise StreamStoreError(f"cannot read results from {where}: {error}") from None
    listed = given.get("results", [given]) if isinstance(given, Mapping) else None
    return checked(listed, list[_CitedResult], f"{where} is not what `run` or `compare` gives")


def _feature_sets(store: Store, result: _CitedResult) -> list[FeatureSet]:
    """Opens the feature sets that a result used, and checks that they are unchanged."""
    sets = [store[name] for name in result["features"]]
    for features in sets:
        if features.fingerprint != result["features"][features.name]:
            raise StreamStoreError(
                f"{features.name} has been built again since that result, perhaps from other data "
                "or weights. Give the store that the result used."
            )
    return sets


def _cite_stream(
    store: Store, sets: Sequence[FeatureSet], recipe: dict[str, Any]
) -> Iterator[Citation]:
    datasets = sets[:1] if recipe.get("concat") else sets  # Joined sets share their rows.
    for features in datasets:
        source = features.provenance.get("source", {})
        credit = source.get("credit") or "no reference is recorded; cite where you got it"
        yield "datasets", f"{source.get('dataset', features.name)}: {credit.rstrip('.')}."
    for features in sets:
        yield from _cite_model(features.provenance.get("encoder", {}))
    if recipe.get("concepts"):
        yield from _cite_model(ConceptTable.read(store.root, recipe["concepts"]).model)
    if recipe.get("permutations") or recipe.get("rotations") or recipe.get("concepts"):
        yield "protocols", f"Tasks by transforms and concepts: {STREAM_PAPER}."
    if recipe.get("group_by") == "domain":
        yield "protocols", f"Tasks of hidden domains: {CD_IMM_PAPER}."
    if isinstance(recipe.get("class_order"), int):
        pycil = 'Zhou et al., "PyCIL: A Python Toolbox for Class-Incremental Learning", 2023'
        yield "protocols", f"Class order {recipe['class_order']}: {pycil}."
    if recipe.get("si_blurry"):
        title = "Online Class Incremental Learning on Stochastic Blurry Task Boundary"
        yield (
            "protocols",
            f'Si-Blurry: Moon et al., "{title} via Mask and Visual Prompt Tuning", 2023.',
        )


def _cite_model(made_by: Mapping[str, Any]) -> Iterator[Citation]:
    if model := made_by.get("model"):
        papers = (paper for starts, paper in MODEL_PAPERS.items() if model.startswith(starts))
        revision = f" (revision {made_by['revision'][:8]})" if made_by.get("revision") else ""
        yield "models", f"{model}{revision}: {next(papers, 'see its model card')}."
    elif made_by.get("kind") == "convnet":
        yield "models", f"convnet, trained here: after {CD_IMM_PAPER}."


def _cite_method(registry: Registry, method: MethodDescription) -> Iterator[Citation]:
    name = method["name"]
    if name not in list(registry):  # It is not imported, because a data file must not run code.
        yield "methods", f"{name}: your own; cite what it builds on."
        return
    method_class = registry.load(name)
    section = inspect.cleandoc(method_class.__doc__ or "").partition("References:\n")[2]
    references = " ".join(section.partition("\n\n")[0].split())
    references = references.replace('Fostiropoulos, Zhu and Itti, "Stream"', STREAM_PAPER)
    references = references.replace('Castellana, Carta and Bacciu, "CD-IMM"', CD_IMM_PAPER)
    own = "stream-store's own." if name in registry.built_in else "its class names no reference."
    yield "methods", f"{name}: {references or own}"
    for option in get_tags(method_class).inner_learners:
        inner = str(method["options"].get(option, getattr(method_class, option)))
        if inner != name:
            yield from _cite_method(learners.REGISTRY, {"name": inner, "options": {}})
