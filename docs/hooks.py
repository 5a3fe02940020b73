"""Makes the site's first page from the README, and its references from the code."""

from pathlib import Path

from mkdocs.structure.files import File
from typer.testing import CliRunner

import stream_store
from stream_store import detectors, learners
from stream_store.commands import COMMANDS, app
from stream_store.evaluation.options import DEFAULTS as RUN_DEFAULTS
from stream_store.evaluation.options import DESCRIPTIONS
from stream_store.prepare.concepts import ConceptSettings
from stream_store.prepare.encoders.registry import ENCODERS
from stream_store.prepare.settings import DatasetSettings
from stream_store.store.reader import Split
from stream_store.streams.recipe import Recipe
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
        "reference/options.md": options(),
        "reference/python.md": python(),
        "reference/returned.md": "\n\n".join(["# Splits and batches", *map(entry, RETURNED)]),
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


def options():
    runs = {
        name: text + ("" if RUN_DEFAULTS[name] is None else f" By default {RUN_DEFAULTS[name]}.")
        for name, text in DESCRIPTIONS.items()
    }
    models = {name: getattr(ENCODERS.load(name), "default_model", "") for name in ENCODERS.built_in}
    named = {n: f"`{m}`" for n, m in models.items() if m and not ENCODERS.load(n).needs_model}
    sections = [
        "# Options and their defaults",
        "## Of a stream\n\nKeys of a recipe, keywords of `Store.stream`, and `--set KEY=VALUE`.",
        "[Incremental protocols](../streams.md#incremental-protocols) depart from these defaults: "
        "they keep their tasks in order, and give each row once.",
        table("Option", "Meaning", Recipe.descriptions()),
        "## Of a run\n\nKeywords of `evaluate` and `compare`, flags, and keys of an experiment.",
        table("Option", "Meaning", runs),
        "## Of a dataset\n\nKeys under `datasets`, keywords of `Store.build`, and flags.",
        table("Option", "Meaning", DatasetSettings.descriptions()),
        "## Of a concept table\n\nKeys under `concepts`, beside `features`.",
        table("Option", "Meaning", ConceptSettings.descriptions()),
        "## The encoders' models",
        table("Encoder", "Default model", named),
        "## A new project's params.yaml",
        f"```yaml\n{(ROOT / 'params.yaml').read_text('utf-8')}```",
    ]
    return "\n\n".join(sections)


def table(key, value, entries):
    rows = [f"| `{name}` | {text} |".replace("*", r"\*") for name, text in entries.items()]
    return "\n".join([f"| {key} | {value} |", "| --- | --- |", *rows])


def python():
    values = [getattr(stream_store, name) for name in stream_store.__all__]
    exported = sorted(filter(callable, values), key=lambda each: each is not stream_store.Store)
    sections = ["# Python\n\nImport these from `stream_store`.", *map(entry, exported)]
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
