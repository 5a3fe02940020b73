"""Reads the methods of `compare` from its flags, such as `Ours=er(memory=200,500, detector=z)`."""

import re
from collections.abc import Iterable
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store.commands.flags import typed
from stream_store.evaluation.options import DEFAULTS
from stream_store.learners.tags import get_tags

Grid = dict[str, list[Any]]
_TITLE = r"(?:(?P<title>(?:[^=()]|\([^()]*\))+)=)?"  # ends at an = outside brackets
_METHOD = re.compile(_TITLE + r"(?P<name>[^=()]+)(?:\((?P<options>.*)\))?", re.S)
_OPTION = re.compile(r"(?:^|[,;\s]+)([A-Za-z_][\w.-]*)\s*=\s*")
_VALUE = re.compile(r'(?:\[[^\]]*\]|\{[^}]*\}|"[^"]*"|[^,;])+')  # [a, b] and {a, b} are one each


def methods_from(
    learners: Iterable[str],
    learner_options: Iterable[str] | None,
    detector: str | None,
    detector_options: Iterable[str] | None,
) -> list[dict[str, Any]]:
    """Each learner with its own options, and with those of the shared ones that it has."""
    from stream_store._util.methods import takes
    from stream_store.experiments.method_spec import learner_spec

    shared, for_detectors = _options(learner_options or ()), _options(detector_options or ())
    methods, unused = [], set(shared)
    without: dict[str, list[str]] = {}  # the learners that lack each shared option
    for text in (part for given in learners for part in _separated(given)):
        title, name, own = _parts(text)
        factory = learner_spec(name).factory
        fitting = {key: values for key, values in shared.items() if takes(factory, key)}
        for key in shared.keys() - fitting.keys():
            without.setdefault(key, []).append(title or name)
        unused -= fitting.keys() - own.keys()
        method: dict[str, Any] = {"title": title, "learner": name}
        if not get_tags(factory).restarts_each_task:
            method["detector"] = detector
        # `batch_size` is the run's here, as it is for the flag of that name.
        for key in [key for key in own if key in ("detector", "choose_by", *DEFAULTS)]:
            method[key] = _only(key, own.pop(key))
        if method.get("detector"):
            fitting |= {f"detector.{key}": values for key, values in for_detectors.items()}
        methods.append(method | _divided(fitting | own))
    if unused:
        raise StreamStoreError(
            f"none of these learners has the option {min(unused)!r}, or each sets its own."
        )
    if for_detectors and not any(each.get("detector") for each in methods):
        raise StreamStoreError("detector options need a detector.")
    for key, names in without.items():
        warn(
            "option-not-for-all-learners",
            f"{key} is no option of {', '.join(names)}, so it is set only for the others.",
        )
    return methods


def _separated(text: str) -> list[str]:
    """`ncm,slda` is two learners."""
    return [text] if "(" in text or "=" in text else [n for n in text.split(",") if n.strip()]


def _parts(text: str) -> tuple[str | None, str, Grid]:
    found = _METHOD.fullmatch(text.strip())
    if not found:
        raise StreamStoreError(
            f"--learner takes a name, as in slda, or a name with options, as in "
            f"'slda(shrinkage=0.001,0.1)'; got {text!r}."
        )
    title = found["title"]
    return title and title.strip(), found["name"].strip(), _options([found["options"] or ""])


def _options(texts: Iterable[str]) -> Grid:
    """From `a=1,2, b=3`."""
    grid: Grid = {}
    for text in texts:
        before, *pieces = _OPTION.split(text.strip())
        if before:
            raise StreamStoreError(f"options are written as KEY=VALUE,VALUE; got {text!r}.")
        for key, listed in zip(pieces[::2], pieces[1::2], strict=True):
            values = [typed(each.strip()) for each in _VALUE.findall(listed) if each.strip()]
            if not values:
                raise StreamStoreError(f"{key} has no value in {text!r}.")
            grid.setdefault(key.replace("-", "_"), []).extend(values)
    return grid


def _only(key: str, values: list[Any]) -> Any:
    if len(values) > 1:
        raise StreamStoreError(f"{key} takes one value. List the learner once for each.")
    return values[0]


def _divided(options: Grid) -> dict[str, Any]:
    """An option with several values is a grid."""
    found: dict[str, Any] = {"learner_options": {}, "detector_options": {}, "grid": {}}
    for key, values in options.items():
        if len(values) > 1:
            found["grid"][key] = values
        elif key.startswith("detector."):
            found["detector_options"][key.removeprefix("detector.")] = values[0]
        else:
            found["learner_options"][key] = values[0]
    return found
