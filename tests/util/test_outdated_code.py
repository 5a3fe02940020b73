"""A result belongs to the code on disk, even if Python has older bytecode or an older module."""

import importlib
import os
import py_compile
import sys
from pathlib import Path

import pytest

from stream_store import evaluate

pytestmark = pytest.mark.slow

METHOD = """
import numpy as np

class Mine:
    def learn(self, x, y):
        pass

    def predict(self, x):
        return np.tile(2 * np.eye(4)[self.favourite()], (len(x), 1))

    def encode(self, items):
        return np.full((len(items), 2), self.favourite())

    def favourite(self):
        {}
"""
CONSTANT = METHOD.format("return LABEL")
# Each layout has the module that the user names, the file that is edited, and the other files.
LAYOUTS = {
    "named module": ("mine", "mine.py", {"mine.py": CONSTANT}),
    "imported module": ("mine", "lib.py", {"mine.py": "from lib import LABEL" + CONSTANT}),
    "import in a method": (
        "mine",
        "lib.py",
        {"mine.py": METHOD.format("import lib; return lib.LABEL")},
    ),
    "package": ("lib", "lib/__init__.py", {"lib/__init__.py": CONSTANT}),
    "module that its package imports": (
        "lib.mine",
        "lib/mine.py",
        {"lib/__init__.py": "from . import mine", "lib/mine.py": CONSTANT},
    ),
    "package of an imported module": (
        "mine",
        "lib/__init__.py",
        {"mine.py": "import lib.mine\nLABEL = lib.LABEL" + CONSTANT, "lib/mine.py": ""},
    ),
    "package that configures its module": (
        "lib.mine",
        "lib/__init__.py",
        {"lib/mine.py": "import sys\nLABEL = sys.modules['lib'].LABEL" + CONSTANT},
    ),
    "another folder on the path": (
        "mine",
        "src/lib.py",
        {"mine.py": "from lib import LABEL" + CONSTANT, "src/lib.py": ""},
    ),
    "folder without __init__": ("lib.mine", "lib/mine.py", {"lib/mine.py": CONSTANT}),
}


def forget_modules():
    """Makes the next import read the files again, as a new process would."""
    for name in ("mine", "lib", "lib.mine"):
        sys.modules.pop(name, None)


@pytest.fixture(params=[False, True], ids=["Python writes bytecode", "Python only reads it"])
def edited(request, tmp_path, monkeypatch):
    """Returns a function that writes a layout whose source says 1, and whose bytecode says 0."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.setattr(sys, "dont_write_bytecode", request.param)

    def write(layout, mode="TIMESTAMP"):
        module, changed, files = LAYOUTS[layout]
        for name, source in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(source)
        for label in (0, 1):
            Path(changed).write_text(f"{files.get(changed, '')}\nLABEL = {label}")
            os.utime(changed, (1e9, 1e9))
            if label == 0:
                py_compile.compile(changed, invalidation_mode=py_compile.PycInvalidationMode[mode])
        importlib.invalidate_caches()
        return f"{module}:Mine"

    forget_modules()
    yield write
    forget_modules()


def predicted_label(store, learner):
    """Runs a learner that always predicts 0 or 1, and returns the label that its score implies."""
    stream = store.stream("blobs", permutations=0, rotations=0)
    accuracy = evaluate(stream, learner, folder=store.root)["mean"]["accuracy"]
    labels = store["blobs"].test.labels()
    (label,) = (each for each in (0, 1) if accuracy == pytest.approx((labels == each).mean()))
    return label


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_named_learner_runs_its_source(learnable, edited, warned, layout):
    assert predicted_label(learnable, edited(layout)) == 1
    assert "module-edited" not in warned


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_runs_a_finished_learner_again(learnable, edited, layout):
    name, changed = edited(layout), Path(LAYOUTS[layout][1])
    assert predicted_label(learnable, name) == 1
    changed.write_text(changed.read_text() + " - 1")
    forget_modules()
    assert predicted_label(learnable, name) == 0


def test_bytecode_that_python_never_checks_is_replaced_too(learnable, edited):
    assert predicted_label(learnable, edited("named module", "UNCHECKED_HASH")) == 1


def test_a_named_encoder_runs_its_source(store, edited):
    built = store.build("set", dataset="digits", encoder=edited("imported module"), limit=20)
    assert (built.train.arrays()[0] == 1).all()


@pytest.mark.parametrize("layout", ["named module", "imported module"])
@pytest.mark.parametrize("by_name", [False, True])
def test_old_code_that_the_user_imported_is_not_stored_as_the_new(
    learnable, edited, warned, layout, by_name
):
    name = edited(layout)

    def learner():
        imported = importlib.import_module("mine").Mine
        return name if by_name else imported

    for _ in range(2):
        assert predicted_label(learnable, learner()) == 0
    assert "module-edited" in warned
    forget_modules()  # The warning advises a restart.
    assert predicted_label(learnable, learner()) == 1


def test_a_module_that_is_first_imported_during_the_run_uses_its_source(learnable, edited):
    edited("import in a method")
    assert predicted_label(learnable, importlib.import_module("mine").Mine) == 1


def test_current_bytecode_is_kept(learnable, edited):
    name = edited("named module")
    cached = Path(py_compile.compile("mine.py"))
    os.utime(cached, (2e9, 2e9))
    assert predicted_label(learnable, name) == 1
    assert cached.stat().st_mtime == 2e9


def test_reloading_a_helper_does_not_update_the_module_that_imports_it(learnable, edited, warned):
    name = edited("imported module")
    assert predicted_label(learnable, name) == 1
    Path("lib.py").write_text("LABEL = 0")
    importlib.reload(sys.modules["lib"])
    assert predicted_label(learnable, name) == 1
    assert "module-edited" in warned
    importlib.reload(sys.modules["mine"])
    assert predicted_label(learnable, name) == 0


def test_a_reload_or_a_new_time_gives_no_warning(learnable, edited, warned):
    name = edited("imported module")
    py_compile.compile("lib.py")
    module = importlib.import_module("mine")
    Path("lib.py").touch()
    assert predicted_label(learnable, name) == 1
    Path("mine.py").write_text("import lib\nLABEL = 0" + CONSTANT)
    importlib.reload(module)
    assert predicted_label(learnable, name) == 0
    assert "module-edited" not in warned


def test_a_syntax_error_in_a_file_that_is_never_imported_does_no_harm(learnable, edited):
    name = edited("imported module")
    Path("lib.py").write_text("LABEL = = 1")
    Path("mine.py").write_text("if __name__ == '__main__': import lib\nLABEL = 1" + CONSTANT)
    assert predicted_label(learnable, name) == 1


def test_a_module_that_is_reloaded_before_its_helper_stays_outdated(learnable, edited):
    name = edited("imported module")
    assert predicted_label(learnable, name) == 1
    Path("lib.py").write_text("LABEL = 0")
    for module, label in (("mine", 1), ("lib", 1), ("mine", 0)):
        importlib.reload(sys.modules[module])
        assert predicted_label(learnable, name) == label
