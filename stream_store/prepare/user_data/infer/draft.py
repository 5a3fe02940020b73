"""A `ReadPlan` while it is being inferred, and the rules for the names of splits."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store._util.split_names import evaluation_as_test, split_of_name, splits_among
from stream_store._util.text import format_names
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.examples import unreadable_error
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.plan import FeatureColumn, Part, ReadPlan


@dataclass
class PlanDraft:
    """Collects the fields of a `ReadPlan`, which documents them.

    Attributes:
        numeric: Whether a table's columns are wanted as features.
        encoder_reads: Returns the kinds of content that the encoder takes, if one is chosen.
        is_addition: Whether the data is added to a trained classifier. One class is then enough,
            and any `feature_columns` are the classifier's.
        label_files: The files in the dataset's folder that each `--label-file` of a table matches.
        applied: The names of the options that the data has a use for.
        split_values: All values of split columns.
        listing_splits: The split that each listing's file name gives its rows.
    """

    settings: DatasetSettings
    title: str
    numeric: bool = False
    encoder_reads: Callable[[], Sequence[str]] = tuple
    is_addition: bool = False
    needs_labels: bool = True
    label_files: dict[str, list[File]] = field(default_factory=dict)
    applied: set[str] = field(default_factory=set)
    split_values: set[str] = field(default_factory=set)
    listing_splits: dict[str, str] = field(default_factory=dict)
    sources: list[tuple[str, tuple[Part, ...]]] = field(default_factory=list)
    typed_labels: bool = False
    class_order: list[str] = field(default_factory=list)
    feature_columns: list[FeatureColumn] = field(default_factory=list)
    unreadable: list[tuple[str, str]] = field(default_factory=list)
    guesses: list[Notice] = field(default_factory=list)
    read_as: list[str] = field(default_factory=list)
    split_source: str = ""
    left_out: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    _options: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    _seen_splits: set[str] = field(default_factory=set)

    def state(self, **options: Any) -> None:
        """Records inferred options. One is dropped if different files need different values."""
        for name, value in options.items():
            self._options[name].append(value)

    def guess(self, subject: str, summary: str, flags: Iterable[str]) -> None:
        """Records a guess, with the flags for each possible reading. The chosen one comes first."""
        chosen, *others = flags
        advice = f"Pass {chosen} to confirm that, or else {' or '.join(others)}."
        self.guesses.append(Notice(f"guessed-{subject}", f"Guessed that {summary}.", advice))

    def reject(self, where: str, reason: str) -> None:
        """Stops at an unreadable row, or records it if `skip_unreadable` is set."""
        if not self.settings.skip_unreadable:
            raise unreadable_error(where, reason)
        self.unreadable.append((where, reason))

    def splits_among(self, names: Iterable[str]) -> dict[str, str]:
        """Returns the split of each folder, file or sheet that is one, obeying `split_names`."""
        names = list(names)
        return self._with_named_splits(names, splits_among(names))

    def named_split(self, name: str) -> str | None:
        """Returns the split that `split_names` gives a name. A file's suffix is optional."""
        for side, given_names in self.settings.names_by_split.items():
            for given in given_names:
                file = File.at(Path(given))
                stem = file.stem if file.suffix[1:2].isalpha() else file.parts[-1]
                if label_text(name).casefold() in (label_text(given).casefold(), stem.casefold()):
                    self._seen_splits.add(given)
                    return side
        return None

    def freeze(self) -> ReadPlan:
        """Returns the finished plan. It refuses a name in `split_names` that the data lacks."""
        values = sorted(self.split_values)
        sides = self._with_named_splits(values, {v: s for v in values if (s := split_of_name(v))})
        for names in self.settings.names_by_split.values():
            if unseen := [name for name in names if name not in self._seen_splits]:
                found = f" It has {format_names(values)}." if values else ""
                raise StreamStoreError(
                    f"{self.title} has no split {unseen[0]!r}.{found} If it is another column's "
                    "value, name that with --split-column; if it is a folder, give --layout."
                )
        if tests := evaluation_as_test(sides | self.listing_splits):
            raise StreamStoreError(
                f"{self.title}: is {min(tests)!r} the test split, or more validation rows? Name "
                "the split to test on with --split-names test=NAME."
            )
        options = {
            name: first
            for name, (first, *others) in self._options.items()
            if first not in (None, []) and all(other == first for other in others)
        }
        return ReadPlan(
            title=self.title,
            sources=tuple(self.sources),
            split_values=sides,
            typed_labels=self.typed_labels,
            class_order=tuple(dict.fromkeys(self.class_order)),
            feature_columns=tuple(self.feature_columns),
            unreadable=tuple(self.unreadable),
            options={k: v for k, v in options.items() if getattr(self.settings, k) is None},
            guesses=tuple(dict.fromkeys(self.guesses)),
            read_as=tuple(self.read_as),
            split_source=self.split_source,
            left_out=tuple(self.left_out),
            unused_columns=tuple(dict.fromkeys(self.unused_columns)),
            needs_labels=self.needs_labels,
        )

    def _with_named_splits(self, names: list[str], usual: Mapping[str, str]) -> dict[str, str]:
        """Overrides the splits that the names have by their `usual` meaning."""
        given = self.settings.names_by_split
        named = {name: side for name in names if (side := self.named_split(name))}
        sides = {name: side for name, side in usual.items() if side not in given} | named
        if "train" not in given and "test" in named.values() and "train" not in sides.values():
            sides = {name: "train" for name in names if name.strip() and name not in usual} | sides
        return sides


def flag(name: str, *values: str) -> str:
    """Returns a command-line flag, once for each value, quoted for a shell."""
    return " ".join(f"--{name} {shlex.quote(value)}" for value in values)
