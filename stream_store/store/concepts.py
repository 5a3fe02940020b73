"""Concept tables: a CSV for people to read, and beside it its hash and how it was made."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store._util.files import csv_text, parsed_json, write_json, write_text
from stream_store._util.seeding import digest
from stream_store.store.layout import P, checked_name
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import Location

FORMAT = 1
_REBUILD = "Run `dvc repro` with a stream that uses it, or `stream-store concepts`."


class Concept(NamedTuple):
    """A group of classes, named after one of them."""

    number: int
    name: str


def class_key(name: str) -> str:
    """`The_Eiffel_Tower` and `the eiffel tower` are one class."""
    return " ".join(name.replace("_", " ").split()).casefold()


def concept_paths(root: P, name: str) -> tuple[P, P]:
    """A table's CSV, and the JSON beside it."""
    stem = checked_name(name, "a concept table")
    return cast(P, root / "concepts" / f"{stem}.csv"), cast(P, root / "concepts" / f"{stem}.json")


@dataclass(frozen=True)
class ConceptTable:
    """Each class's concept, with the settings and the model that chose them."""

    concepts: dict[str, Concept]  # by class key
    settings: dict[str, Any]
    model: dict[str, Any]

    @property
    def hash(self) -> str:
        """Covers the grouping, but not the concepts' names."""
        return digest({key: concept.number for key, concept in self.concepts.items()})

    def label_map(self, features: FeatureSet) -> dict[int, int]:
        """The concept of each of a set's labels."""
        for name in features.class_names.values():
            if class_key(name) not in self.concepts:
                raise StreamStoreError(
                    f"{features.name} has the class {name!r}, which its concept table lacks. "
                    f"{_REBUILD}"
                )
        names = features.class_names
        return {label: self.concepts[class_key(names[label])].number for label in names}

    def write(self, root: Path, name: str) -> None:
        """Saves it in a store."""
        table, record = concept_paths(root, name)
        ordered = sorted((concept, key) for key, concept in self.concepts.items())
        rows = [(key, concept.number, concept.name) for concept, key in ordered]
        write_text(table, csv_text([("class", "concept", "concept_name"), *rows]))
        metadata = {
            "format": FORMAT,
            "hash": self.hash,
            "settings": self.settings,
            "model": self.model,
        }
        write_json(record, metadata)

    @classmethod
    def read(cls, root: Location, name: str) -> Self:
        """Opens it, and refuses one that was edited."""
        table, record = concept_paths(root, name)
        try:
            metadata = parsed_json(record.read_bytes())
            if metadata["format"] > FORMAT:
                raise StreamStoreError(f"{record} has a newer format. Upgrade stream-store.")
            lines = table.read_bytes().decode("utf-8-sig").splitlines()
            rows = [row for row in csv.reader(lines) if row][1:]
            concepts = {
                key.removeprefix("'"): Concept(int(number), title.removeprefix("'"))
                for key, number, title in rows
            }
            found = cls(concepts, metadata["settings"], metadata["model"])
            if found.hash == metadata["hash"]:
                return found
        except FileNotFoundError as error:
            raise StreamStoreError(
                f"there is no concept table {error.filename}. {_REBUILD}"
            ) from None
        except (ValueError, KeyError, TypeError, csv.Error):
            pass
        raise CorruptStoreError(f"{table} no longer matches its hash in {record.name}. {_REBUILD}")


def label_maps(root: Location, name: str, sets: list[FeatureSet]) -> dict[str, dict[int, int]]:
    """For the sets that the table was made from. The others keep their own labels."""
    table = ConceptTable.read(root, name)
    covered = table.settings["features"]
    maps = {each.name: table.label_map(each) for each in sets if each.name in covered}
    if not maps:
        raise StreamStoreError(
            f"the concept table {name!r} is for {', '.join(covered)}, and this stream has none of "
            "those. Change its `features` and build it again."
        )
    return maps
