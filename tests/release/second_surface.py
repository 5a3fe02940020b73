"""Extends `surface.py` with the names, flags and result keys that commit a29e766 added."""

import json

import second_readings
import surface
from typer.main import get_command
from typer.testing import CliRunner

import stream_store
from stream_store import Store, detectors, learners
from stream_store.commands import app

LEARNERS = ("FeCAM", "KLDA", "Routed", "Joint", "Isolated", "IsolatedHead")
COMMANDS = {
    "add with times": "add prices {inputs}/prices.csv --encoder raw --time-column date "
    "--date-order dmy",
    "add images": "add photos {inputs}/damaged --encoder pixels --skip-unreadable",
    "show images": "show photos",
    "emit standardised": "emit own --set standardise=columns",
    "run ordered": "run prices --learner ncm --set ordered=true --set experiences=2",
    "run incremental": "run photos --learner ncm --set increments=1 --test-every 4",
    "cite": "cite own",
}


def names():
    found = {
        f"stream_store.learners.{name}": surface.parameters(getattr(learners, name))
        for name in LEARNERS
    }
    found["stream_store.detectors.MeanShift"] = surface.parameters(detectors.MeanShift)
    found |= {f"learner {name}": {} for name in learners.NAMES}
    found |= {f"detector {name}": {} for name in detectors.BUILT_IN}
    return found


def objects(store, comparison):
    made = {name: getattr(learners, name)(shape=(4,), num_classes=2) for name in LEARNERS}
    made["MeanShift"] = detectors.MeanShift()
    made["StreamLoader"] = stream_store.StreamLoader(store.stream("own"), 4)
    made["Comparison"] = comparison
    return {name: surface.members(value) for name, value in made.items()}


def negative_flags():
    """Flags such as --no-header, which `surface.flags` does not list."""
    found = {}
    for name, command in get_command(app).commands.items():
        flags = [flag for parameter in command.params for flag in parameter.secondary_opts]
        if flags:
            found[f"{name}, negative flags"] = {flag: [None, "None"] for flag in flags}
    return found


def results(store, comparison):
    found, inputs = {}, second_readings.FIXTURE / "inputs"
    for name, line in COMMANDS.items():
        arguments = [part.format(inputs=inputs) for part in line.split()]
        printed = CliRunner().invoke(app, [*arguments, "--json", "--root", str(store.root)])
        assert printed.exit_code == 0, printed.output
        found[f"{name} --json"] = json.loads(printed.stdout)
    found["compare()"] = comparison
    found["Comparison.rows()"] = comparison.rows()
    found["cite()"] = stream_store.cite(store, comparison)
    loader = stream_store.StreamLoader(store.stream("own"), 4)
    found["StreamLoader.state_dict()"] = loader.state_dict()
    return {name: sorted(surface.keys(value)) for name, value in found.items()}


def listed(scratch):
    found = surface.listed(scratch)
    store = Store(scratch / "data")
    methods = [{"learner": "slda", "grid": {"shrinkage": [0.01, 0.1]}}, "routed"]
    comparison = stream_store.compare(store.stream("own", increments=1), methods, seeds=[0, 1])
    found["names"] |= names()
    found["objects"] |= objects(store, comparison)
    found["flags"] |= negative_flags()
    found["results"] |= results(store, comparison)
    return found
