"""Finds the file that a row of a listing names."""

import re
from collections import defaultdict
from collections.abc import Iterable

from stream_store._util.split_names import split_in_name, split_of_name
from stream_store.prepare.user_data.files import MEDIA_NAME, File

Parts = tuple[str, ...]


class FileIndex:
    """Looks up names that may lack a suffix or upper folders, or begin with another machine's.

    `top` is the name of the dataset's own folder, with which a name may also begin.
    """

    def __init__(self, files: Iterable[File], top: str) -> None:
        self._top = top
        self._files = list(files)
        self._by_folder: dict[Parts, list[File]] = defaultdict(list)
        for file in self._files:
            self._by_folder[file.parts[:-1]].append(file)
        self._by_tail: dict[int, dict[Parts, list[File]]] = {}  # By the length of the path's end.

    def knows(self, name: str) -> bool:
        """Returns whether a name stands for any file or folder."""
        return len(name) < 4096 and bool(self._candidates(name) or self.files_in_folder(name))

    def files_in_folder(self, name: str) -> list[File]:
        """Returns a folder's files, if the name is the folder's whole path and ends in a slash."""
        parts = _split_path(name)
        if not parts or not name.rstrip().endswith(("/", "\\")):
            return []
        if parts not in self._by_folder and parts[0] == self._top:
            parts = parts[1:]
        return self._by_folder.get(parts, [])

    def find(self, name: str, listing: File, split: object) -> File:
        """Returns the named file. Of several, it prefers one near the listing or in its split."""
        folder, side = listing.parts[:-1], split_in_name(split or "train")
        beside = (*folder, *_split_path(name))
        found = [
            file for file in self._candidates("/".join(beside)) if len(file.parts) == len(beside)
        ]
        found = found or self._candidates(name)
        if folder and (
            own_split := split_of_name(folder[-1])
        ):  # test/labels.csv cannot list train/.
            found = [file for file in found if _split_of(file) in (own_split, None)]
        if not found:
            raise LookupError(f"there is no image {name[:200]!r}")
        for preferred in (
            lambda file: file.parts[: len(folder)] == folder,
            lambda file: _split_of(file) == side,
            lambda file: side in map(split_in_name, file.parts[:-1]),
            lambda file: file.parts[-1] == _split_path(name)[-1],
        ):
            if len(found) > 1:
                found = list(filter(preferred, found)) or found
        if len(found) > 1:
            raise LookupError(f"{name!r} could be {found[0]} or {found[1]} (see --exclude)")
        return found[0]

    def _candidates(self, name: str) -> list[File]:
        parts = _split_path(name)
        elsewhere = bool(re.match(r"\s*([/\\~]|\.\.|[A-Za-z]:)", name))
        for start in range(len(parts)):
            # Dropping any other folder would let cat/1.png be taken for dog/1.png.
            tail = parts[start:]
            if start == 0 or parts[start - 1] == self._top or elsewhere:
                found = self._tails(len(tail)).get(_without_suffix(tail), [])
                if start and len(tail) == 1:
                    found = [file for file in found if len(file.parts) == 1]
                if found:
                    return found
        return []

    def _tails(self, length: int) -> dict[Parts, list[File]]:
        if length not in self._by_tail:
            self._by_tail[length] = defaultdict(list)
            for file in self._files:
                if len(file.parts) >= length:
                    self._by_tail[length][_without_suffix(file.parts[-length:])].append(file)
        return self._by_tail[length]


def _split_of(file: File) -> str | None:
    return next(filter(None, map(split_of_name, file.parts[:-1])), None)


def _split_path(name: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", name.strip()) if part not in ("", ".", ".."))


def _without_suffix(parts: Parts) -> Parts:
    return (*parts[:-1], MEDIA_NAME.sub("", parts[-1]))
