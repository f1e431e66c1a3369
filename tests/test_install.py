"""The command works away from the checkout, however it got there."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

import pool_reporter
from support import ads, install
from support.command import PROJECT


@pytest.fixture
def check(reporter, ingest, dump):
    def run(*command):
        reporter.command = command
        del reporter.environment["PYTHONPATH"]
        assert reporter(*dump, "--version").stdout == f"pool-reporter {pool_reporter.__version__}\n"
        assert reporter(*dump).status == 0
        return ingest.reading["slots"]["total"]

    return run


@pytest.mark.xdist_group("steady")  # which installs the command too
def test_from_a_wheel(check, installed_command):
    assert check(installed_command) == 5


def test_from_a_git_url(check, tmp_path):
    assert check(install.install_from_git(tmp_path)) == 5


def test_as_a_lone_copy_of_the_file(check, tmp_path):
    assert check(sys.executable, shutil.copy(PROJECT / "pool_reporter.py", tmp_path)) == 5


@pytest.mark.parametrize("source", ["--ads", "--collector"])
def test_debian_13s_own_bindings_are_too_old_and_it_says_so(reporter, condor, collector, source):
    """Its Python is run as its daemons are."""
    wrapper = Path(condor["condor_status"]).read_text(errors="replace")
    if "/condor-trixie/" not in wrapper:
        pytest.skip("these daemons were not unpacked from Debian 13")
    *loader, program = shlex.split(wrapper.splitlines()[1])[1:-1]
    python = Path(program).with_name("python3")
    reporter.command = [*loader, python, PROJECT / "pool_reporter.py"]
    pool = collector.address if source == "--collector" else reporter.save(ads.small_pool())
    home = {
        "PYTHONHOME": python.parents[1],
        "PYTHONPATH": python.parents[1] / "lib/python3/dist-packages",
    }
    result = reporter(source, pool, "--print", "--strict", env=home)
    assert result.status == 3 and result.stderr.count("\n") == 1
    assert "too old (htcondor is 23.9.6)" in result.stderr
    assert "pip install 'htcondor>=24.0.24' requests" in result.stderr


def test_the_oldest_bindings_are_the_same_everywhere():
    wanted = f"htcondor>={pool_reporter.OLDEST_BINDINGS}"
    assert all(
        wanted in (PROJECT / p).read_text() for p in ("pyproject.toml", "docs/operations.md")
    )
