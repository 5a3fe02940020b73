"""Images in class folders, with or without split folders above those."""

from collections.abc import Iterator
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import note, printable, progress
from stream_store.prepare.user_data.collection import Collection, split_named
from stream_store.prepare.user_data.location import files_under, visible

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .avif"
# These cannot be decoded, but are photos all the same, and must not go missing in silence.
_OTHER_PHOTOS = ".heic .heif .dng .cr2 .cr3 .nef .arw .jxl .jp2"
_SUFFIXES = frozenset(f"{_READABLE} {_OTHER_PHOTOS}".split())


def _is_image(path: Path) -> bool:
    if path.suffix or not path.is_file():
        return path.suffix.lower() in _SUFFIXES and not path.is_dir()
    with path.open("rb") as file:  # pictures saved from the web often have no extension
        return file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF"))


def has_images(folder: Path) -> bool:
    return any(map(_is_image, files_under(folder)))


def _filled(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.is_dir() and has_images(entry)]


def read_images(folder: Path, collection: Collection) -> None:
    if not has_images(folder):
        raise StreamStoreError(
            f"{folder} has no images, and no train and test tables. Put each class's images in a "
            "folder of its own, or name one table's file."
        )
    top = folder
    # Unzipping often wraps the real folder in another.
    while len(inner := _filled(top)) == 1 and not any(map(_is_image, visible(top))):
        if not _filled(inner[0]):
            break
        top = inner[0]
    if len(inner) < 2:
        raise StreamStoreError(
            f"{folder} needs a folder of images for each of at least two classes, such as "
            f"{folder / 'cat'} and {folder / 'dog'}."
        )
    files = list(_labelled(top, inner))
    others = [path for path in files_under(folder) if not _is_image(path)]
    if others:
        note(f"files that are not images, left out: {len(others)}, such as {printable(others[0])}")
    with progress("checking", len(files), "image") as advance:
        for path, label, split in files:
            if label is None:
                collection.refuse(str(path), "it is in no class folder")
            else:
                collection.add_image(str(path), path.read_bytes, label, split)
            advance(1)


def _labelled(top: Path, inner: list[Path]) -> Iterator[tuple[Path, str | None, str | None]]:
    """Each image with its class and its split."""
    named = {folder: split_named(folder.name) for folder in inner}
    if "train" in named.values() and any(_filled(f) for f in inner if named[f] == "train"):
        if strays := [folder for folder in inner if not named[folder]]:
            raise StreamStoreError(
                f"{strays[0]} lies beside a training folder, but is not named train, val or test. "
                "Rename it or move it away."
            )
        yield from ((path, None, None) for path in visible(top) if _is_image(path))
        parents = named
    else:
        parents = {top: None}  # a class may well be called `train`
    for parent, split in parents.items():
        for entry in visible(parent):
            if entry.is_dir():
                inside = files_under(entry, frozenset(entry.resolve().parents))
                yield from ((path, entry.name, split) for path in inside if _is_image(path))
            elif _is_image(entry):
                yield entry, None, split
