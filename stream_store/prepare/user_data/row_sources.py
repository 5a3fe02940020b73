"""Names the place that a row came from, without the local path of its dataset."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from stream_store.prepare.user_data.location import on_disk

_LINE = re.compile(r", line (\d+)$")
_AFTER_ROW_NUMBER = re.compile(r"(?<=\(counting from 0\)), .*")  # A plug-in adds a file's path.


def source_namer(location: str | None) -> Callable[[str], str]:
    """Returns a function that turns a row's place in messages into its source.

    Args:
        location: The dataset's path as the user gave it, if it has one.
    """
    prefixes: list[str] = []
    if location and (path := on_disk(location)):
        prefixes = [str(folder / "x")[:-1] for folder in (path, Path(path).parent)]

    def source(where: str) -> str:
        prefix = next((each for each in prefixes if where.startswith(each)), "")
        text = os.fsencode(where.removeprefix(prefix)).decode(errors="replace")
        return _AFTER_ROW_NUMBER.sub("", _LINE.sub(r":\1", text.replace(os.sep, "/")))

    return source
