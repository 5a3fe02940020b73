"""Plans a folder in which each file is one example, labelled by its folders or by listings."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.split_names import split_in_name, split_of_name
from stream_store._util.text import format_names
from stream_store.prepare.sources.base import Content
from stream_store.prepare.user_data.files import File, empty_folders, format_files
from stream_store.prepare.user_data.infer.draft import PlanDraft, flag
from stream_store.prepare.user_data.infer.file_index import FileIndex
from stream_store.prepare.user_data.infer.layout import FolderLayout, FolderMeaning, infer_layout
from stream_store.prepare.user_data.infer.listings import Listings, read_listings
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.plan import Annotation, FolderPlan, Side

_MASK = re.compile(r"(?i)(.+?)[ _.-](mask|seg|segmentation|superpixels|gt|label)s?([ _-]?\d+)?")
_NOUNS = {"images": "images", "audio": "clips", "texts": "texts"}
_UNLISTED = "no listing names them"


class NoLabels(StreamStoreError):
    """Neither the folders nor any listing labels the files."""


def plan_folder(content: Content, items: list[File], others: list[File], draft: PlanDraft) -> None:
    """Plans the `items`, which are images, clips or texts. The `others` may list them."""
    noun, settings = _NOUNS[content], draft.settings
    draft.applied |= {"layout", "label_files"}
    layout = infer_layout(Counter(item.parts[:-1] for item in items), draft)
    meanings = {item: layout.meanings[item.parts[:-1]] for item in items}
    meanings |= _meanings_of_file_names(meanings, find_masks=content != "texts")
    usable = [item for item in items if not meanings[item].unused]
    listings = read_listings(others, FileIndex(usable, Path(draft.title).resolve().name), draft)
    by_folder, folder_names = _choose_label_source(layout, meanings, listings, draft)
    # The user's names for the split folders take priority over the splits of any listing.
    splits_by_folder = "split" in layout.roles and layout.has_named_splits
    _describe(layout, listings, by_folder, splits_by_folder, noun, draft)
    if unread := [file for file in others if file not in listings.files]:
        draft.left_out.append(f"files that are not {noun}: {format_files(unread)}")

    entries = listings.entries
    lists_training = not splits_by_folder and any(
        split_of_name(e.split) == "train" for e in entries.values()
    )
    annotations, unused = {}, defaultdict(list)
    for item in items:
        meaning, listed = meanings[item], entries.get(item, Annotation())
        split = meaning.split and Side(meaning.split)
        if listed.split is not None and not splits_by_folder:
            split = listed.split
        if meaning.unused:
            unused[meaning.unused].append(item)
        elif item not in entries and (
            not by_folder or (lists_training and split in (None, "train"))
        ):
            unused[_UNLISTED].append(item)
        else:
            label = (by_folder and meaning.label) or folder_names.get(
                label_text(listed.label), listed.label
            )
            domain = meaning.domain if listed.domain is None else listed.domain
            group = meaning.group if listed.group is None else listed.group
            annotations[item] = Annotation(label, split, domain, listed.time, group)
    draft.split_values |= {
        str(a.split) for a in annotations.values() if not isinstance(a.split, Side | None)
    }
    for reason, files in unused.items():
        draft.left_out.append(f"{len(files):,} {noun}, as {reason}: {format_files(files)}")
    unlisted = [item for item in unused[_UNLISTED] if meanings[item].split in (None, "train")]
    if len(unlisted) > 9 * len(annotations) and not settings.label_files:
        raise StreamStoreError(
            f"{draft.title}: only {len(annotations):,} of its {len(items):,} {noun} are in "
            f"{format_files(listings.files)}. If that is meant, name the files with --label-file; "
            "--label-file none reads the folders alone."
        )
    if not settings.label_files and all(each.split is None for each in annotations.values()):
        _refuse_unread_split(unread, draft.title)
    if by_folder:
        _warn_of_folders_without_items(annotations, unread, noun, draft.title)
    if "split" in layout.roles:  # The order fixes the rows' ids. Files in no folder come first.
        items = sorted(items, key=lambda item: meanings[item] != FolderMeaning())
    files_plan = FolderPlan(content, tuple((item, annotations.get(item)) for item in items))
    draft.sources.append((draft.title, (files_plan,)))


def _warn_of_folders_without_items(
    annotations: dict[File, Annotation], unread: list[File], noun: str, title: str
) -> None:
    """Warns of a folder beside the class folders that is empty, or holds only unread files."""
    labels = {annotation.label for annotation in annotations.values()}
    parents = {
        item.parts[:-2] for item, each in annotations.items() if item.parts[-2:-1] == (each.label,)
    }
    names = {file.parts[-2] for file in unread if file.parts[1:] and file.parts[:-2] in parents}
    for parent in parents:
        names.update(empty_folders(Path(title, *parent).expanduser()))
    if lost := sorted(name for name in names - labels if not split_of_name(name)):
        summary = f"{title}: these folders hold no {noun}, so are no classes: {format_names(lost)}."
        warn("classes-lost", summary, "If they should be classes, check their files.")


def _refuse_unread_split(unread: list[File], title: str) -> None:
    """A seeded split in place of the official one would give scores that match no paper."""
    lists = [f for f in unread if f.suffix in (".mat", ".pkl") and split_in_name(f.stem)]
    if not {"train"} < {split_in_name(file.stem) for file in lists}:
        lists = [f for f in unread if (f.stem, f.suffix) == ("train_test_split", ".txt")]
    if lists:
        raise StreamStoreError(
            f"{title}: {format_files(lists)} seem to give its split, in a format that `add` does "
            "not read. Save their paths as train.txt and test.txt, or pass --label-file none for "
            "a seeded split."
        )


def _meanings_of_file_names(
    meanings: dict[File, FolderMeaning], find_masks: bool
) -> dict[File, FolderMeaning]:
    """Finds the files that are another's mask, and splits that file names give, as test_01.jpg."""
    stems = {(item.parts[:-1], item.stem) for item in meanings}
    changed = {}
    for item, meaning in meanings.items():
        mask = find_masks and _MASK.fullmatch(item.stem)
        if mask and (item.parts[:-1], mask[1]) in stems:
            changed[item] = meaning._replace(unused="each is the mask of another image")
    rest = {
        i: meaning for i, meaning in meanings.items() if i not in changed and not meaning.unused
    }
    if all(not meaning.split and split_in_name(item.stem) for item, meaning in rest.items()):
        splits = {item: split_in_name(item.stem) for item in rest}
        if {"train"} < set(splits.values()):
            changed |= {item: rest[item]._replace(split=splits[item]) for item in rest}
    return changed


