"""Recognises the names of splits, as datasets spell them, and tells them from class names."""

import re
from collections.abc import Iterable

SPLITS = ("train", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "validation"),
}
# These words may stand beside a split's name, as in train_set, test2017 and train-00000-of-00002.
_FILLER = re.compile(r"set|data|dataset|split|images?|imgs?|files|part|shard|of|final|\d+")


def words_of(name: object) -> list[str]:
    """Splits a name into lower-case words. "TrainImages_2" gives "train", "images" and "2"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)[:200])
    spaced = re.sub(r"(?i)(train|test|val|dev)(set|data)\b", r"\1 \2", spaced)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def split_of_name(name: object) -> str | None:
    """Returns the split that a whole name stands for. "bullet_train" and "test_tube" give None."""
    words = [word for word in words_of(name) if not _FILLER.fullmatch(word)]
    return _WORDS.get(words[0]) if len(words) == 1 else None


def split_in_name(name: object) -> str | None:
    """Returns the split that a name mentions, as in "sketch_train", if it mentions exactly one."""
    found = {_WORDS[word] for word in words_of(name) if word in _WORDS}
    return found.pop() if len(found) == 1 else None


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Returns the split of each name that is one, including pairs like seg_train and seg_test."""
    names = list(names)
    plain = {name: split for name in names if (split := split_of_name(name))}
    if "train" in plain.values():
        return plain | evaluation_as_test(plain)
    families: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        if split := split_in_name(name):
            rest = tuple(w for w in words_of(name) if w not in _WORDS and not _FILLER.fullmatch(w))
            families.setdefault(rest, {})[name] = split
    whole = [each for each in families.values() if {"train"} < set(each.values())]
    found = whole[0] if len(whole) == 1 else plain
    return found | evaluation_as_test(found)


def evaluation_as_test(splits: dict[str, str]) -> dict[str, str]:
    """Maps an "evaluation" split to test, if there is a validation split but no test split."""
    held_out = [name for name, split in splits.items() if split == "validation"]
    tests = [name for name in held_out if {"eval", "evaluation"} & set(words_of(name))]
    if "test" in splits.values() or len(tests) == len(held_out):
        return {}
    return dict.fromkeys(tests, "test")
