"""What can be wrong on the host that runs the command."""

import importlib.util
import os
import shutil
import signal
import sys
from contextlib import suppress

import pytest

from support.command import PROJECT
from support.daemons import wait_for
from support.host import FOREVER

STOPS = ["SIGTERM", "SIGINT", "SIGHUP"]


def heed_signals():
    """Under nohup or in the background the tests ignore some, and the command would too."""
    for name in STOPS:
        signal.signal(signal.Signals[name], signal.SIG_DFL)


@pytest.fixture
def in_mid_query(reporter, ingest, silent_server, silent_address):
    """The command, while its workers wait for a collector that never answers."""
    process = reporter.start("--collector", silent_address, preexec_fn=heed_signals)
    silent_server.settimeout(FOREVER)
    with silent_server.accept()[0]:
        wait_for(lambda: len(reporter.processes()) == 3, "both workers")
        yield process


@pytest.mark.parametrize("stop", STOPS)
def test_a_signal_ends_the_run_and_its_workers(reporter, ingest, in_mid_query, stop):
    in_mid_query.send_signal(signal.Signals[stop])
    result = reporter.finish(in_mid_query)
    assert result.status == 1 and f"interrupted by {stop}" in result.stderr
    assert not ingest.requests


def test_sigkill_leaves_no_worker(reporter, in_mid_query):
    in_mid_query.kill()
    assert reporter.finish(in_mid_query).status == -signal.SIGKILL


def test_a_worker_that_dies_is_reported(reporter, ingest, in_mid_query):
    for worker in set(reporter.processes()) - {in_mid_query.pid}:
        with suppress(ProcessLookupError):  # the death of the first ends the second
            os.kill(worker, signal.SIGKILL)
    assert reporter.finish(in_mid_query).status == 0
    assert "died with signal 9" in ingest.reading["error"]


def test_no_htcondor_configuration_is_needed(reporter, collector):
    result = reporter("--collector", collector.address, "--print", env={"CONDOR_CONFIG": None})
    assert (result.reading["slots"]["total"], result.stderr) == (5, "")


@pytest.mark.parametrize("content", [None, "this is no assignment\n"], ids=["missing", "broken"])
def test_a_bad_condor_config_is_reported(reporter, ingest, collector, content):
    path = reporter.save(content, "config") if content else reporter.home / "absent"
    result = reporter("--collector", collector.address, "--strict", env={"CONDOR_CONFIG": path})
    assert result.status == 3 and "CONDOR_CONFIG" in ingest.reading["error"]


def test_missing_bindings_are_reported(reporter, ingest, closed_address):
    """A lone copy of the file, on a Python that has every package but HTCondor's."""
    packages = reporter.home / "packages"
    packages.mkdir()
    for name in (
        "requests",
        "urllib3",
        "idna",
        "certifi",
        "dotenv",
        "charset_normalizer",
        "chardet",
    ):
        if spec := importlib.util.find_spec(name):
            (packages / name).symlink_to(spec.submodule_search_locations[0])
    reporter.command = [
        sys.executable,
        "-S",
        shutil.copy(PROJECT / "pool_reporter.py", reporter.home),
    ]
    result = reporter("--collector", closed_address, "--strict", env={"PYTHONPATH": packages})
    assert result.status == 3
    assert "htcondor2" in ingest.reading["error"] and "pip install" in ingest.reading["error"]


def test_a_closed_pipe_is_no_fault(reporter, dump):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        result = reporter(*dump, "--print", "text", stdout=pipe)
    assert (result.status, result.stderr) == (0, "")


def test_output_that_cannot_be_written_is_a_failure(reporter, dump):
    with open("/dev/full", "w") as full:
        result = reporter(*dump, "--print", stdout=full)
    assert result.status == 1 and "No space left" in result.stderr
