"""Nothing that commit a7577d6 or commit a29e766 offered may go. More may be added."""

import json
import shutil
from pathlib import Path

import pytest
import second_surface
from ruamel.yaml import YAML

from stream_store import stages

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text())
SECOND_RELEASE = json.loads((HERE / "second/surface.json").read_text())

# These defaults became None, which stands for a value that suits the network or the rows. With
# "resmlp" they are the released values, as test_learner_networks.py checks. SLDA's released value
# gave wrong results with few rows.
ADAPTIVE_DEFAULTS = {
    *("learning_rate", "distillation_weight", "consistency_weight", "plastic_decay"),
    *("stable_decay", "shrinkage"),
}


def broken_calls(where, released, now):
    """Each way in which a call written against `released` would now fail or mean another thing."""
    for name, (place, default) in released.items():
        if name not in now:
            yield f"{where} lost {name}"
        elif place is not None and now[name][0] != place:
            yield f"{where} moved {name}"
        elif "learners." in where and name in ADAPTIVE_DEFAULTS and now[name][1] == "None":
            continue
        elif default not in ("required", now[name][1]):
            yield f"{where} changed the default of {name}"
    for name, (_, default) in now.items():
        if name not in released and default == "required":
            yield f"{where} now needs {name}"


def broken_members(where, released, now):
    for name, parameters in released.items():
        if name not in now:
            yield f"{where} lost {name}"
        elif parameters:
            yield from broken_calls(f"{where}: {name}", parameters, now[name])


def losses(released, now):
    found = [*broken_members("names", released["names"], now["names"])]
    found += broken_members("flags", released["flags"], now["flags"])
    for name, members in released["objects"].items():
        found += broken_members(name, members, now["objects"][name])
    for name, keys in released["results"].items():
        found += [f"{name} lost {key}" for key in keys if key not in now["results"][name]]
    return found


def test_names_signatures_flags_and_result_keys(tmp_path):
    now = second_surface.listed(tmp_path)
    assert losses(RELEASED, now) == []
    assert losses(SECOND_RELEASE, now) == []


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        (lambda now: now["names"].pop("stream_store.audit"), "lost stream_store.audit"),
        (lambda now: now["objects"]["Store"]["stream"].pop("blur"), "stream lost blur"),
        (lambda now: now["objects"]["Store"]["stream"].update(seed=[None, "0"]), "moved seed"),
        (lambda now: now["flags"]["run"].update({"--split": [None, "x"]}), "default of --split"),
        (lambda now: now["flags"]["run"].update({"--new": [None, "required"]}), "needs --new"),
        (lambda now: now["results"]["evaluate()"].remove("mean.auc"), "lost mean.auc"),
    ],
)
def test_a_loss_is_noticed(change, loss):
    now = json.loads(json.dumps(RELEASED))
    change(now)
    (found,) = losses(RELEASED, now)
    assert loss in found


@pytest.mark.parametrize("folder", [HERE, HERE / "second"], ids=["a7577d6", "a29e766"])
def test_every_key_of_params_yaml_is_taken(tmp_path, monkeypatch, folder):
    shutil.copy(folder / "every_key.yaml", tmp_path / "params.yaml")
    (tmp_path / "photos").mkdir()
    monkeypatch.chdir(tmp_path)
    stages.plan(Path("data"))
    # DVC extracts a set again when its settings in the plan change, so those are pinned too.
    plan = YAML(typ="safe").load(Path("pipeline/plan.yaml"))["plan"]
    released = YAML(typ="safe").load(folder / "every_key_plan.yaml")["plan"]
    for group in ("download", "scan", "train", "extract", "concepts", "sequences"):
        assert plan[group] == released[group]
    assert plan["hash-code"] == released.get("hash-code", {})
