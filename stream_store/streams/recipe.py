"""How a stream is made from feature sets. With a seed, it fixes every batch."""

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
    """The options of a stream, of every scenario, side by side. `Store.stream` explains each."""

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        scenario = self.scenario()
        for name in self.in_effect():
            if name not in type(scenario).model_fields:
                raise ValueError(f"`{name}` needs {_owner(name).needs}.")
        scenario.check()
        return self

    def scenario(self) -> Scenario:
        """The scenario that the options ask for, holding those that it takes."""
        options = self.in_effect()
        asked = {each: name for each in SCENARIOS if (name := each.asked_for_by(options))}
        for narrower in list(asked):  # such as a class order, given with `group_by: class`
            asked = {each: name for each, name in asked.items() if each not in narrower.__mro__[1:]}
        if len(asked) > 1:
            *_, first, second = asked.values()
            raise ValueError(f"`{second}` sets every task, so it cannot go with `{first}`.")
        given = self._given()
        return next(iter(asked), WholeSets).model_construct(set(given), **given | options)

    def overridden(self, where: str, overrides: dict[str, Any]) -> Self:
        """A copy with the overrides that are not None, less the options that they replace."""
        given = {name: value for name, value in overrides.items() if value is not None}
        replaced = ["tasks", "endless"] if "tasks" in given or given.get("endless") else []
        for scenario in SCENARIOS:
            replaced += scenario.replaced_by(given)
        kept = {name: value for name, value in self._given().items() if name not in replaced}
        return self.parse(kept | given, where)

    def resolved(self) -> Self:
        """Spells defaults out in one way, so that equal streams have equal fingerprints."""
        defaults = self.scenario().defaults()
        # Where a scenario has a default of its own, even a neutral value says something.
        instead = {name: value for name, value in self._given().items() if name in defaults}
        return self.model_construct(**self.in_effect() | defaults | instead)

    def planned(self) -> dict[str, Any]:
        """As the pipeline tracks it. `as_json` cannot tell `epochs: 2` from no `epochs` at all."""
        schedule = self.resolved().model_dump(include={"epochs", "switch_probability"})
        return self.as_json() | schedule

    def stated(self) -> dict[str, Any]:
        """As JSON, less the options that its scenario would have anyway."""
        usual = {name: field.default for name, field in type(self).model_fields.items()}
        usual |= self.scenario().defaults()
        return {name: value for name, value in self.as_json().items() if value != usual[name]}

    def _given(self) -> dict[str, Any]:
        return {n: value for n, value in self if n in self.model_fields_set and value is not None}


def _owner(option: str) -> type[Scenario]:
    """The most general scenario that takes the option."""
    taker = next(each for each in SCENARIOS if option in each.model_fields)
    parents = (each for each in reversed(taker.__mro__) if issubclass(each, Scenario))
    return next(each for each in parents if option in each.model_fields)
