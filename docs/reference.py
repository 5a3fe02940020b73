"""Writes the site's reference pages from the code's docstrings and option descriptions."""

import ast
import re
from pathlib import Path

from typer.testing import CliRunner

import stream_store
from stream_store import detectors, learners
from stream_store.commands import COMMANDS, app
from stream_store.commands.help_text import COMMAND_HELP
from stream_store.evaluation.options import DEFAULTS as RUN_DEFAULTS
from stream_store.evaluation.options import DESCRIPTIONS
from stream_store.prepare.concepts import ConceptSettings
from stream_store.prepare.encoders.options import ImageOptions, TextOptions
from stream_store.prepare.encoders.registry import ENCODERS
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import BUILT_IN, built_in_source
from stream_store.store.reader import Split
from stream_store.streams.recipe import Recipe
from stream_store.streams.task_free import TaskFreeBatches, Truth
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform

ROOT = Path(__file__).resolve().parents[1]
RETURNED = (Split, TaskSplit, TaskFreeBatches, Truth, Transform)

# The pages that are made of module docstrings: each one's title, and the module of each section.
DETAILS = {
    "Encoder details": {
        "Built-in encoders": "prepare/encoders/registry.py",
        "Models from transformers": "prepare/encoders/from_transformers.py",
        "Layers, pooling and prompts": "prepare/encoders/options.py",
        "Image preprocessing": "prepare/encoders/preprocessing.py",
        "The self-check": "prepare/encoders/self_check.py",
        "Your own encoder": "prepare/encoders/plugin.py",
    },
    "Extraction details": {
        "Downloads and mirrors": "prepare/fetch.py",
        "Amazon reviews": "prepare/sources/amazon.py",
        "Your own source": "prepare/user_data/plugin.py",
        "Edits to your own code": "_util/code_hash.py",
        "Workers": "prepare/parallel/pool.py",
        "The bottleneck": "prepare/engines/throughput.py",
        "Batches and GPUs": "prepare/encoders/models/batching.py",
        "Precision": "prepare/encoders/models/compute.py",
        "Matrix products on the CPU": "prepare/encoders/models/onednn.py",
        "Crashes": "store/staging.py",
        "Reusing rows": "prepare/reuse.py",
        "Ray": "prepare/engines/on_ray.py",
    },
    "Stream details": {
        "Names": "project/recipes.py",
        "Incremental protocols": "streams/scenarios/protocols.py",
        "Si-Blurry": "streams/scenarios/blurry.py",
        "Long and endless streams": "streams/scenarios/whole_sets.py",
        "Time order": "streams/scenarios/ordered.py",
        "Gaps of a chosen size": "streams/scenarios/set_gaps.py",
        "Blurred boundaries": "streams/timeline.py",
        "Rotations": "streams/transforms/rotation.py",
        "Layers and joined sets": "store/views.py",
        "Standardising": "streams/standardiser.py",
        "Concepts": "prepare/concepts.py",
        "Lock files": "streams/lock.py",
        "Random numbers": "_util/seeding.py",
    },
    "Loader details": {
        "Splits and devices": "streams/task_split.py",
        "Ranks": "streams/ranks.py",
        "Workers and threads": "streams/dataloader.py",
        "Checks on trainers": "interop/trainer_checks.py",
        "Memory": "store/memory_budget.py",
        "Credentials and retries": "store/connection.py",
        "The cache": "store/cache.py",
        "Shards": "store/writer.py",
        "The manifest": "store/manifest.py",
        "Changed files": "store/shard_files.py",
        "TaskScheduler": "interop/scheduler.py",
        "HDF5": "interop/hdf5.py",
    },
    "Evaluation details": {
        "Your own learner or detector": "experiments/method_spec.py",
        "Networks": "learners/networks.py",
        "Routing": "learners/routed.py",
        "Statistics": "detectors/meta_statistics.py",
        "Tuning detectors": "evaluation/recordings.py",
        "Tests during a run": "evaluation/seen_classes.py",
        "Whole batches": "evaluation/feeding.py",
        "The keys of a run": "experiments/results.py",
        "Stored runs": "experiments/cache_keys.py",
        "Probes": "analysis/gaps.py",
        "The audit": "analysis/auditing.py",
        "Recognising tasks": "analysis/task_cue.py",
        "The report": "analysis/report/__init__.py",
    },
    "Internals": {
        "How a feature set is made": "prepare/__init__.py",
        "How files are read": "prepare/user_data/__init__.py",
        "How a batch is made": "streams/__init__.py",
        "One run": "evaluation/__init__.py",
        "Many runs": "experiments/__init__.py",
        "Benchmark scripts": "../benchmarks/harness.py",
        "Published results": "../benchmarks/publish.py",
    },
}


