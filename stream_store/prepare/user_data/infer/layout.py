"""Infers what each level of folders means: a split, a domain or a class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection as Names
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.split_names import split_in_name, words_of
from stream_store._util.text import format_names
from stream_store.prepare.user_data.infer.draft import PlanDraft

Folder = tuple[str, ...]

# These match folders that only hold the images, and folders beside those, such as masks.
_HOLDER = re.compile(
    r"(?i)(jpe?g|png|raw|all|labell?ed)?[ _-]?(images?|imgs?|jpe?gs?|pngs?|bmp|files|data)"
    r"|audios?|wavs?|flac|recordings"
)
_BESIDE = re.compile(r"(?i).*(mask|annot|segment|trimap|ground.?truth|label|thumb|depth).*|gt|msk")
_BATCH = re.compile(
    r"(?i)(.*[ _-])?(batch|part|set|shard|chunk|fold|folder|session|day|trip|shoot|roll|take|"
    r"video|vid|clip|seq|images?|imgs?)[ _-]?(\d+|(?<=[ _-])[a-z])|(19|20)\d\d([ _-]?\d\d){0,2}"
)
_SPECIMEN = re.compile(r"(?i)(sample|specimen|instance|subject|patient|person)[ _-]?(\d+|[a-z])")
_DOMAINS = {
    *("photo", "photos", "art", "cartoon", "sketch", "sketches", "painting", "clipart", "product"),
    *("real", "infograph", "quickdraw", "drawing", "synthetic", "amazon", "webcam", "dslr"),
    *("caltech", "labelme", "pascal", "voc", "sun", "mnist", "svhn", "usps", "domain", "location"),
    *("spring", "summer", "autumn", "winter", "dim", "sunny", "cloudy", "rainy", "snowy", "foggy"),
    *("day", "night", "indoor", "outdoor", "site", "camera", "hospital", "source", "target"),
}


class FolderMeaning(NamedTuple):
    """What its folders say about a file. If `unused` is set, it says why the file is left out."""

    split: str | None = None
    domain: str | None = None
    label: str | None = None
    group: str | None = None
    unused: str | None = None


@dataclass
class FolderLayout:
    """The meaning of each level of folders, and of each folder.

    Attributes:
        roles: "split", "domain", "class", "group" or "*" for each level.
        doubt: Why no level is the class, if none is.
        alternatives: Other layouts that the structure allows, if the roles are a guess.
        has_named_splits: Whether the user's `split_names` are names of these folders.
        example: A folder's path, without the levels that carry no meaning.
        merged: A folder that lies deeper than the levels, if there is one.
    """

    roles: list[str]
    doubt: str = ""
    alternatives: list[str] = field(default_factory=list)
    meanings: dict[Folder, FolderMeaning] = field(default_factory=dict)
    has_named_splits: bool = False
    example: str = ""
    merged: str = ""


def infer_layout(folders: Counter[Folder], draft: PlanDraft) -> FolderLayout:
    """Returns the user's layout, or infers one. `folders` counts the files in each folder."""
    given, paths = draft.settings.layout, _without_wrappers(folders)
    if given:
        layout = FolderLayout(given.split("/"))
        if max(map(len, paths.values())) < len(layout.roles):
            paths = _with_wrappers(paths, layout.roles)
        if max(map(len, paths.values())) < len(layout.roles):
            raise StreamStoreError(
                f"{draft.title}: --layout {given} has more levels than the folders, such as "
                f"{'/'.join(max(folders, key=lambda path: len(path))) or '.'}."
            )
        if layout.roles[-1] != "*" and "class" in layout.roles:
            _warn_of_merged_level(paths.values(), given, draft.title)
    elif draft.is_addition and len(folders) == 1 and _may_be_class(only := next(iter(folders))):
        layout, paths = FolderLayout(["class"]), {only: only[-1:]}
    else:
        counts: Counter[Folder] = Counter()
        for folder, path in paths.items():
            counts[path] += folders[folder]
        layout = _infer_roles(counts, draft)
    splits = {}
    if "split" in layout.roles:
        names = _names(paths.values(), layout.roles.index("split"))
        splits = draft.splits_among(names)
        layout.has_named_splits = any(map(draft.named_split, names))
        if "train" not in splits.values():
            raise StreamStoreError(
                f"{draft.title}: none of the folders {format_names(names)} is named as a training "
                "split. Name the splits, as in --split-names test=B or train=A,test=B."
            )
    beside = FolderMeaning(unused="they lie beside the dataset's own folders")
    for folder in folders:
        layout.meanings[folder] = (
            _meaning(paths[folder], layout.roles, splits) if folder in paths else beside
        )
    deeper = (path for path in paths.values() if len(path) > len(layout.roles))
    layout.merged = "/".join(next(deeper, ())) if "class" in layout.roles else ""
    layout.example = "/".join(max(paths.values(), key=lambda path: len(path)))
    return layout


