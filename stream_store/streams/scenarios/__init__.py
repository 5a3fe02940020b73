"""The ways to make tasks from feature sets. A recipe that selects none gets `WholeSets`."""

from stream_store.streams.scenarios.base import Scenario
from stream_store.streams.scenarios.blurry import SiBlurry
from stream_store.streams.scenarios.class_order import ClassOrder
from stream_store.streams.scenarios.classes import Classes
from stream_store.streams.scenarios.domain_order import DomainOrder
from stream_store.streams.scenarios.domains import Domains
from stream_store.streams.scenarios.ordered import Ordered
from stream_store.streams.scenarios.set_gaps import SetGaps

SCENARIOS: list[type[Scenario]] = [
    Classes,
    Domains,
    SetGaps,
    ClassOrder,
    DomainOrder,
    SiBlurry,
    Ordered,
]