def pages():
    """Returns the Markdown of each page, by its file name."""
    return {
        "commands.md": commands(),
        "options.md": options(),
        "dataset-files.md": dataset_files(),
        "python.md": python(),
        "returned.md": "\n\n".join(["# Splits and batches", *map(entry, RETURNED)]),
        "learners.md": methods("Learners", learners),
        "detectors.md": methods("Detectors", detectors),
    } | {f"{slug(title)}.md": details(title) for title in DETAILS}


def link_targets():
    """Returns the page and section that stand for each source file that the manual links to."""
    targets = {
        "streams/options.py": "options.md#stream-options",
        "evaluation/options.py": "options.md#run-options",
        "prepare/sources/__init__.py": "dataset-files.md",
        "learners/__init__.py": "learners.md",
        "detectors/__init__.py": "detectors.md",
    }
    for title, sections in DETAILS.items():
        targets |= {path: f"{slug(title)}.md#{slug(name)}" for name, path in sections.items()}
    return {source(path): target for path, target in targets.items()}


def source(path):
    return (ROOT / "stream_store" / path).resolve()


def slug(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def details(title):
    sections = [f"# {title}"]
    for heading, path in DETAILS[title].items():
        docstring = ast.get_docstring(ast.parse(source(path).read_text("utf-8")))
        _summary, body = docstring.split("\n\n", 1)  # The heading replaces the summary.
        sections.append(f"## {heading}\n\n{body}")
    return "\n\n".join(sections)


def commands():
    sections = ["# Commands\n\nThis page shows what `--help` prints.", help_block()]
    for name in dict.fromkeys([*COMMAND_HELP, *COMMANDS]):
        sections.append(f"## {name}\n\n{help_block(name)}")
    return "\n\n".join(sections)


def help_block(*command):
    result = CliRunner().invoke(
        app, [*command, "--help"], prog_name="stream-store", catch_exceptions=False
    )
    return f"```text\n{result.output}```"


def options():
    runs = {
        name: text + ("" if RUN_DEFAULTS[name] is None else f" By default {RUN_DEFAULTS[name]}.")
        for name, text in DESCRIPTIONS.items()
    }
    models = {name: getattr(ENCODERS.load(name), "default_model", "") for name in ENCODERS.built_in}
    named = {n: f"`{m}`" for n, m in models.items() if m and not ENCODERS.load(n).needs_model}
    sections = [
        "# Options and defaults",
        "## Stream options",
        "Give these as keys of a recipe, as keywords of `Store.stream`, or with `--set KEY=VALUE`. "
        "[Incremental protocols](stream-details.md#incremental-protocols) have other defaults: "
        "they keep their tasks in order, and give each row once.",
        table("Option", "Meaning", Recipe.descriptions()),
        "## Run options",
        "Give these as flags, as keywords of `evaluate` and `compare`, or in an experiment.",
        table("Option", "Meaning", runs),
        "## Dataset options",
        "Give these as flags, as keywords of `Store.build`, or under `datasets` in `params.yaml`.",
        table("Option", "Meaning", DatasetSettings.descriptions()),
        "## Encoder options",
        "Give these with `-E KEY=VALUE`, in `encoder_options`, or under `encoders`.",
        table("Option", "Meaning", TextOptions.descriptions() | ImageOptions.descriptions()),
        table("Encoder", "Default model", named),
        "## Concept options",
        "Give these under `concepts` in `params.yaml`, together with `features`.",
        table("Option", "Meaning", ConceptSettings.descriptions()),
        "## A new project's params.yaml",
        f"```yaml\n{(ROOT / 'params.yaml').read_text('utf-8')}```",
    ]
    return "\n\n".join(sections)


def dataset_files():
    """Lists the official files of each built-in dataset, with their places in a mirror."""
    lines = [
        "# Dataset files",
        "",
        "A [mirror](../offline.md#datasets) holds these files. Each links to its first host. "
        "[Amazon's files](extraction-details.md#amazon-reviews) depend on the categories.",
        "",
        "| Dataset | Folder in the mirror | Files |",
        "| --- | --- | --- |",
    ]
    for name in BUILT_IN:
        dataset = built_in_source(name)
        copies = dataset.copies if dataset else ()
        if files := [file for copy in copies if copy.name == "official" for file in copy.files]:
            links = ", ".join(f"[`{file.name}`]({file.urls[0]})" for file in files)
            lines.append(f"| `{name}` | `{dataset.folder or name}` | {links} |")
    return "\n".join(lines)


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
