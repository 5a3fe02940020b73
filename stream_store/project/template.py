"""Finds the repository's own pipeline files, and starts new projects from them."""

import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.files import write_text
from stream_store._util.messages import QUIET_VARIABLE, logger

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the files inside the package; a checkout has them beside it.
TEMPLATE = _PACKAGE / "_template" if (_PACKAGE / "_template").is_dir() else _PACKAGE.parent

# -P keeps the user's own modules in the project's folder from shadowing DVC's.
DVC = (sys.executable, "-P", "-m", "dvc")
# With any stream in it, the first `dvc repro` of another would begin with that one's stages.
EMPTY_PLAN = """\
# Written from params.yaml by the `plan` stage. Commit it; do not edit it.
plan:
  added: []
  each: {download: {}, extract: {}, hash-code: {}, scan: {}, train: {}}
  concepts: {}
  experiments: {}
  report: true
  sequences: {recipes: {}, seeds: []}
"""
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
    files["pipeline/plan.yaml"] = EMPTY_PLAN  # a checkout's own may have been used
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


def adopt_git(folder: Path) -> None:
    """Tells DVC of a git repository that was made after a project which had none."""
    config = folder / ".dvc" / "config"
    if (folder / ".git").exists() and config.is_file() and b"no_scm" in config.read_bytes():
        run_dvc(folder, "config", "--unset", "core.no_scm")
        write_text(config.with_name(".gitignore"), "/config.local\n/tmp\n/cache\n")
        logger.info("This project is now in git, so DVC's `core.no_scm` was turned off.")


def _in_git(folder: Path) -> bool:
    return any((each / ".git").exists() for each in (folder.resolve(), *folder.resolve().parents))


def _start_dvc(folder: Path) -> None:
    if not (folder / ".dvc").is_dir():
        if not _in_git(folder) and shutil.which("git"):
            # Or a later `git init` would find DVC set up to ignore git, and git to add DVC's cache.
            subprocess.run(["git", "init", "--quiet"], cwd=folder, check=False)
        flags = (
            [] if (folder / ".git").exists() else ["--subdir" if _in_git(folder) else "--no-scm"]
        )
        run_dvc(folder, "init", "--quiet", *flags)
        for key, value in _DVC_CONFIG.items():
            run_dvc(folder, "config", key, value)
    else:
        logger.info(
            "DVC's settings were kept. `dvc config cache.type hardlink,copy` halves disk use."
        )
    ignore = folder / ".dvcignore"
    ignored = ignore.read_text("utf-8") if ignore.exists() else ""
    if ".staging/" not in ignored.split():
        write_text(ignore, f"{ignored}\n.staging/\n")


def run_dvc(folder: Path, *arguments: str) -> None:
    """Runs the DVC of this environment in that folder."""
    command = [*DVC, *arguments]
    # Stages call `python`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"DVC_NO_ANALYTICS": "1", "PATH": path}
    if not logger.isEnabledFor(logging.INFO):
        environment[QUIET_VARIABLE] = "1"
    if subprocess.run(command, cwd=folder, env=environment, check=False).returncode:
        raise StreamStoreError(f"`dvc {' '.join(arguments)}` failed; its message is above.")
