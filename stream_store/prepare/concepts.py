"""Groups classes into concepts: by k-means on their names, at random, or as in the Stream paper.

`kmeans` clusters unit-length CLIP embeddings of the class names, and `model` names another text
model. `random` makes seeded groups of equal size. `paper` is the Stream paper's mapping of
DomainNet, from its Tables 13 and 14. Those print `saw` twice, and the one under Moving Objects is
read as `see saw`.

A table is declared under `concepts` in `params.yaml`, or made by the `concepts` command. It is
written to `data/concepts/NAME.csv`, with its hash and model in `NAME.json`, and is refused if it is
edited. Concepts are numbered by their alphabetically first class, and named after their most
central class. Feature sets that the table does not list keep their labels.
"""

import csv
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.messages import logger
from stream_store._util.progress import progress
from stream_store._util.validation import Count, OneOrMore, PositiveCount, Settings, option
from stream_store.store.concepts import Concept, ConceptTable, class_key, concept_paths
from stream_store.store.reader import FeatureSet

CLIP = "openai/clip-vit-base-patch32"
PUBLISHED = Path(__file__).with_name("domainnet_concepts.csv")


class ConceptSettings(Settings):
    """An entry of `concepts` in params.yaml."""

    features: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)]
    method: Literal["kmeans", "random", "paper"] = option("kmeans, random or paper.", "kmeans")
    k: PositiveCount = option("The number of concepts.", 10)
    seed: Annotated[Count, Field(lt=2**32)] = option("The seed of k-means or random groups.", 0)
    model: str | None = option(f"The text model that embeds class names. By default {CLIP}.")
    revision: str | None = option("Pins that model to a commit.")

    @model_validator(mode="after")
    def _check_method_options(self) -> Self:
        if self.method != "kmeans" and (self.model or self.revision):
            raise ValueError(f"the {self.method} method uses no model.")
        if self.method == "paper" and (self.k, self.seed) != (10, 0):
            raise ValueError("the published table has 10 concepts and no seed.")
        return self


def build_concepts(
    root: Path, name: str, settings: ConceptSettings, feature_sets: list[FeatureSet], device: str
) -> ConceptTable:
    """Writes and returns a concept table. One with the same settings and classes is reused."""
    class_names = (text for features in feature_sets for text in features.class_names.values())
    # Sorting makes the result independent of the order in which classes are listed.
    classes = sorted(set(map(class_key, class_names)))
    metadata: dict[str, Any] = {}
    if concept_paths(root, name)[1].exists():
        with suppress(StreamStoreError):  # A damaged table is built again.
            stored = ConceptTable.read(root, name)
            if stored.settings == settings.as_json() and sorted(stored.concepts) == classes:
                return stored
    if settings.method == "paper":
        concepts = _published_concepts(classes, name)
    elif settings.k > len(classes):
        raise StreamStoreError(
            f"concepts.{name}: k is {settings.k}, but there are only {len(classes)} classes in "
            f"{', '.join(settings.features)}. Lower k."
        )
    elif settings.method == "random":
        groups = seeding.permutation((settings.seed, "concepts"), len(classes)) % settings.k
        concepts = _concepts_from_groups(classes, groups, np.zeros(len(classes)))
    else:
        logger.info(f"{name}: loading {settings.model or CLIP} to embed the class names.")
        concepts, metadata = _kmeans_concepts(classes, settings, device)
    table = ConceptTable(concepts, settings.as_json(), metadata)
    table.write(root, name)
    return table


def _published_concepts(classes: list[str], name: str) -> dict[str, Concept]:
    with PUBLISHED.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    known = {class_key(r["class"]): Concept(int(r["concept"]), r["concept_name"]) for r in rows}
    if missing := [key for key in classes if key not in known]:
        raise StreamStoreError(
            f"concepts.{name}: the published table covers DomainNet's classes, and {missing[0]!r} "
            "is not one. Use the kmeans method."
        )
    return {key: known[key] for key in classes}


def _kmeans_concepts(
    classes: list[str], settings: ConceptSettings, device: str
) -> tuple[dict[str, Concept], dict[str, Any]]:
    """Clusters embeddings of the class names. Returns the concepts and the model's metadata."""
    require_pipeline("sklearn", "torch", "transformers")
    import sklearn
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    from stream_store.prepare.encoders.models.compute import Compute
    from stream_store.prepare.encoders.models.pretrained import Pretrained
    from stream_store.prepare.encoders.models.text import TextTransformer
    from stream_store.prepare.encoders.self_check import SelfCheck, self_check_items

    pretrained = Pretrained(settings.model or CLIP, settings.revision)
    encoder = TextTransformer(pretrained, Compute.choose(device, "float32"))
    SelfCheck.of(encoder, pretrained.model, self_check_items(classes))
    with progress("class names", len(classes), "name") as advance:
        embeddings = encoder.encode(encoder.prepare(classes), advance)
    directions = normalize(embeddings.astype(np.float64))
    clusters = KMeans(settings.k, n_init=10, random_state=settings.seed).fit(directions)
    distances = clusters.transform(directions).min(axis=1)
    metadata = pretrained.metadata | {
        "substitute": pretrained.model != CLIP,
        "scikit_learn": sklearn.__version__,  # Its k-means has changed between releases.
    }
    return _concepts_from_groups(classes, clusters.labels_, distances), metadata


def _concepts_from_groups(classes: list[str], groups: Any, distances: Any) -> dict[str, Concept]:
    """Returns each class's concept, given its group and its distance from the group's centre.

    Groups are numbered in the order of their first classes, and named after their most central one.
    """
    concepts: dict[str, Concept] = {}
    for number, group in enumerate(dict.fromkeys(groups.tolist())):
        members = np.flatnonzero(groups == group)
        concept = Concept(number, classes[members[distances[members].round(4).argmin()]])
        concepts |= {classes[member]: concept for member in members}
    return concepts
