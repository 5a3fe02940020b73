"""Finds the text and label columns among a table's headings."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stream_store._util.errors import StreamStoreError, unknown
from stream_store.prepare.settings import DatasetSettings

_USUAL = {
    "text": ("review", "reviewtext", "sentence", "content", "body", "comment", "message", "tweet"),
    "label": ("labels", "class", "category", "rating", "stars", "sentiment", "target", "overall"),
}


@dataclass(frozen=True)
class Columns:
    text: int
    label: int
    split: int | None


def plain(heading: object) -> str:
    """`Review Text`, `review_text` and `reviewText` are one heading."""
    return re.sub(r"[\s_\ufeff-]+", "", str(heading)).casefold()


def matches(headings: Sequence[str], role: str, chosen: str | None) -> list[int]:
    def named(names: Iterable[str]) -> list[int]:
        return [index for index, heading in enumerate(headings) if plain(heading) in names]

    if chosen is not None:
        exact = [index for index, heading in enumerate(headings) if heading == chosen]
        return exact or named([plain(chosen)])
    return named([role]) or named(_USUAL.get(role, ()))


def find_column(headings: Sequence[str], role: str, chosen: str | None, where: str) -> int:
    found = matches(headings, role, chosen)
    if len(found) == 1:
        return found[0]
    listed = [repr(heading[:40]) for heading in headings[:40] if heading.strip()]
    option = f"Name it with --{role}-column (in params.yaml, `{role}_column`)."
    if found:
        both = " and ".join(repr(headings[index]) for index in found)
        fix = "Rename one of them." if len({headings[index] for index in found}) == 1 else option
        raise StreamStoreError(f"{where}: {both} could each be the {role} column. {fix}")
    if chosen is not None:
        raise StreamStoreError(
            f"{where}: {unknown('column', chosen, [h[:40] for h in headings[:40]])}"
        )
    raise StreamStoreError(
        f"{where}: cannot tell the {role} column among the headings {', '.join(listed)}. {option}"
    )


def find_columns(headings: Sequence[str], settings: DatasetSettings, where: str) -> Columns:
    text = find_column(headings, "text", settings.text_column, where)
    label = find_column(headings, "label", settings.label_column, where)
    if text == label:
        raise StreamStoreError(f"{where}: {headings[text]!r} cannot be both text and label.")
    splits = [index for index in matches(headings, "split", None) if index not in (text, label)]
    return Columns(text, label, splits[0] if splits else None)