def _may_be_class(folder: Folder) -> bool:
    return bool(folder) and not _HOLDER.fullmatch(folder[-1]) and not split_in_name(folder[-1])


def _with_wrappers(folders: Names[Folder], roles: list[str]) -> dict[Folder, Folder]:
    """Aligns a layout that also counts wrapper folders, where most of its levels vary."""
    varies = [len(_names(folders, level)) > 1 for level in range(max(map(len, folders)))]
    starts = [s for s in range(len(varies) - len(roles) + 1) if not any(varies[:s])]

    def fit(start: int) -> int:
        return sum(varies[start + level] for level, role in enumerate(roles) if role != "*")

    start = max(starts, key=fit, default=0)
    return {folder: folder[start:] for folder in folders}


def _warn_of_merged_level(paths: Names[Folder], layout: str, title: str) -> None:
    """Warns if a layout is one level short, because that merges the real classes."""
    depth = len(layout.split("/"))
    inside = defaultdict(set)
    for path in paths:
        if len(path) > depth and not _BATCH.fullmatch(path[depth]):
            inside[path[:depth]].add(path[depth])
    for folder, names in inside.items():
        if len(names) > 1:
            warn(
                "folders-merged",
                f"{title}: --layout {layout} merges the folders in {'/'.join(folder)}, such as "
                f"{format_names(sorted(names))}. If they are classes or domains, add a level.",
            )
            return


def _meaning(path: Folder, roles: list[str], splits: dict[str, str]) -> FolderMeaning:
    names = defaultdict(list)
    for role, name in zip(roles, path, strict=False):
        names[role].append(name)
    if names["split"] and names["split"][0] not in splits:
        return FolderMeaning(unused="their folder is no training, validation or test split")
    split = splits[names["split"][0]] if names["split"] else None
    # A class that is joined from several levels may have fewer. Any other level must be there.
    if set(roles[len(path) :]) - {"class", "*"} or ("class" in roles and not names["class"]):
        return FolderMeaning(split)
    return FolderMeaning(split, *("/".join(names[r]) or None for r in ("domain", "class", "group")))


def _without_wrappers(folders: Names[Folder]) -> dict[Folder, Folder]:
    """Maps each folder to its path without wrappers such as `images` or the second `test`.

    Folders of masks and second copies of the dataset are left out.
    """
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    beside = set()
    for parent, names in children.items():
        extra = {name for name in names if _BESIDE.fullmatch(name)}
        if len(names - extra) == 1 and _HOLDER.fullmatch(min(names - extra)):
            beside |= {(*parent, name) for name in extra}
            names.difference_update(extra)
        for name in sorted(names):  # Some downloads hold the dataset again, one level down.
            if len(names) > 2 and children.get((*parent, name), set()) >= names - {name}:
                beside.add((*parent, name))
                names.remove(name)
    paths = {}
    for folder in folders:
        path: Folder = ()
        for depth, name in enumerate(folder):
            parent = folder[:depth]
            if (*parent, name) in beside:
                break
            repeats = bool(path) and (
                name == path[-1] or bool(split_in_name(name) and split_in_name(path[-1]))
            )
            says_nothing = not path or repeats or _HOLDER.fullmatch(name)
            if len(children[parent]) > 1 or not says_nothing:
                path += (name,)
        else:
            paths[folder] = path
    return paths


def _names(paths: Names[Folder], level: int) -> list[str]:
    return sorted({path[level] for path in paths if len(path) > level})


