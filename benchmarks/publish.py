"""Keeps the results of benchmarks in the repository, and copies them into the manual.

    python benchmarks/loader.py vectors
    python benchmarks/publish.py benchmarks/results/loader.json

Each part of the run replaces its file in `benchmarks/published/`. That file has the raw results,
the machine and the versions of the libraries. Then the pages are filled in from all published
files, and the changed lines are printed. Read the text around them, because its conclusions may no
longer hold. A test fails if a page differs from the published results.

A page asks for a result with an HTML comment, which its readers do not see:

- `<!-- table loader/vectors -->` precedes a table that the benchmark printed with `bench.header`.
- `16<!-- loader/over_avalanche -->` follows a number that it passed to `bench.name_values`. The
  new value gets as many decimals as the number has on the page.
"""

import argparse
import difflib
import json
import re
import sys
from pathlib import Path

from harness import REPOSITORY

PUBLISHED = REPOSITORY / "benchmarks/published"
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
TABLE = re.compile(r"(?m)^<!-- table (?P<name>\S+) -->\n(?:\n(?:\|.*\n)+)?")
VALUE = re.compile(r"(?:(?<!\w)-)?\d[\d,]*(?:\.(?P<decimals>\d+))?<!-- (?P<name>\S+) -->")
METADATA = ("benchmark", "started", "arguments", "machine", "versions")


def without_folders(value):
    """Replaces each absolute path in a JSON value by its last name."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_folders, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def publish(path, folder=PUBLISHED):
    """Saves each finished part of the run in the file `path` as `folder/BENCHMARK/PART.json`."""
    run = without_folders(json.loads(path.read_text("utf-8")))
    if run["tiny"]:
        sys.exit(f"{path} is from a tiny run, whose numbers mean nothing.")
    (folder / run["benchmark"]).mkdir(parents=True, exist_ok=True)
    for part, results in run["results"].items():
        saved = {key: run[key] for key in METADATA}
        saved |= {key: run[key].get(part, {}) for key in ("tables", "values")}
        for key in ("targets", "skipped"):
            saved[key] = [each for each in run[key] if each["part"] == part]
        text = json.dumps(saved | {"results": results}, indent=1, ensure_ascii=False)
        (folder / run["benchmark"] / f"{part}.json").write_text(text + "\n", "utf-8")


def read_published(folder=PUBLISHED):
    """Returns the published tables and the published values, each by its name in the pages."""
    found = {"tables": {}, "values": {}}
    for path in sorted(folder.glob("*/*.json")):
        saved = json.loads(path.read_text("utf-8"))
        for kind, by_name in found.items():
            for name, result in saved[kind].items():
                if (key := f"{saved['benchmark']}/{name}") in by_name:
                    sys.exit(f"Two published parts have a result named {key}.")
                by_name[key] = result
    return found["tables"], found["values"]


def filled(text, tables, values):
    """Returns a page's text with the current result at each comment that asks for one."""

    def look_up(results, name):
        if name not in results:
            sys.exit(f"A page asks for {name}, which has not been published.")
        return results[name]

    def table(match):
        lines = look_up(tables, match["name"])
        return "\n".join([f"<!-- table {match['name']} -->", "", *lines, ""])

    def value(match):
        number, decimals = look_up(values, match["name"]), len(match["decimals"] or "")
        return f"{number:z,.{decimals}f}<!-- {match['name']} -->"

    if misplaced := re.search(r"<!-- (table )?\S+/\S+ -->", VALUE.sub("", TABLE.sub("", text))):
        sys.exit(f"{misplaced[0]} must directly follow a number, or be a table's own line.")
    return VALUE.sub(value, TABLE.sub(table, text))


def main(argv=None):
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("runs", nargs="*", type=Path, help="The JSON files of benchmark runs.")
    for path in parser.parse_args(argv).runs:
        publish(path)
    tables, values = read_published()
    for page in PAGES:
        old = page.read_text("utf-8")
        new = filled(old, tables, values)
        if new != old:
            page.write_text(new, "utf-8")
            lines = old.splitlines(True), new.splitlines(True)
            sys.stdout.writelines(difflib.unified_diff(*lines, page.name, page.name, n=0))


if __name__ == "__main__":
    main()
