"""Concept tables. Each is a CSV file, and a JSON file with its hash and how it was made."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store._util.files import csv_text, parse_json, write_json, write_text
from stream_store._util.seeding import digest
from stream_store.store.layout import LocationT, checked_name
from stream_store.store.reader import FeatureSet
from stream_store.store.remote import Location

FORMAT = 1
_REMEDY = "Run `dvc repro` with a stream that uses it, or `stream-store concepts`."


class Concept(NamedTuple):
    """A group of classes, named after one of them."""

    number: int
    name: str


def class_key(name: str) -> str:
    """Normalises a class name, so that `The_Eiffel_Tower` equals `the eiffel tower`."""
    return " ".join(name.replace("_", " ").split()).casefold()


def concept_paths(root: LocationT, name: str) -> tuple[LocationT, LocationT]:
    """Returns the paths of a concept table's CSV file and JSON file."""
    stem = checked_name(name, "a concept table")
    folder = root / "concepts"
    return cast(LocationT, folder / f"{stem}.csv"), cast(LocationT, folder / f"{stem}.json")


@dataclass(frozen=True)
class ConceptTable:
    """Each class's concept, with the settings and the model that chose them."""

    concepts: dict[str, Concept]  # by class key
    settings: dict[str, Any]
    model: dict[str, Any]

    @property
    def hash(self) -> str:
        """Returns a hash of how the classes are grouped. Concept names do not affect it."""
        return digest({key: concept.number for key, concept in self.concepts.items()})

    def label_map(self, features: FeatureSet) -> dict[int, int]:
        """Returns the concept number of each label of a feature set."""
        concept_numbers = {}
        for label, name in features.class_names.items():
            if class_key(name) not in self.concepts:
                raise StreamStoreError(
                    f"{features.name} has the class {name!r}, which its concept table lacks. "
                    f"{_REMEDY}"
                )
            concept_numbers[label] = self.concepts[class_key(name)].number
        return concept_numbers

    def write(self, root: Path, name: str) -> None:
        """Saves the table under `name` in the store at `root`."""
        csv_path, json_path = concept_paths(root, name)
        ordered = sorted((concept, key) for key, concept in self.concepts.items())
        rows = [(key, concept.number, concept.name) for concept, key in ordered]
        write_text(csv_path, csv_text([("class", "concept", "concept_name"), *rows]))
        metadata = {
            "format": FORMAT,
            "hash": self.hash,
            "settings": self.settings,
            "model": self.model,
        }
        write_json(json_path, metadata)

    @classmethod
    def read(cls, root: Location, name: str) -> Self:
        """Loads a table from a store. Raises an error if it is missing or was edited."""
        csv_path, json_path = concept_paths(root, name)
        try:
            metadata = parse_json(json_path.read_bytes())
            if metadata["format"] > FORMAT:
                raise StreamStoreError(f"{json_path} has a newer format. Upgrade stream-store.")
            lines = csv_path.read_bytes().decode("utf-8-sig").splitlines()
            rows = [row for row in csv.reader(lines) if row][1:]
            concepts = {
                key.removeprefix("'"): Concept(int(number), concept_name.removeprefix("'"))
                for key, number, concept_name in rows
            }
            table = cls(concepts, metadata["settings"], metadata["model"])
            if table.hash == metadata["hash"]:
                return table
        except FileNotFoundError as error:
            raise StreamStoreError(
                f"there is no concept table {error.filename}. {_REMEDY}"
            ) from None
        except (ValueError, KeyError, TypeError, csv.Error):
            pass
        raise CorruptStoreError(
            f"{csv_path} no longer matches its hash in {json_path.name}. {_REMEDY}"
        )


def label_maps(root: Location, name: str, sets: list[FeatureSet]) -> dict[str, dict[int, int]]:
    """Returns {set name: {label: concept number}} for the sets that a concept table covers.

    The other sets are left out, and keep their own labels.
    """
    table = ConceptTable.read(root, name)
    covered = table.settings["features"]
    maps = {
        features.name: table.label_map(features) for features in sets if features.name in covered
    }
    if not maps:
        raise StreamStoreError(
            f"the concept table {name!r} is for {', '.join(covered)}, and this stream has none of "
            "those. Change its `features` and build it again."
        )
    return maps
