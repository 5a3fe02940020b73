"""Reads the methods of `compare` from its flags, such as `Ours=er(memory=200,500, detector=z)`."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.text import format_options
from stream_store.commands.flags import parse_value
from stream_store.evaluation.options import DEFAULTS
from stream_store.learners.tags import get_tags

Grid = dict[str, list[Any]]
_TITLE = r"(?:(?P<title>(?:[^=()]|\([^()]*\))+)=)?"  # It ends at an = outside brackets.
_METHOD = re.compile(_TITLE + r"(?P<name>[^=()]+)(?:\((?P<options>.*)\))?", re.S)
_OPTION = re.compile(r"(?:^|[,;\s]+)([A-Za-z_][\w.-]*)\s*=\s*")
_VALUE = re.compile(r'(?:\[[^\]]*\]|\{[^}]*\}|"[^"]*"|[^,;])+')  # [a, b] or {a, b} is one value.


def parse_methods(
    learners: Iterable[str],
    learner_options: Iterable[str] | None,
    detector: str | None,
    detector_options: Iterable[str] | None,
    plotted: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Returns the `methods` of `compare`. Each learner gets those shared options that it takes.

    Each value of a `plotted` option gives a method of its own, instead of a point of a grid.
    """
    from stream_store._util.methods import takes
    from stream_store.experiments.method_spec import learner_spec

    shared, for_detectors = (
        _parse_options(learner_options or ()),
        _parse_options(detector_options or ()),
    )
    methods, unused = list[dict[str, Any]](), set(shared)
    without: dict[str, list[str]] = {}  # The learners that lack each shared option.
    for text in (part for given in learners for part in _split_learners(given)):
        title, name, own_options = _parse_method(text)
        factory = learner_spec(name).factory
        applicable = {key: values for key, values in shared.items() if takes(factory, key)}
        for key in shared.keys() - applicable.keys():
            without.setdefault(key, []).append(title or name)
        unused -= applicable.keys() - own_options.keys()
        method: dict[str, Any] = {"title": title, "learner": name}
        if not get_tags(factory).restarts_each_task:
            method["detector"] = detector
        if own_options.get("detector", [method.get("detector")])[0]:
            applicable |= {f"detector.{key}": values for key, values in for_detectors.items()}
        methods += _one_for_each_value(method, applicable | own_options, own_options, plotted)
    if unused:
        raise StreamStoreError(
            f"none of these learners has the option {min(unused)!r}, or each sets its own."
        )
    if for_detectors and not any(each.get("detector") for each in methods):
        raise StreamStoreError("detector options need a detector.")
    for key, names in without.items():
        warn(
            "option-not-for-all-learners",
            f"{key} is not an option of {', '.join(names)}, so it is set only for the others.",
        )
    return methods


def built_in_modules(learners: Iterable[str]) -> list[str]:
    """Returns the modules of the built-in learners that some `--learner` flags name."""
    from stream_store.learners import BUILT_IN

    names = [_parse_method(text)[1] for given in learners for text in _split_learners(given)]
    return [BUILT_IN[name].partition(":")[0] for name in names if name in BUILT_IN]


def _one_for_each_value(
    method: dict[str, Any], options: Grid, own_options: Grid, plotted: Collection[str]
) -> Iterator[dict[str, Any]]:
    """Yields the method with its options, once for each combination of the plotted values."""
    varied = [key for key in options if key in plotted and len(options[key]) > 1]
    for values in itertools.product(*(options[key] for key in varied)):
        point, title = dict(zip(varied, values, strict=True)), method["title"]
        if point and title:
            title = f"{title} ({format_options(point)})"
        elif point:
            fixed = {key: listed[0] for key, listed in own_options.items() if len(listed) == 1}
            title = f"{method['learner']}({format_options(fixed | point)})"
        remaining = options | {key: [value] for key, value in point.items()}
        # `batch_size` is the run's here, as it is for the flag of that name.
        of_run = [key for key in own_options if key in ("detector", "choose_by", *DEFAULTS)]
        keys = {key: _single_value(key, remaining.pop(key)) for key in of_run}
        yield method | {"title": title} | keys | _sort_options(remaining)


def _split_learners(text: str) -> list[str]:
    """Splits a plain list such as `ncm,slda` into its learners."""
    return [text] if "(" in text or "=" in text else [n for n in text.split(",") if n.strip()]


def _parse_method(text: str) -> tuple[str | None, str, Grid]:
    """Parses `Title=name(options)` into its three parts."""
    found = _METHOD.fullmatch(text.strip())
    if not found:
        raise StreamStoreError(
            f"--learner takes a name, as in slda, or a name with options, as in "
            f"'slda(shrinkage=0.001,0.1)'; got {text!r}."
        )
    title = found["title"]
    return title and title.strip(), found["name"].strip(), _parse_options([found["options"] or ""])


def _parse_options(texts: Iterable[str]) -> Grid:
    """Parses texts such as `a=1,2, b=3` into lists of values by name."""
    grid: Grid = {}
    for text in texts:
        before, *pieces = _OPTION.split(text.strip())
        if before:
            raise StreamStoreError(f"options are written as KEY=VALUE,VALUE; got {text!r}.")
        for key, listed in zip(pieces[::2], pieces[1::2], strict=True):
            values = [parse_value(each.strip()) for each in _VALUE.findall(listed) if each.strip()]
            if not values:
                raise StreamStoreError(f"{key} has no value in {text!r}.")
            grid.setdefault(key.replace("-", "_"), []).extend(values)
    return grid


def _single_value(key: str, values: list[Any]) -> Any:
    if len(values) > 1:
        raise StreamStoreError(f"{key} takes one value. List the learner once for each.")
    return values[0]


def _sort_options(options: Grid) -> dict[str, Any]:
    """Sorts options into the learner's, the detector's, and the grid, which has several values."""
    found: dict[str, Any] = {"learner_options": {}, "detector_options": {}, "grid": {}}
    for key, values in options.items():
        if len(values) > 1:
            found["grid"][key] = values
        elif key.startswith("detector."):
            found["detector_options"][key.removeprefix("detector.")] = values[0]
        else:
            found["learner_options"][key] = values[0]
    return found
