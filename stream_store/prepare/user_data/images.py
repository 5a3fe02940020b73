"""A folder or archive of images or clips, labelled by its folders or by listings beside them."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.split_names import split_in_name, split_of_name
from stream_store.prepare.sources.audio import AUDIO_NAME, AudioFile
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.sources.images import IMAGE_NAME, ImageFile
from stream_store.prepare.user_data.collection import Collection, Side
from stream_store.prepare.user_data.image_index import ImageIndex
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.layout import Layout, Place, find_layout
from stream_store.prepare.user_data.listings import Entry, Listings, read_listings
from stream_store.prepare.user_data.media import CLIPS, IMAGES, Medium
from stream_store.prepare.user_data.tree import File, named

_MASK = re.compile(r"(?i)(.+?)[ _.-](mask|seg|segmentation|superpixels|gt|label)s?([ _-]?\d+)?")


class NoLabels(StreamStoreError):
    """Neither the folders nor any listing labels the images."""


def is_image(file: File) -> bool:
    """By its ending. Pictures saved from the web often have none, and are told by their start."""
    if file.suffix:
        return bool(IMAGE_NAME.search(file.parts[-1]))
    try:
        with file.open() as content:
            return content.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF"))
    except UNPACKING_ERRORS:
        return False


def is_clip(file: File) -> bool:
    """By its ending."""
    return bool(AUDIO_NAME.search(file.parts[-1]))


def add_images(images: list[File], others: list[File], collection: Collection) -> None:
    """Adds each image or clip with its class, split and domain, and accounts for other files."""
    medium = CLIPS if is_clip(images[0]) else IMAGES
    layout = find_layout(Counter(image.parts[:-1] for image in images), collection)
    places = {image: layout.places[image.parts[:-1]] for image in images}
    places |= _by_file_name(places)
    examples = [image for image in images if not places[image].unused]
    top = Path(collection.title).resolve().name
    listings = read_listings(others, ImageIndex(examples, top), collection)
    by_folder, names = _label_source(layout, places, listings, collection)
    _describe(layout, listings, by_folder, medium, collection)
    if unread := [file for file in others if file not in listings.files]:
        collection.left_out.append(f"files that are not {medium.noun}s: {named(unread)}")

    lists_training = any(
        split_of_name(entry.split) == "train" for entry in listings.entries.values()
    )
    rows, unused = {}, defaultdict(list)
    for image in images:
        place, entry = places[image], listings.entries.get(image)
        said = entry or Entry("")
        label = place.label if by_folder else None
        label = label or names.get(label_text(said.label), said.label)
        split = said.split if said.split is not None else place.split and Side(place.split)
        if place.unused:
            unused[place.unused].append(image)
        elif not entry and (not by_folder or (lists_training and split in (None, "train"))):
            unused["no listing names them"].append(image)
        else:
            domain = place.domain if said.domain is None else said.domain
            rows[image] = label, split, domain, said.time
    for reason, files in unused.items():
        collection.left_out.append(f"{len(files):,} {medium.noun}s, as {reason}: {named(files)}")
    unlisted = [i for i in unused["no listing names them"] if places[i].split in (None, "train")]
    if len(unlisted) > 9 * len(rows) and not collection.settings.label_files:
        raise StreamStoreError(
            f"{collection.title}: only {len(rows):,} of its {len(images):,} {medium.noun}s are in "
            f"{named(listings.files)}. If that is meant, name the files with --label-file; "
            "--label-file none reads the folders alone."
        )
    if not collection.settings.label_files and all(row[1] is None for row in rows.values()):
        _refuse_unread_split(unread, collection)
    if "split" in layout.roles:  # the order fixes the rows' numbers: loose images count first
        images = sorted(images, key=lambda image: places[image] != Place())
    _add_rows(images, rows, medium, collection)


def _refuse_unread_split(unread: list[File], collection: Collection) -> None:
    """A seeded split in place of the official one would give numbers that compare with no paper."""
    lists = [f for f in unread if f.suffix in (".mat", ".pkl") and split_in_name(f.stem)]
    if not {"train"} < {split_in_name(file.stem) for file in lists}:
        lists = [f for f in unread if (f.stem, f.suffix) == ("train_test_split", ".txt")]
    if lists:
        raise StreamStoreError(
            f"{collection.title}: {named(lists)} seem to give its split, in a format that `add` "
            "does not read. Save their paths as train.txt and test.txt, or pass --label-file none "
            "for a seeded split."
        )


def _by_file_name(places: dict[File, Place]) -> dict[File, Place]:
    """What the files' own names add: that one is another's mask, or the split, as test_01.jpg."""
    stems = {(image.parts[:-1], image.stem) for image in places}
    changed = {}
    for image, place in places.items():
        mask = _MASK.fullmatch(image.stem)
        if mask and (image.parts[:-1], mask[1]) in stems:
            changed[image] = place._replace(unused="each is the mask of another image")
    rest = {i: place for i, place in places.items() if i not in changed and not place.unused}
    if all(not place.split and split_in_name(image.stem) for image, place in rest.items()):
        splits = {image: split_in_name(image.stem) for image in rest}
        if {"train"} < set(splits.values()):
            changed |= {image: rest[image]._replace(split=splits[image]) for image in rest}
    return changed


def _add_rows(
    images: list[File], rows: dict[File, Any], medium: Medium, collection: Collection
) -> None:
    kind = AudioFile if medium is CLIPS else ImageFile
    for image in images:
        if image not in rows:
            collection.pass_over()
        elif rows[image][0] is not None:
            collection.add_file(kind(image.where, image.reader()), *rows[image])
        elif rows[image][1] in (None, "train"):
            collection.refuse(image.where, "it is in no class folder")
        else:  # it is dropped or refused with its split's other unlabelled rows
            collection.add(medium.content, image.where, b"", bytes, *rows[image])


def _label_source(
    layout: Layout, places: dict[File, Place], listings: Listings, collection: Collection
) -> tuple[bool, dict[str, str]]:
    """Whether the folders name the classes, and the folder that each listed label stands for."""
    listed = {image: label_text(entry.label) for image, entry in listings.entries.items()}
    listed = {image: label for image, label in listed.items() if label not in ("", "-1")}
    has_labels = any(entry.label is not None for entry in listings.entries.values())
    unlabelled = any(not places[image].label for image in listings.entries if image not in listed)
    settings = collection.settings
    if listings.problem and listings.files and not has_labels:
        if "class" not in layout.roles or settings.label_column or unlabelled:
            raise StreamStoreError(listings.problem)
        warn(
            "label-file-unused",
            f"The folders give the classes; --label-column would use {listings.files[0]}.",
        )
    if not listings.files and (
        settings.label_column or settings.split_column or settings.time_column
    ):
        raise StreamStoreError(
            f"no table in {collection.title} lists its images. Pass --label-file."
        )
    if "class" not in layout.roles:
        if not has_labels:
            raise NoLabels(
                f"{collection.title}: {layout.doubt or 'its layout has no class'}, and no table "
                f"labels its files. Say what each level of {layout.example or 'the folders'} "
                "means with --layout, as in domain/class, class or */class, where * skips a "
                "level. Or name a table of labels with --label-file. Labels in the files' names "
                "need such a table, or a source of your own."
            )
        return False, {}
    pairs = {(label, places[i].label or ""): i for i, label in listed.items() if places[i].label}
    names = dict(pairs.keys())
    if len(pairs) == len(names) == len(set(names.values())):
        return True, names
    if settings.layout and (settings.label_column or settings.label_files):
        raise StreamStoreError(
            f"{collection.title}: the labels in {named(listings.files)} do not match the class "
            "folders of --layout. Put * in place of class there to use those labels."
        )
    if settings.layout:
        warn(
            "labels-differ-from-folders",
            f"{collection.title}: the labels in {named(listings.files)} differ from the folders'.",
        )
        return True, {}
    if listings.trusted:
        warn(
            "folders-are-not-classes",
            f"{collection.title}: the folders are not its classes: "
            f"{named(listings.files)} says so.",
        )
        return False, {}
    raise StreamStoreError(
        f"{collection.title}: the labels in {named(listings.files)} do not match its folders. "
        "Pass --label-file with those files to use them, or --label-file none to use the folders."
    )


def _describe(
    layout: Layout, listings: Listings, by_folder: bool, medium: Medium, collection: Collection
) -> None:
    roles = [role if by_folder or role != "class" else "*" for role in layout.roles]
    if set(roles) - {"*"}:
        inferred = "" if collection.settings.layout else " (--layout would change that)"
        collection.read_as.append(
            f"{medium.noun}s in folders laid out as {'/'.join(roles)}{inferred}"
        )
    if layout.merged and by_folder:
        collection.read_as.append(
            f"deeper folders, such as {layout.merged}, only hold {medium.noun}s"
        )
    if listings.files:
        collection.read_as.append(f"{medium.noun}s listed in {named(listings.files)}")
    by_listing = any(entry.split is not None for entry in listings.entries.values())
    names = "its folders' names" if "split" in layout.roles else "its files' names"
    collection.split_from = "those listings" if by_listing else names
    collection.typed = not by_folder
