"""The README.md of a shared folder, which is also its card on the Hugging Face Hub."""

import json
from collections.abc import Mapping

from stream_store.analysis.citations import cite
from stream_store.analysis.comparison import Comparison
from stream_store.analysis.formatting import join_words
from stream_store.analysis.sharing.index import ShareIndex
from stream_store.analysis.sharing.terms import Terms
from stream_store.analysis.table_writer import escape_markdown, markdown_table
from stream_store.api import Store
from stream_store.store.reader import FeatureSet
from stream_store.streams.stream import Stream

_INSTRUCTIONS = """\
## Run it again

Install stream-store with its `light` extra, or with `baselines` if the table has neural networks.
Then give the path or the URL of this folder:

```sh
stream-store compare --from DIR_OR_URL
```

On the Hugging Face Hub, the URL is `hf://datasets/OWNER/NAME`. The command says whether each score
matches the one above. Add `--learner 'Mine=my_module:MyClass'` to get a row for your own learner.
The command runs no code from this folder."""
_FILES = """\
## Files

| Path | Holds |
| --- | --- |
| `features/` | The features and labels, as Zarr groups |
| `recipes.yaml` | Each stream's options |
| `streams/` | A lock file for each stream and seed |
| `paper/` | The table, its figures, and every run's scores |
| `share.json` | The list of the lock files |"""


def card(
    store: Store,
    comparison: Comparison,
    index: ShareIndex,
    dummies: list[Stream],
    terms: Mapping[str, Terms],
    notes: list[str],
) -> str:
    """Returns the card.

    Args:
        store: The shared folder, whose manifests hold only what can be published.
        comparison: The published comparison.
        index: The folder's index.
        dummies: The streams on which detectors were tuned, which are cited too.
        terms: The terms of each feature set's dataset.
        notes: Sentences about what the reader may not do, or cannot run.
    """
    title = f"Continual learning on {join_words(index.streams)}"
    header = [f"pretty_name: {json.dumps(title)}", "tags: [continual-learning, stream-store]"]
    header.append("viewer: false")  # The Hub would otherwise read the JSON files as the dataset.
    versions = join_words(f"{name} {number}" for name, number in index.versions.items())
    arguments = {key: value for key, value in comparison["table"].items() if key != "plot"}
    sources = [_source_row(store[name], each) for name, each in terms.items()]
    blocks = [
        "\n".join(["---", *header, "---"]),
        f"# {escape_markdown(title)}",
        "These are the features and the results behind one table. "
        f"The folder was written by {versions}.",
        comparison.table("markdown", **arguments).strip(),
        _INSTRUCTIONS,
        "## Sources and terms",
        "Each feature set remains under the terms of its dataset and of its model.",
        markdown_table(
            ["Feature set", "Train / test rows", "Dataset", "Encoder", "Terms"], sources
        ),
    ]
    if notes:
        blocks += ["## Limits", _bullets(notes)]
    blocks.append("## Citations")
    for section, lines in cite(store, comparison, *dummies).items():
        blocks += [f"{section.capitalize()}:", _bullets(lines)] if lines else []
    return "\n\n".join([*blocks, _FILES]) + "\n"


def _source_row(features: FeatureSet, terms: Terms) -> list[str]:
    source, encoder = features.provenance["source"], features.provenance.get("encoder", {})
    cells = [
        features.name,
        f"{len(features.train):,} / {len(features.test):,}",
        source.get("credit") or source.get("origin") or "Not recorded",
        encoder.get("model") or encoder.get("kind") or "Not recorded",
        terms.text,
    ]
    return list(map(escape_markdown, cells))


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {escape_markdown(line)}" for line in lines)
