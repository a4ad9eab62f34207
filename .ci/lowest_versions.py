"""Prints a pyproject.toml's dependencies, each pinned to the lowest version that it declares."""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

project = tomllib.loads(Path(sys.argv[1]).read_text())["project"]
postgres = project.get("optional-dependencies", {}).get("postgres", [])
for requirement in map(Requirement, project["dependencies"] + postgres):
    if requirement.name == "torch":  # the CPU service never imports it, and it is a download of several GB
        continue
    bounds = [bound.version for bound in requirement.specifier if bound.operator == ">="]
    if not bounds:
        sys.exit(f"{requirement.name} declares no lowest version")
    requirement.specifier = SpecifierSet(f"=={bounds[0]}")
    print(requirement)
