"""What `help` shows, and the rules that keep the inside apart."""

import inspect
import json
import pydoc
import re
import sys
from collections import Counter
from importlib.metadata import version

import pytest
from helpers import REPOSITORY, command, run

import stream_store
from stream_store import Stream, Task, detectors, learners, stages
from stream_store.detectors.recording import Recording
from stream_store.store.reader import Split
from stream_store.streams.task_free import TaskFreeBatches, Truth
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform

EXPORTED = [
    getattr(module, name)
    for module in (stream_store, learners, detectors, stages)
    for name in module.__all__
]
RETURNED = [Split, TaskSplit, TaskFreeBatches, Truth, Transform, Recording]


def public_callables():
    for value in filter(callable, EXPORTED + RETURNED):
        yield value.__qualname__, value
        for name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = getattr(member, "fget", member)
            ours = str(getattr(function, "__module__", "")).startswith("stream_store")
            if ours and not name.startswith("_"):
                yield f"{value.__name__}.{name}", function


def test_every_public_name_explains_itself_and_its_arguments():
    missing = []
    for title, value in public_callables():
        if not (text := inspect.getdoc(value)):
            missing.append(title)
        elif inspect.isclass(value) and (value in RETURNED or issubclass(value, dict | Exception)):
            continue  # users do not call these
        else:
            arguments = set(inspect.signature(value).parameters) - {"self", "args", "kwargs"}
            named = set(re.findall(r"`(\w+)`", text) + re.findall(r"(?m)^ +(\w+):", text))
            missing += [f"{title}({name})" for name in arguments - named]
    assert missing == []


def test_help_and_dir_show_everything():
    page = pydoc.render_doc(stream_store, renderer=pydoc.plaintext)
    for shown in ("class Store", "def build", "evaluate(", "write_report(", "switch_probability:"):
        assert shown.removeprefix("def ") in page
    for package in (learners, detectors):
        classes = {target.partition(":")[2] for target in package.BUILT_IN.values()}
        assert classes <= set(dir(package))
    assert {Stream, Task} <= {getattr(stream_store, name) for name in dir(stream_store)}


def test_version():
    assert command("--version").stdout == f"stream-store {version('stream-store')}\n"


def test_few_objects_reach_into_others():
    check = ("ruff", "check", "--select", "SLF001", "--ignore-noqa", "--exit-zero", "--no-cache")
    findings = json.loads(run(REPOSITORY, *check, "--output-format", "json", "stream_store"))
    assert len(findings) <= 15


WITHOUT_EXTRAS = """
import pydoc, sys
for name in ("torch", "scipy", "sklearn", "PIL", "requests", "safetensors", "cloudpickle", "dvc"):
    sys.modules[name] = None
import stream_store
pydoc.render_doc(stream_store)
store = stream_store.Store("data")
store.add("rows", ([[1.0, 2.0]] * 4, [0, 1] * 2), ([[2.0, 1.0]], [0]))
print(len(store.stream("rows").boundaries(2)), "SLDA" in dir(stream_store.learners))
for attempt in (lambda: stream_store.learners.SGD, lambda: store.build("moons-raw")):
    try:
        attempt()
    except stream_store.StreamStoreError as error:
        print(str(error).partition("with its ")[2].split()[0])
"""


def test_the_plain_install_streams_and_names_the_extras(tmp_path):
    printed = run(tmp_path, sys.executable, "-c", WITHOUT_EXTRAS).split()
    assert printed == ["9", "True", "`baselines`", "`pipeline`"]


def test_a_mistyped_keyword_is_named(three_sets):
    with pytest.raises(stream_store.StreamStoreError, match="Did you mean 'blur'"):
        three_sets.stream("a", blurr=0.5)
    with pytest.raises(stream_store.StreamStoreError, match="Did you mean 'batch_size'"):
        stream_store.evaluate(three_sets.stream("a"), "ncm", batchsize=8)


SOURCES = {path: path.read_text() for path in (REPOSITORY / "stream_store").rglob("*.py")}


def test_no_class_name_is_defined_twice():
    names = [
        name for text in SOURCES.values() for name in re.findall(r"(?m)^ *class _?(\w+)[(:]", text)
    ]
    assert len(names) > 200
    assert [name for name, count in Counter(names).items() if count > 1] == []


def test_no_module_inspects_its_callers():
    pattern = r"currentframe|f_locals|_getframe|inspect\.stack"
    assert [path.name for path, text in SOURCES.items() if re.search(pattern, text)] == []


def test_every_warning_code_is_documented():
    documented = set(re.findall(r"`([a-z0-9-]+)`", (REPOSITORY / "docs/messages.md").read_text()))
    pattern = r'(?:warn|Notice)\(\s*"([a-z0-9-]+)"'
    codes = {code for text in SOURCES.values() for code in re.findall(pattern, text)}
    assert len(codes) > 40
    assert codes - documented == set()