def _infer_roles(paths: dict[Folder, int], draft: PlanDraft) -> FolderLayout:
    level, trained = None, Counter(paths)
    for each in range(max(map(len, paths))):
        names = _names(paths, each)
        splits = draft.splits_among(names)
        trains = [path for path in paths if len(path) > each and splits.get(path[each]) == "train"]
        # `train` alone may well be a class, unless it has classes inside it.
        if trains and (len(set(splits.values())) > 1 or len(splits) == len(names) > 1):
            level, trained = each, Counter()
            for path in trains:
                trained[path[:each] + path[each + 1 :]] += paths[path]
            break
        strays = [name for name in names if name not in splits]
        if each == 0 and strays and any(len(path) > 1 for path in trains):
            return FolderLayout([], f"{strays[0]} lies beside a training folder, but is no split")
    roles, doubt = _class_levels(trained)
    if level is not None and len(_names(trained, level)) == 1 < len(_names(paths, level + 1)):
        # Anomaly datasets train on `good` alone. Are the objects the classes, or the defects?
        inner = _names(paths, level + 1)
        if level and roles == ["class"] and not all(map(_BATCH.fullmatch, inner)):
            roles, doubt = [], f"the classes could be the top folders, or {format_names(inner)}"
    readings = [roles]
    # With the same subfolders in several folders, either level could be the class.
    pairs = {path[:2] for path in trained if len(path) > 1}
    if roles and len(pairs) > len({second for _, second in pairs}) > 1:
        readings += [
            r for r in (["class", "domain"], ["domain", "class"], ["class", "class"]) if r != roles
        ]
    if level is not None:
        for each_roles in readings:
            each_roles += ["*"] * (level - len(each_roles))
            each_roles.insert(level, "split")
    return FolderLayout(roles, doubt, ["/".join(each) for each in readings[1:]])


def _class_levels(paths: Counter[Folder]) -> tuple[list[str], str]:
    """Returns the roles of the levels that are not splits, or the reason that they are unclear."""
    inside: dict[str, set[str]] = {top: set() for top in _names(paths, 0)}
    for path in paths:
        if len(path) > 1:
            inside[path[0]].add(path[1])
    tops, seconds = list(inside), _names(paths, 1)
    if len(tops) < 2:
        return [], "its folders do not give at least two classes"
    holders = [top for top in tops if _HOLDER.fullmatch(top) or _BESIDE.fullmatch(top)]
    mostly_holders = any(map(_HOLDER.fullmatch, tops)) and 2 * len(holders) >= len(tops)
    numbered_parts = all(_BATCH.fullmatch(top) and not top.isdecimal() for top in tops)
    if mostly_holders or numbered_parts:
        return [], f"the folders {format_names(tops)} do not look like classes"
    shared = [n for n, count in Counter(n for s in inside.values() for n in s).items() if count > 1]
    direct = sum(count for path, count in paths.items() if len(path) == 1)
    mostly_direct = 2 * direct >= paths.total() or all((top,) in paths for top in tops)
    if len(seconds) < 2 or (mostly_direct and len(shared) < 2) or direct > 0.9 * paths.total():
        return ["class"], ""
    if not _are_domains(tops) and (_are_domains(seconds) or all(map(_BATCH.fullmatch, seconds))):
        return ["class"], ""
    # Classes under every domain, or domains under every class? There are usually more classes.
    contexts = sum(_are_domains([name]) for name in seconds) >= len(seconds) / 4
    alike = (
        not contexts
        and not all(map(_SPECIMEN.fullmatch, seconds))
        and all(names == set(seconds) for names in inside.values())
        and len(seconds) > len(tops)
    )
    if alike or (_are_domains(tops) and 2 * len(shared) >= len(seconds)):
        thirds = _names(paths, 2)
        if len(thirds) < 2 or all(map(_BATCH.fullmatch, thirds)):
            return ["domain", "class"], ""
    return [], f"the classes could be {format_names(tops)}, or the folders inside those"


def _are_domains(names: list[str]) -> bool:
    return 2 * sum(bool(_DOMAINS.intersection(words_of(name))) for name in names) > len(names)
