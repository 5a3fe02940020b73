"""Locations in a store: a local `Path`, or a `Remote` at an fsspec URL."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stream_store._util.errors import StreamStoreError
from stream_store.store.cache import ShardCache
from stream_store.store.connection import AccessRefused, Connection


@dataclass(frozen=True)
class Remote:
    """A URL and its cache, with the few methods of `Path` that reading a store needs."""

    connection: Connection
    cache: ShardCache
    path: str = ""

    def __str__(self) -> str:
        return self.connection.display_path(self.path)

    def __repr__(self) -> str:
        return f"Remote({str(self)!r})"

    def __truediv__(self, name: str) -> "Remote":
        return Remote(self.connection, self.cache, f"{self.path}/{name}".removeprefix("/"))

    @property
    def name(self) -> str:
        return PurePosixPath(str(self).partition("::")[0]).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def read_bytes(self) -> bytes:
        return self.connection.read(self.path)

    def is_file(self) -> bool:
        try:
            self.read_bytes()  # Only small files are tested, and HEAD requests are unreliable.
        except (FileNotFoundError, AccessRefused):  # S3 answers 403 if listing is not allowed.
            return False
        return True

    def iterdir(self) -> list["Remote"]:
        try:
            return [self / name for name in self.connection.list_names(self.path)]
        except AccessRefused:
            raise AccessRefused(
                f"the server refuses to list {self}. Name the feature sets that you want."
            ) from None


Location = Path | Remote


def require_local(root: Location) -> Path:
    """Returns the root of a local store. Raises an error for a URL, which is read-only."""
    if isinstance(root, Remote):
        raise StreamStoreError(
            f"{root} is a URL, which is only read. Build in a folder, then copy it there."
        )
    return root


def children(folder: Location) -> list[Location]:
    """Returns a folder's sorted entries, without hidden ones. A missing folder has none."""
    try:
        entries: list[Location] = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    visible = [entry for entry in entries if not entry.name.startswith(".")]
    return sorted(visible, key=lambda entry: entry.name)


def children_if_allowed(folder: Location) -> list[Location]:
    """Returns a folder's sorted visible entries, or none if the server refuses to list them."""
    try:
        return children(folder)
    except AccessRefused:
        return []


def refusal_hint(root: Location) -> str:
    """Returns advice to append to a "not found" message, or "" if no request got a 403."""
    if isinstance(root, Remote) and root.connection.refused:
        return (
            " The server answered 403, which may also mean that your credentials, or the lack of "
            "them, do not allow this. See `storage_options`."
        )
    return ""
