"""Runs the code of an earlier release, with this environment's dependencies."""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from devtools.install import CACHE

ROOT = Path(__file__).parent.parent
# Each released checkpoint format, and the commit of the last release that wrote it.
RELEASED_FORMATS = {1: "bb6f214"}


def unpacked(commit: str) -> Path:
    """The product alone, so that `devtools` is still this checkout's."""
    folder = CACHE / "releases" / commit
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(
            ["git", "archive", commit, "pyproject.toml", "recsys_stream", "daemon"], cwd=ROOT
        )
        partial = tempfile.mkdtemp(dir=folder.parent)  # or an interrupted run would leave half a release
        subprocess.run(["tar", "-x", "-C", partial], input=archive, check=True)
        Path(partial).rename(folder)
    return folder


def environment(commit: str) -> dict[str, str]:
    """The variables with which Python imports the release."""
    folder = unpacked(commit)
    return {
        "PYTHONPATH": os.pathsep.join(map(str, (folder, folder / "daemon", ROOT))),
        "PYTHONSAFEPATH": "1",  # or the working directory, often the checkout, would come first
    }


def command(commit: str) -> list[str]:
    """Its `recsys-stream`, to run in its `environment`. The installed script names today's entry point."""
    project = tomllib.loads((unpacked(commit) / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["recsys-stream"].split(":")
    return [sys.executable, "-c", f"import sys; from {module} import {function}; sys.exit({function}())"]
