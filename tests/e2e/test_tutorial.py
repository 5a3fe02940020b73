"""Follows the tutorial, on all of Banking77, and compares what is printed with what it shows."""

import re
import sys

import pytest
from helpers import REPOSITORY, run

BLOCKS = r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```'
SHARE = r"\d+\.\d+"


@pytest.mark.slow
def test_every_step_gives_what_the_page_shows(mirror, tmp_path):
    printed, blocks = "", re.findall(BLOCKS, (REPOSITORY / "docs/tutorial.md").read_text("utf-8"))
    for language, file, text in blocks:
        if file:
            (tmp_path / file).write_text(text)
        elif language == "text":
            for line in text.splitlines():
                words = r"\s+".join(map(re.escape, re.sub(SHARE, "SHARE", line).split()))
                assert (found := re.search(words.replace("SHARE", f"({SHARE})"), printed)), line
                shown = list(map(float, re.findall(SHARE, line)))
                assert list(map(float, found.groups())) == pytest.approx(shown, abs=0.3)
        else:
            program = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
            printed = run(
                tmp_path, *program, text, environment={"STREAM_STORE_MIRROR": str(mirror)}
            )
    assert (tmp_path / "paper/table.tex").is_file()
