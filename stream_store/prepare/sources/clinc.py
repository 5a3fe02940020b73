"""CLINC150: requests to an assistant, labelled by intent. Its ten topics are the hidden domains."""

import json
from pathlib import Path

from stream_store.prepare.sources.base import Dataset, Distribution, Rows, Source, files_at

_FILES = files_at(
    (
        "https://raw.githubusercontent.com/clinc/oos-eval/"
        "828f8093932c8fe6ca7936c3d2e52903b1c523de/data/",
    ),
    {
        "data_full.json": "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
        "domains.json": "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
    },
)


def _read(files: dict[str, Path]) -> Dataset:
    splits = json.loads(files["data_full.json"].read_bytes())
    intents = json.loads(files["domains.json"].read_bytes())
    domain_names = dict(enumerate(sorted(intents)))
    domains = {intent: number for number, name in domain_names.items() for intent in intents[name]}
    class_names = dict(enumerate(sorted(domains)))
    labels = {name: label for label, name in class_names.items()}

    def rows(split: str) -> Rows:
        texts, names = zip(*splits[split], strict=True)
        sources = [f"data_full.json, {split}, row {n} (counting from 0)" for n in range(len(texts))]
        return Rows.of(
            map(labels.__getitem__, names),
            texts.__getitem__,
            map(domains.__getitem__, names),
            sources,
        )

    metadata = {"split": "the official train and test; val and the out-of-scope rows are left out"}
    return Dataset(rows("train"), rows("test"), class_names, metadata, domain_names)


SOURCE = Source(
    content="texts",
    credit="Larson et al. (2019), An Evaluation Dataset for Intent Classification and Out-of-Scope "
    "Prediction",
    copies=(Distribution(_read, _FILES),),
)
