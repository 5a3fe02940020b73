import re
import sys

import pytest
from helpers import REPOSITORY, command, command_error, command_json, random_rows, run, write_mnist
from typer.main import get_command
from typer.testing import CliRunner

from stream_store import Store
from stream_store.commands import COMMANDS, app
from stream_store.commands.help_text import COMMAND_HELP, FLAG_GROUPS


@pytest.fixture
def root(three_sets, monkeypatch):
    monkeypatch.setenv("STREAM_STORE_ROOT", str(three_sets.root))
    return three_sets.root


def test_loading_a_stream_imports_nothing_heavy(root):
    program = """
import sys, stream_store, stream_store.commands
print(sorted({'zarr', 'pydantic', 'rich'} & sys.modules.keys()))
next(stream_store.Store().stream('a').batches(4))
print(sorted({'torch', 'transformers', 'datasets', 'dvc', 'timm', 'PIL'} & sys.modules.keys()))
"""
    assert run(root, sys.executable, "-c", program).split() == ["[]", "[]"]


def test_the_checkouts_script_runs_the_command(root):
    assert "cross-modal" in run(root, sys.executable, REPOSITORY / "cli.py", "emit", "a,c")


def test_list_and_show(root):
    listed = command_json("list")
    assert [(s["name"], s["train_rows"], s["test_rows"]) for s in listed] == [
        ("a", 70, 30),
        ("b", 80, 30),
        ("c", 90, 30),
    ]
    assert command("list").stdout.splitlines()[3].split() == ["c", "text", "24", "90", "30", "120"]
    assert command_json("show", "b")["fingerprint"] == Store()["b"].fingerprint
    assert "and 90 more" in command("show", "b").stdout


def test_class_names_stay_text(root):
    x, _ = random_rows(2)
    labels = ["[red]x[/red]", "\x1b[2J"]
    Store().add("odd", (x, labels), (x, labels))
    assert "0=\\x1b[2J, 1=[red]x[/red]" in command("show", "odd").stdout


def test_emit_matches_python_and_writes_a_lock_file(root, tmp_path):
    stream = Store().stream(["a", "c"], seed=4)
    emitted = command_json("emit", "a,c", "--seed", 4, "--output", tmp_path / "paper.lock")
    assert [(t["name"], t["gap"]) for t in emitted["tasks"]] == [(t.name, t.gap) for t in stream]
    assert command_json("emit", tmp_path / "paper.lock") == emitted
    assert "fixes its seed" in command_error("emit", tmp_path / "paper.lock", "--seed", 1)


def test_verify_names_every_damaged_file(root):
    assert all(entry["ok"] for entry in command_json("verify"))
    (root / "features/a.zarr/test/x/c.0.0").unlink()
    (root / "features/c.zarr/zarr.json").unlink()
    result = command("verify")
    assert result.exit_code == 1
    assert "a.zarr/test/x/c.0.0 is missing" in result.stdout
    assert "damaged: a, c." in result.stderr
    assert command("verify", "b").exit_code == 0
    assert "b " in command("list").stdout


def test_extract_records_unofficial_files_and_samples(root, tmp_path):
    write_mnist(tmp_path / "mirror/mnist")
    arguments = ("extract", "mnist", "--encoder", "pixels", "--mirror", tmp_path / "mirror")
    assert "fails the official checksum" in command_error(*arguments)
    assert "mnist-pixels" not in Store()
    built = command_json(*arguments, "--unofficial", "--limit", 20)
    assert built["notes"] == ["unofficial", "sample"]
    features = Store()["mnist-pixels"]
    assert sorted(features.train.labels()) == sorted([*range(10)] * 2)
    assert (features.train.row_ids() % 10 == features.train.labels()).all()
    assert len(features.provenance["source"]["sha256"]) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show d", "Valid choices: a, b, c"),
        ("emit nothing", "unknown stream 'nothing'"),
        ("emit a --root nowhere", "No feature set was found in"),
        ("emit demo", "dvc repro"),
        ("emit missing.json", "cannot read the lock file"),
        ("emit a --seed -1", "seed must be"),
        ("verify --root nowhere", "no feature sets"),
        ("extract MNIST --encoder pixels", "Did you mean 'mnist'"),
        ("extract digits --encoder vitt", "Did you mean 'vit'"),
        ("extract imdb --encoder vit", "imdb holds texts"),
        ("extract digits --encoder pixels --limit 0", "limit"),
        ("extract digits --encoder pixels --model x", "uses no model"),
        ("extract digits --encoder vit --device gpu", "Valid choices: auto, cpu"),
        ("extract digits --encoder vit --device cuda:99", "no device"),
        ("extract mnist --encoder pixels --mirror nowhere", "not a folder"),
    ],
)
def test_a_mistake_is_one_message(root, arguments, message):
    error = command_error(*arguments.split())
    assert error.startswith("Error: ")
    assert message in error


def test_a_missing_extra_is_named(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "`pipeline` extra" in command_error("extract", "digits", "--encoder", "conv1")


@pytest.mark.parametrize("name", ["emit", "export"])
def test_output_replaces_no_file_of_another_kind(root, tmp_path, name):
    (path := tmp_path / "notes.txt").write_text("mine")
    assert "Choose another --output" in command_error(name, "a", "--output", path)
    assert path.read_text() == "mine"


def test_help_gives_every_command_a_whole_summary_on_one_line():
    lines = [line.split(maxsplit=1) for line in command("--help").stdout.splitlines()]
    for name in COMMANDS:
        assert [name, COMMAND_HELP[name].summary] in lines


def test_help_shows_an_example_and_every_flag():
    for name, parsed in get_command(app).commands.items():
        text = command(name, "--help").stdout
        assert f"Example:\n  stream-store {name} " in text
        shown = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", text)
        flags = [each for each in parsed.params if each.param_type_name == "option"]
        assert len(set(shown)) == len(flags) + 1  # --help is not among the parameters.


def test_only_long_lists_of_flags_are_grouped():
    assert re.search(r"\nTimes:\n  --time-column", command("add", "--help").stdout)
    assert re.findall(r"(?m)^(\w.*):$", command("list", "--help").stdout) == ["Example", "Options"]


def test_every_grouped_flag_exists():
    parameters = [each for parsed in get_command(app).commands.values() for each in parsed.params]
    flags = {flag for each in parameters for flag in each.opts}
    assert set(" ".join(FLAG_GROUPS.values()).split()) - flags == {"--help"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("train-", "train-detector"), ("add a b --limit 1 --limit 2 --dry", "--dry-run")],
)
def test_the_shell_completes_commands_and_flags(typed, offered):
    environment = {
        "_STREAM_STORE_COMPLETE": "complete_bash",
        "COMP_WORDS": f"stream-store {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    result = CliRunner().invoke(app, env=environment, prog_name="stream-store")
    assert result.stdout.split() == [offered]
