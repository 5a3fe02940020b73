"""Real `dvc repro` runs, on encoders that are quick."""

import json
import re
import shutil
import site
import sys
import sysconfig
import venv

import numpy as np
import pytest
from helpers import REPOSITORY, command, command_error, edit_params, run, write_mnist

from stream_store import Store, evaluate
from stream_store.project.template import enable_git_in_dvc

QUICK = {
    "streams": ["quick"],
    "recipes": {"quick": {"features": ["digits-pixels", "mnist-pixels"]}},
    "datasets": {"mnist": {"unofficial": True}},
    "mirror": "../mirror",
    "report": False,
}
ALWAYS = {"plan", "catch-up", "concepts", "experiments", "report"}


def repro(project, **changes):
    """The stages that ran, apart from those that follow any change."""
    if changes:
        edit_params(project, **changes)
    output = run(project, "dvc", "repro")
    return set(re.findall(r"Running stage '(.+)'", output)) - ALWAYS


def git(folder, *arguments):
    run(folder, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments)


@pytest.fixture
def project(tmp_path):
    write_mnist(tmp_path / "mirror/mnist")
    folder = tmp_path / "project"
    folder.mkdir()
    git(folder, "init")
    assert command("init", folder).exit_code == 0
    edit_params(folder, **QUICK)
    return folder


def test_only_what_changed_is_built_again(project):
    store = Store(project / "data")
    assert {"extract@digits-pixels", "extract@mnist-pixels", "sequences"} <= repro(project)
    assert list(store) == ["digits-pixels", "mnist-pixels"]
    assert sorted(path.stem for path in (store.root / "raw").iterdir()) == ["digits", "mnist"]
    metrics = json.loads(run(project, "dvc", "metrics", "show", "--json"))[""]["data"]
    assert metrics["data/metrics/mnist-pixels.json"]["data"]["rows"] == 80
    assert len([name for name in metrics if name.startswith("data/metrics")]) == 2
    assert "Running" not in run(project, "dvc", "repro")

    assert repro(project, seeds=[1, 2]) == {"sequences"}
    saved = store.load(store.root / "streams/quick/seed-2.json")
    assert saved.fingerprint == store.stream("quick", seed=2).fingerprint
    assert repro(project, custom={"learner": "er"}) == set()
    changed = repro(project, datasets={"digits": {"limit": 30}})
    assert changed == {"extract@digits-pixels", "sequences"}

    # Leaving a stream keeps its features, and coming back extracts nothing.
    assert repro(project, streams=["pmnist"]) == {"sequences"}
    assert len(store["digits-pixels"].train) == 30
    assert "Running" not in run(project, "dvc", "repro")
    assert not any(stage.startswith("extract") for stage in repro(project, streams=["quick"]))

    # So it does once they have been cleared away, however often that happens.
    repro(project, streams=["pmnist"])
    shutil.rmtree(store.root / "features/digits-pixels.zarr", ignore_errors=True)
    assert not any(stage.startswith("extract") for stage in repro(project, streams=["quick"]))
    assert len(store["digits-pixels"].train) == 30

    edit_params(project, sedes=[1])
    output = run(project, "dvc", "repro", ok=False)
    assert "unknown parameter 'sedes'" in output
    assert "Traceback" not in output
    assert store["mnist-pixels"].verify() == []


def test_changing_an_encoder_redoes_only_its_stages(project):
    conv1 = {"conv1": {"model": "timm/resnet18.a1_in1k"}}
    recipes = {"maps": {"features": ["mnist-conv1"]}}
    repro(project, streams=["pmnist", "maps"], recipes=recipes, encoders=conv1)
    changed = repro(project, encoders={"conv1": conv1["conv1"] | {"revision": "main"}})
    assert changed - {"sequences"} == {"extract@mnist-conv1"}


def test_a_stream_that_failed_can_be_left_and_chosen_again(project, tmp_path):
    edit_params(project, streams=["pmnist"], datasets={"mnist": {"unofficial": False}})
    assert "fails the official checksum" in run(project, "dvc", "repro", ok=False)
    repro(project, streams=["plain"], recipes={"plain": {"features": ["digits-pixels"]}})
    assert list(Store(project / "data")) == ["digits-pixels"]
    repro(project, streams=["pmnist"], datasets={"mnist": {"unofficial": True}})
    assert len(Store(project / "data").stream("pmnist")[0].train) == 40


