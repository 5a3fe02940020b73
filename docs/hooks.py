"""Makes the site's first page from the README, and its references from the code."""

from pathlib import Path

from mkdocs.structure.files import File
from typer.testing import CliRunner

import stream_store
from stream_store import detectors, learners
from stream_store.commands import COMMANDS, app
from stream_store.store.reader import Split
from stream_store.streams.task_free import TaskFreeBatches, Truth
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform

ROOT = Path(__file__).parents[1]
RETURNED = (Split, TaskSplit, TaskFreeBatches, Truth, Transform)


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    pages = {
        "index.md": readme.replace("](LICENSE)", "](licence.md)"),
        "CONTRIBUTING.md": (ROOT / "CONTRIBUTING.md").read_text("utf-8").replace("](docs/", "]("),
        "licence.md": "# Licence\n\n" + (ROOT / "LICENSE").read_text("utf-8"),
        "reference/commands.md": commands(),
        "reference/python.md": python(),
        "reference/learners.md": methods("Learners", learners),
        "reference/detectors.md": methods("Detectors", detectors),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../README.md", "](index.md").replace("](../CONTRI", "](CONTRI")


def commands():
    sections = ["# Commands\n\nEach is `stream-store NAME`. This page is their `--help`."]
    for name in COMMANDS:
        result = CliRunner().invoke(app, [name, "--help"], prog_name="stream-store")
        sections.append(f"## {name}\n\n```text\n{result.output}```")
    return "\n\n".join(sections)


def python():
    values = [getattr(stream_store, name) for name in stream_store.__all__]
    exported = sorted(filter(callable, values), key=lambda each: each is not stream_store.Store)
    sections = ["# Python\n\nImport these from `stream_store`.", *map(entry, exported)]
    sections += ["# What they return", *map(entry, RETURNED)]
    return "\n\n".join(sections)


def methods(title, package):
    sections = [
        f"# {title}\n\nThe classes are in `{package.__name__}`. Their arguments are options."
    ]
    for name in package.BUILT_IN:
        options = f'\n    options:\n      heading: "{name}"\n      toc_label: "{name}"'
        sections.append(entry(package.REGISTRY.load(name)) + options + "\n      members: false")
    return "\n\n".join(sections)


def entry(value):
    return f"::: {value.__module__}.{value.__name__}"
