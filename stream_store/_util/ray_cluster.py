"""Joins or starts a Ray cluster."""

import atexit
import logging
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line, require_extra


def connect(address: str | None) -> bool:
    """Joins a Ray cluster, or starts a local one that uses only the loopback interface.

    Returns False if the program was already connected, so that the caller must not disconnect.
    """
    require_extra("ray", "ray")
    address = address or os.environ.get("RAY_ADDRESS")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not address and "ray" not in sys.modules:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Use only loopback.
    import ray

    if ray.is_initialized():
        return False
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise StreamStoreError(f"cannot join Ray at {address}: {first_line(error)}") from None
        return True
    # Unless its home has this file, a new cluster queries cloud metadata services, even with
    # usage statistics off. Workers get the real home back, where the models are cached.
    variable = "USERPROFILE" if sys.platform == "win32" else "HOME"  # What Python expands ~ to.
    home, environment = tempfile.mkdtemp(prefix="ray-home-"), {variable: str(Path.home())}
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Ray would save one there.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ[variable] = home
    try:
        ray.init("local", include_dashboard=False, runtime_env={"env_vars": environment}, **quiet)
    finally:
        os.environ.update(environment)
    return True
