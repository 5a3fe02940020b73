"""Infers which arrays of an .npz or HDF5 file are the features and labels of which split."""

import re

from stream_store._util.errors import StreamStoreError
from stream_store._util.split_names import split_of_name
from stream_store._util.text import format_names
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.plan import ArrayPlan, Side
from stream_store.prepare.user_data.readers.arrays import open_arrays

_ROLES = {
    **dict.fromkeys(("x", "features", "feats", "embeddings", "data"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "label"),
    **dict.fromkeys(("domain", "domains"), "domain"),
}


def plan_arrays(file: File, split: Side | None, draft: PlanDraft) -> tuple[ArrayPlan, ...]:
    """Plans each split of a file. It understands x, x_train, train_x and train/x, in any case."""
    keys, load = open_arrays(file)
    roles = ("label", "domain", "time", "group")
    draft.applied |= {f"{role}_column" for role in roles}
    chosen = {role: names[0].lower() for role in roles if (names := draft.settings.columns(role))}
    if len(draft.settings.columns("label")) > 1:
        raise StreamStoreError(f"{file.where} holds arrays, so it takes one --label-column.")
    splits: dict[str | None, dict[str, str]] = {}
    for key in sorted(keys):
        own_split, rest = _split_and_rest(key)
        role = None if _ROLES.get(rest) in chosen else _ROLES.get(rest)
        role = next((each for each, name in chosen.items() if name in (rest, key.lower())), role)
        if role and (other := splits.setdefault(own_split, {}).setdefault(role, key)) != key:
            raise StreamStoreError(
                f"{file.where}: {other!r} and {key!r} could each be {role}. Keep one."
            )
    for name, arrays in list(splits.items()):
        is_hidden = name in ("test", "validation") and "label" not in arrays and "train" in splits
        if is_hidden or not arrays.keys() & {"x", "label"}:
            del splits[name]
    if not splits or any(not {"x", "label"} <= arrays.keys() for arrays in splits.values()):
        raise StreamStoreError(
            f"{file.where} has the arrays {', '.join(keys[:40]) or '(none)'}. It needs x and "
            f"{chosen.get('label', 'y')}, or x_train, y_train, x_test and y_test. --label-column "
            "names other labels."
        )
    ordered = sorted(splits, key=lambda name: name not in (None, "train"))
    used = [key for name in ordered for key in splits[name].values()]
    draft.read_as.append(f"the arrays {format_names(used)}")
    if unused := [key for key in keys if key not in used]:
        draft.left_out.append(f"the arrays {format_names(unused)}")
    if len(splits) > 1:
        draft.split_source = "the arrays' names"
    draft.split_values |= set(filter(None, ordered))
    return tuple(ArrayPlan(file.where, load, splits[name], name or split) for name in ordered)


def feature_keys(keys: list[str]) -> list[str]:
    """Returns the names of the arrays of features. A file's only array is one, by any name."""
    named = [key for key in sorted(keys) if _ROLES.get(_split_and_rest(key)[1]) == "x"]
    return keys if len(keys) == 1 else named


def _split_and_rest(key: str) -> tuple[str | None, str]:
    """Returns the split that an array's name mentions, and the rest of the name."""
    words = re.split(r"[_/ .-]+", key.lower())
    split = next(filter(None, map(split_of_name, words)), None)
    return split, "_".join(word for word in words if not split_of_name(word))
