"""Banking77: questions to a bank, labelled by their intent."""

import csv
from pathlib import Path

from stream_store.prepare.sources.base import Dataset, Distribution, Rows, Source, files_at

_FILES = files_at(
    (
        "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/"
        "57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/",
    ),
    {
        "train.csv": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
        "test.csv": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
    },
)


def _read_questions(path: Path) -> list[tuple[str, str, str]]:
    """Returns each row's text, intent and source."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        if not {"text", "category"} <= set(rows.fieldnames or ()):
            raise ValueError(f"{path.name} lacks the columns text and category")
        questions = []
        for row in rows:
            first_line = rows.line_num - row["text"].count("\n")
            questions.append((row["text"], row["category"], f"{path.name}:{first_line}"))
        return questions


def _read(files: dict[str, Path]) -> Dataset:
    splits = [_read_questions(files[name]) for name in ("train.csv", "test.csv")]
    # One name has a capital letter. Ignoring case gives the labels of the Hugging Face copy.
    names = sorted({intent for _, intent, _ in splits[0]}, key=lambda name: (name.lower(), name))
    labels = {name: label for label, name in enumerate(names)}
    train, test = (
        Rows.of(
            (labels[intent] for _, intent, _ in questions),
            [text for text, _, _ in questions].__getitem__,
            sources=[source for _, _, source in questions],
        )
        for questions in splits
    )
    return Dataset(train, test, dict(enumerate(names)))


SOURCE = Source(
    content="texts",
    credit="Casanueva et al. (2020), Efficient Intent Detection with Dual Sentence Encoders",
    copies=(Distribution(_read, _FILES),),
)
