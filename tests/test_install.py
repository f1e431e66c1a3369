"""The command works away from the checkout, however it got there."""

import shutil
import sys

import pytest

import pool_reporter
from support import install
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
