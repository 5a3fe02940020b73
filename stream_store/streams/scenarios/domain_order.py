"""Domain-incremental streams in a given order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from stream_store._util.messages import Notice
from stream_store._util.seeding import Indices
from stream_store._util.text import format_names
from stream_store._util.validation import names_or_numbers, option
from stream_store.store.reader import FeatureSet
from stream_store.streams.parts import Part
from stream_store.streams.scenarios.domains import Domains
from stream_store.streams.scenarios.protocols import InOrder, look_up_names

_DomainList = Annotated[tuple[int | str, ...], BeforeValidator(names_or_numbers)]


class DomainOrder(InOrder, Domains):
    """Each listed domain is one task."""

    selected_by = ("domain_order",)

    domain_order: _DomainList | None = option("Makes a task of each of these domains, in order.")

    @classmethod
    def options_replaced_by(cls, overrides: Mapping[str, Any]) -> list[str]:
        return ["experiences"] if "domain_order" in overrides else []

    def check(self) -> None:
        if self.experiences:
            raise ValueError(
                "`domain_order` gives a task for each domain. Leave `experiences` out."
            )

    def names_used(self, features: FeatureSet) -> dict[int, str]:
        return features.domain_names

    def notices(self, sets: Sequence[FeatureSet], round_length: int) -> Iterator[Notice]:
        yield from super().notices(sets, round_length)
        listed = set(map(str, self.domain_order or ()))
        for features in sets:
            left_out = [name for name in features.domain_names.values() if name not in listed]
            if left_out and self.standardise:
                yield Notice(
                    "standardised-on-unused-domains",
                    f"`standardise` is fitted on all training rows of {features.name}, including "
                    f"the domains that domain_order leaves out: {format_names(left_out)}.",
                )

    def order_keys(self, whole: Part, keys: Indices, seed: int) -> Indices:
        names = whole.features.domain_names
        numbers = {names[domain]: domain for domain in keys.tolist()}
        listed = self.domain_order or ()
        return np.array(look_up_names("domain_order", listed, numbers, "domain", whole.title))

    def adjust_part(self, whole: Part, part: Part, keys: Indices) -> Part:
        return replace(part, title=f"{whole.title}/{whole.features.domain_names[keys[0]]}")
