"""Runs the examples of the manual and of `--help`, on generated data and tiny models."""

import functools
import re
import shlex
import shutil
import sys
from http.server import SimpleHTTPRequestHandler

import pytest
from helpers import REPOSITORY, blobs, command
from loopback import serving
from ruamel.yaml import YAML
from typer.main import get_command

import stream_store
from stream_store.commands import app, flags
from stream_store.commands.help_text import COMMAND_HELP
from stream_store.prepare.encoders.base import PretrainedSettings
from stream_store.project.params import Params

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = r'(?ms)^```(\w*)(?: title="(.*?)")?\n(.*?)^```'
BLOCKS = {page.name: re.findall(BLOCK, page.read_text("utf-8")) for page in PAGES}
# These need a real dataset or DVC, so their commands are only parsed here. They are run by
# test_benchmarks.py, e2e/test_tutorial.py and e2e/test_pipeline.py.
COMMANDS_RUN_ELSEWHERE = ("README.md", "tutorial.md", "pipeline.md")
TRAINERS = ("lightning.Trainer", "Accelerator()", "init_process_group")


def commands_in(script):
    """Returns the arguments of each call of stream-store in a shell script."""
    lines = script.replace("\\\n", " ").replace("$SLURM_ARRAY_TASK_ID", "0").splitlines()
    calls = [shlex.split(line, comments=True) for line in lines]
    return [call[1:] for call in calls if call[:1] == ["stream-store"]]


def check_runs(arguments):
    result = command(*arguments)
    assert result.exit_code == 0, f"{shlex.join(arguments)}\n{result.output}"


def check_parses(arguments):
    name, *rest = arguments
    get_command(app).commands[name].make_context(name, rest)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    from manual_files import write_all

    write_all(folder := tmp_path_factory.mktemp("manual"))
    return folder


@pytest.fixture
def workspace(example_files, tmp_path, monkeypatch):
    """Changes to a folder with the examples' files, and makes the examples quick."""
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def tiny_model(settings):
        from random_models import save_tiny_model

        kind = {"hf": "vit", "st": "minilm"}.get(settings.kind, settings.kind)
        return save_tiny_model(kind, example_files.parent)

    monkeypatch.setattr(PretrainedSettings, "model_id", tiny_model)
    # A command uses only its first seed, and `compare` starts no process that would import torch.
    parse_seeds, compare = flags.parse_seeds, stream_store.compare
    monkeypatch.setattr(flags, "parse_seeds", lambda text: parse_seeds(text)[:1])
    monkeypatch.setattr(stream_store, "compare", lambda *a, **k: compare(*a, **k | {"jobs": None}))
    yield tmp_path
    sys.modules.pop("mine", None)


@pytest.fixture
def website(workspace):
    with serving(functools.partial(SimpleHTTPRequestHandler, directory=workspace)) as server:
        yield server.url


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        name
        for name, blocks in BLOCKS.items()
        if name != "tutorial.md"
        and any("stream-store " in b[2] or b[0] == "python" for b in blocks)
    ],
)
def test_examples_run(workspace, website, page):
    names = {}
    for language, file, text in BLOCKS[page]:
        text = text.replace("https://example.org", website)
        text = text.replace("hf://datasets/OWNER/NAME", f"{website}/banking77-table")
        if file:
            (workspace / file).write_text(text)
        elif language == "python" and not any(trainer in text for trainer in TRAINERS):
            exec(text, names)
        elif language == "sh" and page not in COMMANDS_RUN_ELSEWHERE:
            for arguments in commands_in(text):
                check_runs(arguments)


@pytest.mark.e2e
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_trainer_example_trains_and_then_resumes(workspace, monkeypatch, trainer):
    import torch
    from accelerate.state import AcceleratorState

    (workspace / "params.yaml").unlink()  # Its demo would end before the first checkpoint.
    (script,) = [text for blocks in BLOCKS.values() for _, _, text in blocks if trainer in text]
    if trainer == "init_process_group":  # This is what torchrun sets for a single process.
        for name, value in {"RANK": "0", "WORLD_SIZE": "1", "MASTER_PORT": "0"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("LOCAL_RANK", "0")
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    trained, loss = [], torch.nn.functional.cross_entropy
    monkeypatch.setattr(
        "torch.nn.functional.cross_entropy", lambda x, y: trained.append(y.tolist()) or loss(x, y)
    )
    try:
        exec(script, names := {})
        exec(script, {})
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    labels = [y.tolist() for _, y in names["stream"].batches(64)]
    saved = len(labels) // 100 * 100
    assert 0 < saved < len(labels)
    assert trained == labels + labels[saved:]


@pytest.mark.slow
def test_the_examples_in_help_run(workspace):
    for name, text in COMMAND_HELP.items():
        check = check_parses if name in ("init", "build") else check_runs  # Those two start DVC.
        check([name, *shlex.split(text.example)])


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_commands_and_params_are_valid(page):
    defaults = YAML(typ="safe").load(REPOSITORY / "params.yaml")
    for language, _, text in BLOCKS[page]:
        assert language in ("python", "sh", "yaml", "toml", "text"), "no test would run this block"
        if language == "yaml":
            Params.parse({"recipes": defaults["recipes"]} | YAML(typ="safe").load(text), page)
        elif language == "sh":
            for arguments in commands_in(text.replace("HF_HUB_OFFLINE=1 ", "")):
                check_parses(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        text = path.read_text() if anchor else ""
        headings = [
            re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-")
            for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings


@pytest.mark.parametrize("contents", ["README.md", "mkdocs.yml"])
def test_every_page_is_listed(contents):
    listed = re.findall(r"(?<!reference/)\b[\w-]+\.md", (REPOSITORY / contents).read_text("utf-8"))
    assert {page.name for page in REPOSITORY.glob("docs/*.md")} - set(listed) == set()


def test_help_gives_the_defaults_that_a_stream_has(store):
    store.add("a", blobs(40))
    recipe, text = store.stream("a").recipe, " ".join(store.stream.__doc__.split())
    assert f"in `Stream.batches`. By default {recipe.epochs}." in text
    assert f"the task's last. By default {recipe.switch_probability}." in text