def test_features_are_on_disk_once_and_reach_a_second_clone(project, tmp_path):
    (project / "private/rows").mkdir(parents=True)  # Once it is missing, it looks like a Hub ID.
    np.savez(project / "private/rows/all.npz", x=np.arange(40.0).reshape(20, 2), y=[0, 1] * 10)
    (project / ".gitignore").write_text("/private\n")
    recipes = {"own": {"features": ["mine-raw"], "increments": 1}}
    datasets = {"mine": {"path": "private/rows"}}
    repro(project, streams=["pmnist", "own"], recipes=recipes, datasets=datasets)
    shard = project / "data/features/mnist-pixels.zarr/train/x/c.0.0"
    assert any(shard.samefile(path) for path in (project / ".dvc/cache").rglob("*"))

    run(project, "dvc", "remote", "add", "--default", "shelf", tmp_path / "remote")
    run(project, "dvc", "push")
    git(project, "add", "--all")
    git(project, "commit", "--message", "Build")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", project, clone)
    assert list(Store(clone / "data")) == []
    shutil.rmtree(tmp_path / "mirror")
    run(clone, "dvc", "pull")
    here, there = (Store(folder / "data").stream("pmnist") for folder in (project, clone))
    assert there.fingerprint == here.fingerprint
    np.testing.assert_array_equal(next(there.batches(8))[0], next(here.batches(8))[0])

    # The co-author has neither MNIST nor the private files, and adds a learner.
    assert repro(clone, experiments={"means": {"learner": "ncm"}}) == {"scan@mine"}
    scores = json.loads((clone / "data/experiments/scores.json").read_text())
    assert scores["own"]["means"]["accuracy"] == pytest.approx(
        evaluate(Store(project / "data").stream("own"), "ncm")["mean"]["accuracy"]
    )
    assert not (clone / "private").exists()


