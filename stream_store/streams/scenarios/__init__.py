"""The ways to make tasks from feature sets. A recipe that asks for none gets `WholeSets`."""

from stream_store.streams.scenarios import base, classes, domains, set_gaps

SCENARIOS: list[type[base.Scenario]] = [
    classes.Classes,
    domains.Domains,
    set_gaps.SetGaps,
]
