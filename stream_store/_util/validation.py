"""Typed settings whose errors name the mistyped key and the valid choices."""

import re
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Number
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from stream_store._util.errors import StreamStoreError, unknown_choice

MAX_YAML_VALUES = 1_000_000
# These keep their spelling even if they look like numbers, as the commit 1234e56 does.
TEXT_OPTIONS = ("revision", "prompt", "subset")


def _as_list(value: object) -> object:
    """Lets `a` and `a, b` stand for `[a]` and `[a, b]`."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, Number) else value


def _as_numbers(value: object) -> object:
    """Splits a list of numbers that was typed as text, with or without brackets."""
    if isinstance(value, str):
        return [part for part in re.split(r"[\s,;()\[\]]+", value) if part]
    return _as_list(value)


def names_or_numbers(value: object) -> list[int | str]:
    """Parses a list of classes or domains. In text, digits are a number unless they are quoted."""
    if isinstance(value, str):
        parts = [part.strip() for part in value.strip().strip("[]").split(",") if part.strip()]
        value = [int(p) if re.fullmatch(r"0|[1-9]\d*", p) else p.strip("\"'") for p in parts]
    if not isinstance(value, Iterable) or isinstance(value, Set | Mapping):
        raise ValueError(f"give a list of names or numbers, in order; got {value!r}.")
    listed: list[int | str] = []
    for each in value:
        if isinstance(each, bool) or not isinstance(each, str | Integral):
            raise ValueError(f"{each!r} is neither a name nor a whole number. Quote a name.")
        listed.append(str(each) if isinstance(each, str) else int(each))
    if not listed:
        raise ValueError("the list is empty.")
    return listed


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}.")
    return value


OneOrMore = BeforeValidator(_as_list)
Numbers = BeforeValidator(_as_numbers)
Count = Annotated[int, Field(ge=0), BeforeValidator(_refuse_bool)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_refuse_bool)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]
Positive = Annotated[Real, Field(gt=0)]
NotNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
HeldShare = Annotated[Real, Field(ge=0, lt=1)]


def option(description: str, default: Any = None, *, neutral: Any = None) -> Any:
    """Declares a field. `neutral` is a value that means the same as leaving it unset."""
    return Field(default, description=description, json_schema_extra={"neutral": neutral})


def _neutral(field: object) -> Any:
    return (getattr(field, "json_schema_extra", None) or {}).get("neutral")


class Settings(BaseModel):
    """Frozen options that refuse unknown keys. A field's description is its documentation."""

    model_config = ConfigDict(
        frozen=True, protected_namespaces=(), coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if isinstance(given, dict) and cls.refuses_unknown_keys():
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown_choice("parameter", key, cls.model_fields))
        return {} if given is None else given  # YAML reads an empty section as null.

    @classmethod
    def refuses_unknown_keys(cls) -> bool:
        """Returns False for settings that pass their other keys on."""
        return cls.model_config.get("extra") != "allow"

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """Returns the description of each documented option, followed by its default."""
        found = {}
        for name, field in cls.model_fields.items():
            default = _neutral(field) if field.default is None else field.default
            if field.description:
                stated = "" if default is None else f" By default {default}."
                found[name] = field.description + stated
        return found

    @classmethod
    def parse(cls, given: object, where: str) -> Self:
        """Validates options given by name. An error message begins with `where`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise StreamStoreError(f"{where}: {_first_problem(error)}") from None

    def changed(self, where: str, /, **overrides: object) -> Self:
        """Returns a validated copy with those overrides that are not None."""
        given = {key: value for key, value in overrides.items() if value is not None}
        return self.parse(self.model_dump() | given, where)

    def in_effect(self) -> dict[str, Any]:
        """Returns the options that are set to something other than their neutral value."""
        found = {}
        for name, value in self:
            if value is not None and value != _neutral(type(self).model_fields.get(name)):
                found[name] = value
        return found

    def as_json(self) -> dict[str, Any]:
        """Returns the options that are set, so that adding an option changes no stored hash."""
        return self.model_dump(mode="json", exclude_none=True)


def checked(
    value: object, annotation: Any, where: str, failure: type[Exception] = StreamStoreError
) -> Any:
    """Converts a value to a type, or raises `failure` with a message that begins with `where`."""
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise failure(f"{where}: {_first_problem(error)}") from None


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        message = "this parameter is required."
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"expected `key: value` pairs; got {problem['input']!r}."
    else:
        message = f"{problem['msg']}; got {problem['input']!r}."
    return f"{key}: {message}" if key else message


def read_yaml(path: Path) -> dict[str, Any]:
    """Reads a file with DVC's own parser. The values of `TEXT_OPTIONS` keep their spelling."""
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class KeepingText(SafeConstructor):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            mapping = super().construct_mapping(node, deep)
            for key, value in node.value:
                number = mapping.get(key.value) if key.value in TEXT_OPTIONS else None
                if type(number) in (int, float) and str(number) != value.value:
                    mapping[key.value] = value.value
            return mapping

    parser = YAML(typ="safe", pure=True)
    parser.Constructor = KeepingText
    try:
        content = parser.load(path)
        size = _expanded_size(content, {})
    except RecursionError:
        raise StreamStoreError(f"{path} is nested too deeply, or contains itself.") from None
    except (YAMLError, ValueError, TypeError) as error:  # 2024-13-45 fails as a date.
        advice = "" if isinstance(error, YAMLError) else ". Put the value in quotes."
        raise StreamStoreError(f"{path} is not valid YAML: {error}{advice}") from None
    if size > MAX_YAML_VALUES:
        raise StreamStoreError(f"{path} has over {MAX_YAML_VALUES:,} values, with its aliases.")
    if not isinstance(content, dict | None):
        raise StreamStoreError(f"{path} must hold `key: value` pairs.")
    return content or {}


def _expanded_size(value: object, known: dict[int, int]) -> int:
    """Counts the values that there would be if every YAML alias were expanded."""
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in known:
        inner = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(_expanded_size(each, known) for each in inner)
    return known[id(value)]
