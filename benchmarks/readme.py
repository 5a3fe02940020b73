"""Runs the README's path from a dataset to a table, and makes its picture.

    STREAM_STORE_MIRROR=DIR python benchmarks/readme.py FOLDER

It needs `pdftoppm`, from Poppler.
"""

import json
import re
import shlex
import shutil
import subprocess

from archives import write_tiny_mirror
from harness import REPOSITORY, Parser, timed
from learner_runs import describe_runs
from projects import run_command, write_params
from random_models import model_options


def run_on_generated_data(bench, commands, folder):
    """Runs the commands with a `params.yaml` that substitutes tiny data and a tiny model."""
    write_tiny_mirror(bench)
    params = {"streams": [], "mirror": str(bench.arguments.mirror), "workers": 0}
    params["datasets"] = {"banking77": {"unofficial": True}}
    params["encoders"] = {"minilm": model_options(bench, "minilm")}
    write_params(folder, params)
    # The comparison's worker process would take seconds to import torch for these two learners.
    commands = commands.replace("--learner sgd --learner er ", "")
    for line in commands.replace("\\\n", " ").splitlines():
        _, *arguments = shlex.split(line, comments=True)
        print(run_command(bench, *arguments, cwd=folder))


def table_and_picture(bench):
    folder = bench.arguments.folder or bench.folder
    folder.mkdir(parents=True, exist_ok=True)
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (REPOSITORY / "README.md").read_text("utf-8"))
    commands = next(block for block in blocks if "stream-store compare" in block)
    if bench.tiny:
        seconds, _ = timed(run_on_generated_data, bench, commands, folder)
    else:
        seconds, _ = timed(subprocess.run, ["bash", "-ec", commands], cwd=folder, check=True)
    bench.record(commands=commands, seconds=seconds)
    for path in sorted(folder.glob("data/runs/*/*/results.json")):
        bench.record(**describe_runs(json.loads(path.read_bytes())))
    if bench.tiny and not shutil.which("pdftoppm"):
        bench.skip("the picture", "pdftoppm is not installed.")
        return
    picture = bench.pick(REPOSITORY / "docs/pictures", tiny=folder) / "banking77"
    convert = ["pdftoppm", "-png", "-singlefile", "-r", "200", "paper/curves.pdf", picture]
    subprocess.run(convert, cwd=folder, check=True)


def main(argv=None):
    inputs = {"folder": "The folder in which to run the commands."}
    Parser(__file__, __doc__, [table_and_picture], inputs).run(argv)


if __name__ == "__main__":
    main()
