"""The flags that commands share, and how their text is parsed.

Commands import the library only when they run, which keeps `--help` quick.
"""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stream_store
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json
from stream_store._util.messages import command_line_output, warn
from stream_store.evaluation.options import DESCRIPTIONS, RunOptions

if TYPE_CHECKING:
    from stream_store import Store, Stream

MAX_SEEDS = 10_000


def run_option(name: str) -> Any:
    """Returns the flag for a field of `RunOptions`."""
    return typer.Option(f"--{name.replace('_', '-')}", help=DESCRIPTIONS[name])


Root = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The store. [default: $STREAM_STORE_ROOT, then data]"),
]
Quiet = Annotated[
    bool,
    typer.Option("--quiet", "-q", help="Hide progress bars and messages, except for warnings."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StreamName = Annotated[
    str,
    typer.Argument(
        metavar="STREAM", help="A recipe, a lock file, or feature sets joined by commas."
    ),
]
Seed = Annotated[
    int | None,
    typer.Option(metavar="N", help="The stream's seed. [default: 0, or the lock file's]"),
]
Seeds = Annotated[
    str | None,
    typer.Option(
        "--seeds",
        "--seed",
        metavar="0-4",
        help="One seed, a range, or several joined by commas. [default: 0, or the lock file's]",
    ),
]
Folder = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="The folder for stored runs and statistics. [default: the store]"
    ),
]
DetectorOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--detector-option",
        "-D",
        metavar="KEY=VALUE",
        help="An option of the detector, such as statistic=energy.",
    ),
]
Dummy = Annotated[
    str | None,
    typer.Option(
        metavar="STREAM",
        help="The stream on which detectors are tuned. [default: this one, with other seeds]",
    ),
]
BatchSize = Annotated[int, run_option("batch_size")]
Device = Annotated[str, run_option("device")]


def _count(what: str) -> Any:
    return typer.Option(metavar="N", help=f"The number of {what}. [default: the recipe's]")


