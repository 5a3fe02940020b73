"""The options that make a stream from feature sets. With a seed, they determine every batch."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import create_model, model_validator

from stream_store.streams.options import StreamOptions
from stream_store.streams.scenarios import SCENARIOS
from stream_store.streams.scenarios.base import Scenario
from stream_store.streams.scenarios.whole_sets import WholeSets

if TYPE_CHECKING:
    _EveryOption = StreamOptions
else:
    _EveryOption = create_model(
        "_EveryOption",
        __base__=StreamOptions,
        **{
            name: (field.annotation, field)
            for scenario in SCENARIOS
            for name, field in scenario.model_fields.items()
            if name not in StreamOptions.model_fields
        },
    )


class Recipe(_EveryOption):
    """The options of a stream, including those of every scenario. `Store.stream` explains each."""

    @model_validator(mode="after")
    def _check_scenario(self) -> Self:
        scenario = self.scenario()
        for name in self.in_effect():
            if name not in type(scenario).model_fields:
                raise ValueError(f"`{name}` needs {_declaring_scenario(name).prerequisite}.")
        scenario.check()
        return self

    def scenario(self) -> Scenario:
        """Returns the scenario that the options select, filled with the options that it takes."""
        options = self.in_effect()
        selected = {cls: name for cls in SCENARIOS if (name := cls.selecting_option(options))}
        # A subclass replaces its parents, as when a class order is given with `group_by: class`.
        parents = {parent for cls in selected for parent in cls.__mro__[1:]}
        selected = {cls: name for cls, name in selected.items() if cls not in parents}
        if len(selected) > 1:
            *_, first, second = selected.values()
            raise ValueError(f"`{second}` sets every task, so it cannot go with `{first}`.")
        explicit = self._explicit_options()
        return next(iter(selected), WholeSets).model_construct(set(explicit), **explicit | options)

    def with_overrides(self, where: str, overrides: dict[str, Any]) -> Self:
        """Returns a copy with the overrides that are not None, without the options they replace.

        The message of a validation error begins with `where`.
        """
        overrides = {name: value for name, value in overrides.items() if value is not None}
        replaced = ["tasks", "endless"] if "tasks" in overrides or overrides.get("endless") else []
        for scenario in SCENARIOS:
            replaced += scenario.options_replaced_by(overrides)
        explicit = self._explicit_options()
        kept = {name: value for name, value in explicit.items() if name not in replaced}
        return self.parse(kept | overrides, where)

    def with_defaults(self) -> Self:
        """Returns a copy in a canonical form, so that equal streams have equal fingerprints."""
        defaults = self.scenario().defaults()
        # If the scenario has its own default for an option, even a neutral value overrides it.
        explicit = self._explicit_options()
        overrides = {name: value for name, value in explicit.items() if name in defaults}
        return self.model_construct(**self.in_effect() | defaults | overrides)

    def planned(self) -> dict[str, Any]:
        """Returns the options as JSON for the pipeline's plan, with the effective task length.

        `as_json` is not enough, because it is the same for `epochs: 2` and for no `epochs`.
        """
        task_length = self.with_defaults().model_dump(include={"epochs", "switch_probability"})
        return self.as_json() | task_length

    def stated(self) -> dict[str, Any]:
        """Returns the options that differ from the scenario's defaults, as JSON."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        defaults |= self.scenario().defaults()
        return {name: value for name, value in self.as_json().items() if value != defaults[name]}

    def _explicit_options(self) -> dict[str, Any]:
        names = self.model_fields_set
        return {name: value for name, value in self if name in names and value is not None}


def _declaring_scenario(option: str) -> type[Scenario]:
    """Returns the most general scenario that takes the option."""
    scenario = next(cls for cls in SCENARIOS if option in cls.model_fields)
    parents = (cls for cls in reversed(scenario.__mro__) if issubclass(cls, Scenario))
    return next(cls for cls in parents if option in cls.model_fields)
