"""Prints the plain install's requirements, each at the lowest version that it declares."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    print(requirement.partition(",<")[0].replace(">=", "=="))
