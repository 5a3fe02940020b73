"""Lists what programs may rely on: names, signatures, flags and result keys."""

import inspect
import json

import numpy as np
from typer.main import get_command
from typer.testing import CliRunner

import stream_store
from stream_store import Store, detectors, learners, stages
from stream_store.commands import app

LEARNERS = "SGD ER DERPlusPlus CLSER MetaSampling CDIMM SLDA ClassVAE CNDPM NCM RanPAC"
DETECTORS = "Z Similarity Bayes Peak EWMA OneShot Energy MetaSup"
FLAGS = "--set permutations=2 --set rotations=0 --set switch_probability=0.5"
COMMANDS = {
    "extract": "extract moons --encoder raw --limit 20",
    "add": "add own {scratch}/own.npz",
    "concepts": "concepts halves --features own --method random -k 2",
    "list": "list",
    "show": "show own",
    "verify": "verify",
    "emit": "emit own --set concepts=halves --set angles=30",
    "export": "export own --output {scratch}/own.h5",
    "gaps": f"gaps own {FLAGS}",
    "audit": "audit moons-raw",
    "run": f"run own --learner cd-imm --detector z --seeds 0-1 {FLAGS}",
    "record": f"record own {FLAGS}",
    "train-detector": f"train-detector own --detector z --output {{scratch}}/z.safetensors {FLAGS}",
    "protocols": f"protocols own {FLAGS}",
    "report": "report own --set tasks=2",
}


def parameters(function):
    """Each parameter's place (None if it is given by keyword only) and its default."""
    found = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = "required" if each.default is each.empty else repr(each.default)
        found[each.name] = [None if each.kind is each.KEYWORD_ONLY else place, default]
    return found


def members(value):
    """The public attributes, the signatures of methods, and the operators that work."""
    operators = ("__len__", "__iter__", "__next__", "__getitem__", "__call__")
    found = {}
    for name in dir(value):
        if not name.startswith("_") or name in operators:
            member = getattr(value, name)
            is_method = inspect.ismethod(member) and name not in operators
            found[name] = parameters(member) if is_method else {}
    return found


def keys(value, prefix=""):
    """Every path of keys in a result."""
    if isinstance(value, list):
        return {path for each in value for path in keys(each, prefix)}
    if isinstance(value, dict):
        paths = {f"{prefix}{key}": each for key, each in value.items()}
        return set(paths) | {path for key, each in paths.items() for path in keys(each, f"{key}.")}
    return set()


def names():
    modules = {
        stream_store: [name for name in stream_store.__all__ if not name.endswith("Error")],
        stages: stages.__all__,
        learners: LEARNERS.split(),
        detectors: [*DETECTORS.split(), "load"],
    }
    return {
        f"{module.__name__}.{name}": parameters(getattr(module, name))
        for module, listed in modules.items()
        for name in listed
        if callable(getattr(module, name))
    }


def objects(store):
    stream = store.stream("own", permutations=2, rotations=0, validation=0.2)
    task, batches = stream[0], stream.batches(4)
    made = {
        "Store": store,
        "FeatureSet": store["own"],
        "FeatureSet.train": store["own"].train,
        "Stream": stream,
        "Task": task,
        "Task.train": task.train,
        "Task.train.batches()": task.train.batches(4),
        "Stream.batches()": batches,
        "Stream.batches().truth()": batches.truth(0),
        "record()": stream_store.record(stream, "loss"),
    }
    for name in DETECTORS.split():
        made[name] = getattr(detectors, name)()
    for name in LEARNERS.split():
        extra = {"detector": detectors.Z(threshold=3)} if name == "MetaSampling" else {}
        made[name] = getattr(learners, name)(shape=(4,), num_classes=2, **extra)
    found = {name: members(value) for name, value in made.items()}
    transform = members(task.transform)
    described = ("__call__", "kind", "value", "base", "degrees")
    found["Task.transform"] = {name: transform[name] for name in described}
    found["TaskScheduler"] = {name: {} for name in members(stream_store.TaskScheduler)}
    found["errors"] = {name: {} for name in stream_store.__all__ if name.endswith("Error")}
    return found


def flags():
    found = {}
    for name, command in get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        found[name] = {}
        for each in command.params:
            default = "required" if each.required else str(each.default)
            if each in arguments:
                found[name][f"argument {arguments.index(each)}"] = [None, default]
            else:
                found[name] |= {flag: [None, default] for flag in each.opts}
    return found


def results(store, scratch):
    found = {}
    for name, line in COMMANDS.items():
        arguments = [part.format(scratch=scratch) for part in line.split()]
        printed = CliRunner().invoke(app, [*arguments, "--json", "--root", str(store.root)])
        assert printed.exit_code == 0, printed.output
        found[f"{name} --json"] = json.loads(printed.stdout)
    stream = store.stream("own", permutations=2, rotations=0, switch_probability=0.5)
    found["evaluate()"] = stream_store.evaluate(stream, "cd-imm", "z")
    found["audit()"] = stream_store.audit(store.stream("moons-raw"))
    found["measure_gaps()"] = stream_store.measure_gaps(stream)
    found["state_dict()"] = stream.batches(4).state_dict()
    (table,) = store.root.glob("runs/own/*/results.csv")
    found["results.csv"] = dict.fromkeys(table.read_text().splitlines()[0].split(","))
    return {name: sorted(keys(value)) for name, value in found.items()}


def listed(scratch):
    y = np.arange(200) % 2
    x = np.random.default_rng(0).normal(size=(200, 4)) + y[:, None]
    np.savez(scratch / "own.npz", x=x, y=y, domains=np.arange(200) % 3)
    store = Store(scratch / "data")
    printed = results(store, scratch)
    return {"names": names(), "objects": objects(store), "flags": flags(), "results": printed}