@dataclasses.dataclass(frozen=True)
class StreamFlags:
    """The flags that choose a store and change a recipe."""

    permutations: Annotated[int | None, _count("permuted tasks for each set")] = None
    rotations: Annotated[int | None, _count("rotated tasks for each set")] = None
    tasks: Annotated[int | None, _count("tasks")] = None
    layers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="-2,-1", help="Which stored layers to give. It can be repeated. [default: all]"
        ),
    ] = None
    concat: Annotated[
        bool | None,
        typer.Option("--concat/--no-concat", help="Join sets of the same rows side by side."),
    ] = None
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A stream option, such as increments=10."),
    ] = None
    root: Root = None

    @property
    def store(self) -> "Store":
        """The chosen store."""
        return stream_store.Store(self.root)

    def overrides(self) -> dict[str, Any]:
        """Returns the recipe's options that the flags change."""
        from stream_store.streams.recipe import Recipe

        named = {
            "permutations": self.permutations,
            "rotations": self.rotations,
            "tasks": self.tasks,
            "layers": ",".join(self.layers) if self.layers else None,
            "concat": self.concat,
        }
        given = {key: value for key, value in named.items() if value is not None}
        changes = parse_pairs("--set", self.changes, "blur=0.2")
        for key, value in changes.items():
            another = re.search(r"[,;\s](\w+)=", value)
            if another and another[1] in Recipe.model_fields:
                raise StreamStoreError(f"give {key} and {another[1]} each a --set of its own.")
            if key in given:
                _warn_repeated(key, value)
        return given | changes

    def stream(self, name: str, seed: int | None = None) -> "Stream":
        """Opens a recipe, a lock file or some feature sets."""
        from stream_store.project.recipes import make_stream

        if not _is_lock_file(name):
            return make_stream(self.store.root, name, seed or 0, self.overrides())
        stream = self.store.load(name)
        if seed not in (None, stream.seed) or self.overrides():
            raise StreamStoreError(
                f"a lock file fixes its seed ({stream.seed}), its tasks and its layers. Leave "
                "those options out, or name the recipe instead."
            )
        return stream

    def streams(self, name: str, seeds: str | None) -> list["Stream"]:
        """Opens a recipe, a lock file or some feature sets, once for each seed."""
        if seeds is None:
            return [self.stream(name)]
        wanted = parse_seeds(seeds)
        # A lock file gives its recipe, features and concepts to the other seeds.
        stream = self.stream(name, None if _is_lock_file(name) else wanted[0])
        return [stream if seed == stream.seed else stream.with_seed(seed) for seed in wanted]

    def dummies(self, name: str | None) -> list["Stream"] | None:
        """Opens the `--dummy` stream under the dummy seeds. The other flags do not apply to it."""
        from stream_store.evaluation.recordings import dummy_streams

        if name and (changed := ", ".join(self.overrides())):
            warn(
                "dummy-keeps-recipe",
                f"The dummy {name} keeps its own recipe: only what is scored gets {changed}.",
            )
        return dummy_streams(StreamFlags(root=self.root).stream(name)) if name else None

    def work_folder(self, given: Path | None) -> Path:
        """Returns the folder for results: the given one, or else the store."""
        if given and given.is_file():
            raise StreamStoreError(f"--folder takes a folder, and {given} is a file.")
        if not isinstance(folder := given or self.store.root, Path):
            raise StreamStoreError(f"{folder} is only read. Give --folder DIR for the results.")
        return folder


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that commands share, which Typer cannot declare as a group.

    Every command gets `--quiet`. A parameter whose type is a dataclass becomes one flag for each
    field, and the command receives their values as one object.
    """
    parameters = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if not dataclasses.is_dataclass(parameter.annotation):
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        groups[parameter.name] = parameter.annotation
        for field in dataclasses.fields(parameter.annotation):
            hint: Any = field.type
            if parameter.annotation is RunOptions:
                optional = float | None if field.name == "tune_on" else int | None
                plain = optional if field.default is None else type(field.default)
                hint = Annotated[plain, run_option(field.name)]
            flag = parameter.replace(name=field.name, default=field.default, annotation=hint)
            parameters.append(flag.replace(kind=parameter.KEYWORD_ONLY))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters.append(inspect.Parameter("quiet", keyword, default=False, annotation=Quiet))

    @functools.wraps(command)
    def call(quiet: bool, **given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
        with command_line_output(quiet):
            command(**given)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def parse_seeds(text: str) -> list[int]:
    """Reads 3, 0-4 or 0,2,5-7."""
    seeds: list[int] = []
    for part in re.split(r"[,;\s]+", re.sub(r"\s*(-|\u2013|\.\.)\s*", "-", text.strip("[], "))):
        ends = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span:
            raise StreamStoreError(f"seeds are written as 3, 0-4 or 0,2,5-7; got {text!r}.")
        if len(seeds) + len(span) > MAX_SEEDS:
            raise StreamStoreError(f"{text!r} is more than the limit of {MAX_SEEDS:,} seeds.")
        seeds += span
    return list(dict.fromkeys(seeds))


def parse_pairs(flag: str, given: Iterable[str] | None, example: str) -> dict[str, str]:
    """Reads a repeated KEY=VALUE flag."""
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise StreamStoreError(f"{flag} takes KEY=VALUE, such as {example}; got {pair!r}.")
        key = key.strip().replace("-", "_")
        if key in found:
            _warn_repeated(key, value)
        found[key] = value if key == "prompt" else value.strip()  # A prompt often ends in a space.
    return found


def _warn_repeated(key: str, value: str) -> None:
    warn("option-repeated", f"{key} is given more than once. Only the value {value!r} is used.")


def parse_typed_pairs(flag: str, given: Iterable[str] | None) -> dict[str, Any]:
    """Reads a repeated KEY=VALUE flag, whose values may be numbers, truth values or lists."""
    from stream_store._util.validation import TEXT_OPTIONS

    found = {}
    for key, text in parse_pairs(flag, given, "size=8").items():
        value = parse_value(text)
        is_same_number = type(value) in (int, float) and str(value) == text
        found[key] = text if key in TEXT_OPTIONS and not is_same_number else value
    return found


def check_replaceable(path: Path, same_kind: bool, kind: str) -> None:
    """Keeps `--output` from replacing a file of another kind."""
    if path.is_file() and path.stat().st_size and not same_kind:
        raise StreamStoreError(f"{path} exists and is not {kind}. Choose another --output.")


def holds_json(path: Path) -> bool:
    """Returns whether a path is a file that begins with a JSON object."""
    if len(path.name) > 255 or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"


def _is_lock_file(name: str) -> bool:
    """Returns whether a name is a lock file. Another file with a recipe's name is not."""
    return "://" in name or name.lower().endswith(".json") or holds_json(Path(name))


def parse_value(text: str) -> Any:
    """Returns a number, a truth value or a list if the text reads as one, and else the text.

    Digits after a leading zero, and numbers too large for a float, are identifiers and stay text.
    """
    if re.fullmatch(r"0\d[\de]*|\d+e\d{3,}", text):
        return text
    for parse in (parse_json, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
