"""Finds the repository's own pipeline files, and starts new projects from them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.files import write_text
from stream_store._util.progress import note

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the files inside the package; a checkout has them beside it.
TEMPLATE = _PACKAGE / "_template" if (_PACKAGE / "_template").is_dir() else _PACKAGE.parent

_DVC_CONFIG = {
    # Keeps features on disk once. With reflink in the list, DVC takes a plain copy for a link.
    "cache.type": "hardlink,copy",
    "core.analytics": "false",
    "core.check_update": "false",
}


def create_project(folder: Path, root: str) -> list[str]:
    """Returns the files it wrote. It never replaces one of the user's."""
    require_pipeline("dvc")
    if not re.fullmatch(r"\w[\w-]*", root) or root == "pipeline":
        raise StreamStoreError(
            f"--root must be a plain folder name here, such as data, not {root!r}: DVC keeps its "
            "outputs inside the project."
        )
    sources = [TEMPLATE / "dvc.yaml", TEMPLATE / "params.yaml"]
    sources += sorted(path for path in (TEMPLATE / "pipeline").iterdir() if path.is_file())
    files = {str(path.relative_to(TEMPLATE)): path.read_text("utf-8") for path in sources}
    files["dvc.yaml"] = files["dvc.yaml"].replace("- root: data", f'- root: "{root}"')

    present = {name for name in files if (folder / name).exists()}
    clashes = sorted(
        name for name in present if (folder / name).read_bytes() != files[name].encode()
    )
    if clashes:
        raise StreamStoreError(
            f"{folder} already has its own {', '.join(clashes)}. Nothing was changed. "
            "Choose another folder, or move those files away."
        )
    for name in files.keys() - present:
        write_text(folder / name, files[name])
    if not (folder / root).exists():
        write_text(folder / root / ".gitignore", "*\n!.gitignore\n")
    _start_dvc(folder)
    return sorted(files.keys() - present)


def _start_dvc(folder: Path) -> None:
    if not (folder / ".dvc").is_dir():
        here = folder.resolve()
        if (here / ".git").exists():
            flags = []
        elif any((parent / ".git").exists() for parent in here.parents):
            flags = ["--subdir"]
        else:
            flags = ["--no-scm"]
        run_dvc(folder, "init", "--quiet", *flags)
        for key, value in _DVC_CONFIG.items():
            run_dvc(folder, "config", key, value)
    else:
        note("DVC's settings were kept. `dvc config cache.type hardlink,copy` halves disk use.")
    ignore = folder / ".dvcignore"
    ignored = ignore.read_text("utf-8") if ignore.exists() else ""
    if ".staging/" not in ignored.split():
        write_text(ignore, f"{ignored}\n.staging/\n")


def run_dvc(folder: Path, *arguments: str) -> None:
    """Runs the DVC of this environment in that folder."""
    # -P keeps the user's own modules in that folder from shadowing DVC's.
    command = [sys.executable, "-P", "-m", "dvc", *arguments]
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    if subprocess.run(command, cwd=folder, env=environment, check=False).returncode:
        raise StreamStoreError(f"`dvc {' '.join(arguments)}` failed; its message is above.")