def test_dvc_finds_only_this_projects_stages_in_the_repository():
    listed = run(REPOSITORY, "dvc", "stage", "list", "--all", "--name-only").split()
    assert "plan" in listed
    assert [name for name in listed if "dvc.yaml" in name] == []


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "params.yaml").write_text("mine: 1")
    assert "already has its own params.yaml" in command_error("init", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["params.yaml"]


def test_a_wheel_works_beside_the_users_own_modules_without_git(tmp_path):
    run(tmp_path, sys.executable, "-m", "build", "--no-isolation", "-o", "dist", REPOSITORY)
    # The new environment borrows this one's dependencies, but not its link to the checkout.
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    packages = environment / sysconfig.get_path("purelib", "venv", {"base": "."})
    python, wheel = environment / "bin/python", next(tmp_path.glob("dist/*.whl"))
    run(tmp_path, sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    installed = {path.name.partition("-")[0] for path in packages.iterdir()}
    assert installed == {"stream_store"}
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    folder = tmp_path / "folder"
    folder.mkdir()
    for name in ("pipeline.py", "cli.py"):
        (folder / name).write_text("raise SystemExit('the user\\'s own module was run')")
    path = {"PATH": f"{environment / 'bin'}:/usr/bin:/bin"}
    no_git = {"PATH": str(environment / "bin")}
    run(folder, "stream-store", "init", ".", "--root", "store", environment=no_git)
    edit_params(folder, streams=["plain"], recipes={"plain": {"features": ["digits-pixels"]}})
    run(folder, "python", "-m", "dvc", "repro", environment=path)
    emitted = run(folder, "stream-store", "emit", "plain", "--root", "store", environment=path)
    assert "10 tasks" in emitted
    where = run(folder, "python", "-c", "import stream_store as s; print(s)", environment=path)
    assert str(environment) in where


def test_own_files_networks_and_concepts_are_stages_too(project):
    x, y = np.arange(40.0).reshape(20, 2), np.arange(20) % 4
    np.savez(project / "my features.npz", x=x, y=y)
    ran = repro(
        project,
        streams=["own", "trained"],
        recipes={
            "own": {"features": ["mine-raw"], "concepts": "halves"},
            "trained": {"features": ["mnist-convnet"]},
        },
        datasets={"mine": {"path": "my features.npz"}},
        encoders={"convnet": {"epochs": 1}},
        concepts={"halves": {"features": ["mine-raw"], "method": "random", "k": 2}},
    )
    assert {"scan@mine", "train@mnist-convnet", "extract@mnist-convnet"} <= ran
    assert Store(project / "data").stream("own").num_classes == 2

    np.savez(project / "my features.npz", x=x + 1, y=y)
    assert repro(project) == {"scan@mine", "extract@mine-raw", "sequences"}
    thirds = {"halves": {"features": ["mine-raw"], "method": "random", "k": 3}}
    assert repro(project, concepts=thirds) == {"scan@mine", "sequences"}
    assert Store(project / "data").stream("own").num_classes == 3


def test_experiments_give_metrics_plots_and_a_report(project):
    recipes = {"digits": {"features": ["digits-pixels"], "permutations": 2, "rotations": 0}}
    experiments = {"means": {"learner": "ncm"}, "elsewhere": {"learner": "er", "streams": "pmnist"}}
    experiments["lda"] = {"learner": "slda", "grid": {"shrinkage": [0.01, 0.1]}}
    repro(
        project, streams=["digits"], recipes=recipes, experiments=experiments, jobs=2, report=True
    )
    assert (
        "| digits | lda | shrinkage=" in (project / "data/experiments/paper/table.md").read_text()
    )
    metrics = json.loads(run(project, "dvc", "metrics", "show", "--json"))[""]["data"]
    scores = metrics["data/experiments/summary.json"]["data"]
    expected = evaluate(Store(project / "data").stream("digits"), "ncm")
    assert set(scores["digits"]) == {"means", "lda"}
    main_scores = {k: expected["mean"][k] for k in ("auc", "accuracy", "incremental_accuracy")}
    assert scores["digits"]["means"] == pytest.approx(main_scores)
    assert "data/experiments/scores.json" not in metrics
    assert "forgetting" in (project / "data/experiments/scores.json").read_text()
    plot = json.loads(
        run(project, "dvc", "plots", "show", "--show-vega", "data/experiments/curves.csv")
    )
    drawn = [
        float(point["accuracy"])
        for point in plot["data"]["values"]
        if point["experiment"] == "means"
    ]
    assert drawn == pytest.approx([point["accuracy"] for point in expected["runs"][0]["curve"]])
    assert "Learning curves" in (project / "data/report/index.html").read_text()

    edit_params(project, experiments={"means": {"learner": "mcn"}})
    assert "experiments.means: unknown learner 'mcn'" in run(project, "dvc", "repro", ok=False)


def test_a_shard_altered_in_place_is_repaired_as_the_error_says(project):
    repro(project, streams=["pmnist"])
    folder = project / "data/features/mnist-pixels.zarr"
    (shard := folder / "train/x/c.0.0").chmod(0o644)
    shard.write_bytes(bytes(shard.stat().st_size))
    shard.chmod(0o444)
    assert "chmod -R u+w" in command_error("verify", "--root", project / "data")
    run(project, "chmod", "-R", "u+w", folder)
    repro(project)
    assert command("verify", "--root", project / "data").exit_code == 0


def test_a_first_run_has_no_warning_and_no_stage_of_another_stream(tmp_path):
    write_mnist(tmp_path / "mirror/mnist")
    folder = tmp_path / "new"
    assert command("init", folder).exit_code == 0
    edit_params(folder, **QUICK | {"streams": ["pmnist"]})
    output = run(folder, "dvc", "repro")
    assert "warning" not in output.lower()
    assert set(re.findall(r"@([\w-]+)", output)) == {"mnist", "mnist-pixels"}

    # The project was made before any `git init`, and experiments still work, from its mirror.
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Build")
    assert ".dvc/cache" not in run(folder, "git", "ls-files")
    for key, value in (("name", "test"), ("email", "test@example.com")):
        run(folder, "git", "config", f"user.{key}", value)
    experiment = ["dvc", "exp", "run", "--temp", "--set-param", "+datasets.mnist.limit=20"]
    assert "20 training and 20 test rows" in run(folder, *experiment)

    # Nor is a download made again.
    shutil.move(tmp_path / "mirror/mnist", folder / "data/raw/mnist")
    experiment[-1] = "+datasets.mnist.limit=30"
    no_host = {"https_proxy": "http://127.0.0.1:9", "http_proxy": "http://127.0.0.1:9"}
    assert "30 training and 30 test rows" in run(folder, *experiment, environment=no_host)


def test_a_moved_dataset_costs_no_run_and_build_plans_first(project):
    (project / "old/deep").mkdir(parents=True)
    np.savez(project / "old/deep/rows.npz", x=np.arange(40.0).reshape(20, 2), y=np.arange(20) % 4)
    own = {"path": "old/deep/rows.npz", "holdout": 0}
    recipes = {"own": {"features": ["mine-raw"], "ordered": True}}
    edit_params(project, streams=["own"], recipes=recipes, datasets={"mine": own})
    assert "sequences" not in run(project, "stream-store", "build", "--", "extract@mine-raw")
    assert "Running stage 'sequences'" in run(project, "stream-store", "build")
    assert len(Store(project / "data").stream("own")[0].train) == 20

    (project / "old").rename(project / "new")
    repro(project, datasets={"mine": own | {"path": "new/deep/rows.npz"}})
    assert not (project / "old").exists()
    assert Store(project / "data")["mine-raw"].verify() == []


def test_a_project_from_before_git_is_told_of_it(tmp_path):
    run(tmp_path, "dvc", "init", "--no-scm", environment={"DVC_NO_ANALYTICS": "1"})
    git(tmp_path, "init")
    enable_git_in_dvc(tmp_path)
    assert "no_scm" not in (tmp_path / ".dvc/config").read_text()
    assert run(tmp_path, "git", "check-ignore", ".dvc/cache")
