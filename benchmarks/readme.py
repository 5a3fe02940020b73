"""Runs the README's path from a dataset to a table, and makes its picture.

    STREAM_STORE_MIRROR=DIR python benchmarks/readme.py FOLDER

It needs `pdftoppm`, from Poppler.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"))
    commands = next(block for block in blocks if "stream-store compare" in block)
    subprocess.run(["bash", "-ec", commands], cwd=folder, check=True)
    picture = ROOT / "docs/pictures/banking77"
    convert = ["pdftoppm", "-png", "-singlefile", "-r", "110", "paper/curves.pdf", picture]
    subprocess.run(convert, cwd=folder, check=True)
