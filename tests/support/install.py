"""Install the project as a user would, away from the checkout."""

import shutil
import sys

from support.command import PROJECT
from support.daemons import call


def copy_project(folder):
    folder.mkdir()
    for name in ("pool_reporter.py", "pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, folder)
    return folder


def install(requirement, folder):
    """Return the command, in a new virtual environment that has nothing else."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    call(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", requirement)
    return folder / "bin/pool-reporter"


def install_from_wheel(folder):
    source = copy_project(folder / "source")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    return install(next(folder.glob("*.whl")), folder / "venv")


def install_from_git(folder):
    source = copy_project(folder / "source")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        call(*git, *arguments)
    return install(f"git+{source.as_uri()}", folder / "venv")
