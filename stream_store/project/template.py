"""Finds the pipeline files that come with the package, and starts new projects from them."""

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
# If a new project's plan listed a stream, the first `dvc repro` would start with its stages.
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
    # Hard links store features only once. With reflink listed, DVC mistakes a copy for a link.
    "cache.type": "hardlink,copy",
    "core.analytics": "false",
    "core.check_update": "false",
}


def create_project(folder: Path, root: str) -> list[str]:
    """Starts a project in `folder`, and returns the files written. It never replaces a file."""
    require_pipeline("dvc")
    if not re.fullmatch(r"\w[\w-]*", root) or root == "pipeline":
        raise StreamStoreError(
            f"--root must be a plain folder name here, such as data, not {root!r}: DVC keeps its "
            "outputs inside the project."
        )
    sources = [TEMPLATE / "dvc.yaml", TEMPLATE / "params.yaml"]
    sources += sorted(path for path in (TEMPLATE / "pipeline").iterdir() if path.is_file())
    files = {str(path.relative_to(TEMPLATE)): path.read_text("utf-8") for path in sources}
    files["pipeline/plan.yaml"] = EMPTY_PLAN  # The plan in a checkout may have been used.
    files["dvc.yaml"] = files["dvc.yaml"].replace("- root: data", f'- root: "{root}"')

    existing = {name for name in files if (folder / name).exists()}
    conflicts = sorted(
        name for name in existing if (folder / name).read_bytes() != files[name].encode()
    )
    if conflicts:
        raise StreamStoreError(
            f"{folder} already has its own {', '.join(conflicts)}. Nothing was changed. "
            "Choose another folder, or move those files away."
        )
    for name in files.keys() - existing:
        write_text(folder / name, files[name])
    if not (folder / root).exists():
        write_text(folder / root / ".gitignore", "*\n!.gitignore\n")
    _init_dvc(folder)
    return sorted(files.keys() - existing)


def enable_git_in_dvc(folder: Path) -> None:
    """Turns on DVC's git support if a project that was made without git now has a repository."""
    config = folder / ".dvc" / "config"
    if (folder / ".git").exists() and config.is_file() and b"no_scm" in config.read_bytes():
        run_dvc(folder, "config", "--unset", "core.no_scm")
        write_text(config.with_name(".gitignore"), "/config.local\n/tmp\n/cache\n")
        logger.info("This project is now in git, so DVC's `core.no_scm` was turned off.")


def _is_in_git_repository(folder: Path) -> bool:
    folder = folder.resolve()
    return any((parent / ".git").exists() for parent in (folder, *folder.parents))


def _init_dvc(folder: Path) -> None:
    if not (folder / ".dvc").is_dir():
        if not _is_in_git_repository(folder) and shutil.which("git"):
            # Otherwise, after a later `git init`, DVC would ignore git and git would add its cache.
            subprocess.run(["git", "init", "--quiet"], cwd=folder, check=False)
        flags = []
        if not (folder / ".git").exists():
            flags.append("--subdir" if _is_in_git_repository(folder) else "--no-scm")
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
