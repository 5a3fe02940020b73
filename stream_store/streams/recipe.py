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
        if len(asked) > 1:
            *_, first, second = asked.values()
            raise ValueError(f"`{second}` sets every task, so it cannot go with `{first}`.")
        return next(iter(asked), WholeSets).model_construct(**options)

    def overridden(self, where: str, overrides: dict[str, Any]) -> Self:
        """A copy with the overrides that are not None, less the options that they replace."""
        given = {name: value for name, value in overrides.items() if value is not None}
        replaced = ["tasks", "endless"] if "tasks" in given or given.get("endless") else []
        for scenario in SCENARIOS:
            replaced += scenario.replaced_by(given)
        return self.model_copy(update=dict.fromkeys(replaced)).changed(where, **given)

    def resolved(self) -> Self:
        """Spells defaults out in one way, so that equal streams have equal fingerprints."""
        return self.model_construct(**self.scenario().defaults() | self.in_effect())


def _owner(option: str) -> type[Scenario]:
    """The most general scenario that takes the option."""
    taker = next(each for each in SCENARIOS if option in each.model_fields)
    parents = (each for each in reversed(taker.__mro__) if issubclass(each, Scenario))
    return next(each for each in parents if option in each.model_fields)