def _choose_label_source(
    layout: FolderLayout, meanings: dict[File, FolderMeaning], listings: Listings, draft: PlanDraft
) -> tuple[bool, dict[str, str]]:
    """Returns whether the folders name the classes, and the folder for each label of a listing."""
    settings, title, names = draft.settings, draft.title, format_files(listings.files)
    listed = {item: label_text(entry.label) for item, entry in listings.entries.items()}
    listed = {item: label for item, label in listed.items() if label not in ("", "-1")}
    has_labels = any(entry.label is not None for entry in listings.entries.values())
    if listings.problem and listings.files and not has_labels:
        has_unlabelled = any(not meanings[item].label for item in listings.entries)
        if "class" not in layout.roles or settings.label_column or has_unlabelled:
            raise StreamStoreError(listings.problem)
        warn(
            "label-file-unused", f"The folders give the classes; --label-column would use {names}."
        )
    if "class" not in layout.roles:
        if has_labels:
            return False, {}
        raise NoLabels(
            f"{title}: {layout.doubt or 'its layout has no class'}, and no table labels its files. "
            f"Say what each level of {layout.example or 'the folders'} means with --layout, as in "
            "domain/class, class/group, class or */class, where * skips a level. Or name a table "
            "of labels with --label-file. Labels in the files' names need such a table, or a "
            "source of your own."
            + (" If all belong to one class, name it with --label." if draft.is_addition else "")
        )
    pairs = {(label, str(meanings[i].label)) for i, label in listed.items() if meanings[i].label}
    if len(pairs) == len(folder_names := dict(pairs)) == len(set(folder_names.values())):
        return True, folder_names
    if settings.layout and (settings.label_column or settings.label_files):
        raise StreamStoreError(
            f"{title}: the labels in {names} do not match the class folders of --layout. Put * in "
            "place of class there to use those labels."
        )
    if settings.layout:
        warn(
            "labels-differ-from-folders",
            f"{title}: the labels in {names} differ from the folders'.",
        )
        draft.state(label_files=None, label_column=None)  # Stating these would make it an error.
        return True, {}
    if not listings.trusted:
        raise StreamStoreError(
            f"{title}: the labels in {names} do not match its folders. Pass --label-file with "
            "those files to use them, or --label-file none to use the folders."
        )
    if not (settings.label_files or settings.label_column):
        flags = [flag("label-file", *map(str, listings.files)), "--label-file none"]
        draft.guess("label-file", f"the classes are those in {names}, and not the folders", flags)
    return False, {}


def _describe(
    layout: FolderLayout,
    listings: Listings,
    by_folder: bool,
    splits_by_folder: bool,
    noun: str,
    draft: PlanDraft,
) -> None:
    roles = "/".join(role if by_folder or role != "class" else "*" for role in layout.roles)
    draft.state(layout=roles or None)
    draft.state(label_files=list(map(str, listings.files)) or ["none"])
    if (
        layout.alternatives
        and by_folder
        and not any(e.label is not None for e in listings.entries.values())
    ):
        flags = [flag("layout", each) for each in (roles, *layout.alternatives)]
        draft.guess("layout", f"the folders {layout.example} are {roles}", flags)
    if roles.strip("*/"):
        draft.read_as.append(f"{noun} in folders laid out as {roles}")
    if layout.merged and by_folder:
        draft.read_as.append(f"deeper folders, such as {layout.merged}, only hold {noun}")
    if listings.files:
        draft.read_as.append(f"{noun} listed in {format_files(listings.files)}")
    draft.split_source = "its folders' names" if "split" in layout.roles else "its files' names"
    if not splits_by_folder and any(entry.split is not None for entry in listings.entries.values()):
        draft.split_source = "those listings"
    draft.typed_labels = not by_folder
