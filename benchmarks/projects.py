"""Runs the `stream-store` command and the DVC pipeline for a benchmark.

A full-size run starts the real programs. A tiny run executes the same commands and stage scripts in
this process and without DVC, because starting each program would take longer than its work.
"""

import contextlib
import functools
import importlib.metadata
import io
import runpy
import shutil
import subprocess
import sys
from unittest import mock

from harness import REPOSITORY
from ruamel.yaml import YAML


def read_yaml(path):
    return YAML(typ="safe").load(path)


def write_params(project, params):
    """Replaces the `params.yaml` of a project."""
    project.mkdir(parents=True, exist_ok=True)
    YAML(typ="safe").dump(params, project / "params.yaml")


def merge_params(params, changes):
    """Lays the entries of each section of `changes` over those of `params`, in place."""
    for section, entries in changes.items():
        for name, settings in entries.items():
            known = params[section].get(name)
            params[section][name] = known | settings if isinstance(known, dict) else settings


def run_command(bench, *arguments, cwd="."):
    """Runs `stream-store` with some arguments, and returns its standard output."""
    arguments = [str(argument) for argument in arguments]
    if not bench.tiny:
        return subprocess.check_output(["stream-store", *arguments], cwd=cwd, text=True)
    with _as_program(cwd), contextlib.redirect_stdout(io.StringIO()) as output:
        if status := _command()(arguments, standalone_mode=False):
            raise subprocess.CalledProcessError(status, ["stream-store", *arguments])
    return output.getvalue()


@functools.cache
def _command():
    (script,) = importlib.metadata.distribution("stream-store").entry_points.select(
        name="stream-store"
    )
    return script.load()


def create_project(bench, project):
    """Starts a project in a folder, unless there is one already."""
    if (project / "dvc.yaml").exists():
        return
    if not bench.tiny:
        subprocess.run(["stream-store", "init", project], check=True, stdout=sys.stderr)
        return
    ignored = shutil.ignore_patterns("plan.yaml", "__pycache__")
    shutil.copytree(REPOSITORY / "pipeline", project / "pipeline", ignore=ignored)
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(REPOSITORY / name, project)


def reproduce(bench, project, capture=False):
    """Runs a project's pipeline. With `capture`, it returns the output instead of showing it."""
    if not bench.tiny:
        output = {"stdout": subprocess.PIPE if capture else sys.stderr, "stderr": subprocess.STDOUT}
        return subprocess.run(["dvc", "repro"], cwd=project, check=True, text=True, **output).stdout
    output = io.StringIO() if capture else sys.stderr
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        _run_stages(project)
    return output.getvalue() if capture else None


def _run_stages(project):
    """Runs every stage's script in the order of `dvc.yaml`."""
    for name, stage in read_yaml(project / "dvc.yaml")["stages"].items():
        if name == "catch-up":  # This stage only starts DVC on the stages that follow.
            continue
        if "foreach" in stage:
            keys = read_yaml(project / "pipeline/plan.yaml")["plan"]["each"][name]
            commands = [stage["do"]["cmd"].replace("${key}", key) for key in keys]
        else:
            commands = [stage["cmd"]]
        for command in commands:
            _, *argv = command.replace("${root}", "data").split()
            with _as_program(project), mock.patch.object(sys, "argv", argv):
                runpy.run_path(argv[0], run_name="__main__")


@contextlib.contextmanager
def _as_program(cwd):
    """Changes the working directory, and afterwards restores it and the import path."""
    with contextlib.chdir(cwd), mock.patch.object(sys, "path", list(sys.path)):
        yield
