"""Find real programs: on PATH, or else unpacked from Debian 13 into a cache, without root.

Debian 12 has no HTCondor, and the bindings' wheel has no daemons.
"""

import fcntl
import getpass
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from itertools import chain
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
SUITE = os.environ.get("DEBIAN_SUITE", "trixie")  # it has HTCondor 23.9, and forky has 25


class UnavailableError(Exception):
    """The programs are not installed, and cannot be fetched."""


def public_temp():
    """Daemons started by root change user, so every user must be able to enter this folder."""
    chosen = Path(tempfile.gettempdir()).resolve()
    open_to_all = all(folder.stat().st_mode & 0o001 for folder in (chosen, *chosen.parents))
    return chosen if open_to_all else Path("/tmp")


def cache_folder():
    folder = public_temp() / f"pool-reporter-tests-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UnavailableError(f"{folder} belongs to another user; set TMPDIR")
    folder.chmod(0o755)
    return folder


def call(*command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, umask=0o022)
    except FileNotFoundError:
        raise UnavailableError(f"this system has no {command[0]}") from None
    except subprocess.CalledProcessError as error:
        raise UnavailableError(f"{command[0]} failed: {error.stderr[-500:]}") from None
    return done.stdout


def download(packages, folder):
    """Run apt with a state of its own, so that it fetches every dependency and installs none."""
    sources = call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirrors = [uri for uri in sources.split() if "security" not in uri]
    if not mirrors:
        raise UnavailableError("apt names no Debian mirror")
    for part in ("lists/partial", "archives/partial"):
        (folder / part).mkdir(parents=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirrors[0]} {SUITE} main\n")
    options = {
        "APT::Sandbox::User": getpass.getuser(),
        "Acquire::Retries": 3,
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    call(*apt, "update")
    call(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    return sorted(folder.glob("archives/*.deb"))


def unpack(packages, programs, home):
    """Leave in home/bin a wrapper for each program, which runs it on its own C library."""
    shutil.rmtree(home, ignore_errors=True)
    root, wrappers = home / "root", home / "bin.partial"
    wrappers.mkdir(parents=True)
    for archive in download(packages, home / "apt"):
        call("dpkg", "-x", archive, root)
    shutil.rmtree(home / "apt")
    libraries = root / f"usr/lib/{platform.machine()}-linux-gnu"
    loader = next(libraries.glob("ld-linux-*.so.*"))
    for name in programs:
        program = next(chain(root.glob(f"usr/*bin/{name}"), root.glob(f"usr/libexec/*/{name}")))
        command = [
            loader,
            "--argv0",
            name,
            "--library-path",
            f"{libraries}:{root}/usr/lib",
            program,
        ]
        (wrappers / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    for path in (home, wrappers, *wrappers.iterdir()):
        path.chmod(0o755)
    wrappers.rename(home / "bin")


def find_programs(packages, programs):
    """Each program's path, by its name."""
    path = f"{os.environ['PATH']}:/usr/libexec/condor"  # which has the job router
    found = {name: shutil.which(name, path=path) for name in programs}
    if all(found.values()):
        return found
    home = cache_folder() / f"{packages[0]}-{SUITE}"
    with open(home.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((home / "bin" / name).exists() for name in programs):
            unpack(packages, programs, home)
    return {name: str(home / "bin" / name) for name in programs}
