"""The releases that today's code must keep working with, and their code."""

import os
import subprocess
from pathlib import Path

import services

ROOT = Path(__file__).parent.parent
# By the format that each brought in, oldest first.
RELEASES = {1: "c5c957b", 2: "5fe1741"}


def unpack(commit, folder, *paths):
    """Put these paths of a commit under `folder`."""
    done = subprocess.run(["git", "-C", ROOT, "archive", commit, *paths], capture_output=True)
    if done.returncode:
        services.missing(f"the commit {commit} in a git clone")
    folder.mkdir(parents=True)
    subprocess.run(["tar", "x", "-C", folder], input=done.stdout, check=True)


class Release:
    def __init__(self, format, folder):
        self.format = format
        own, packages = folder / "released", ("streams", "validators")
        unpack(RELEASES[format], own, *packages)
        # A process with these variables runs the release's code.
        self.variables = {"PYTHONPATH": os.pathsep.join(str(own / each) for each in packages)}
