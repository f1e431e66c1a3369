"""A run ends on time and leaves nothing behind, whatever its workers or its readers do."""

import os

import pytest

from support import ads
from support.daemons import BASE_CONFIG, wait_for

# Each of these makes one rare moment certain.
STOPS_IN_A_MESSAGE = """
import os, signal
def survey_dump(*_):
    def stop(*_):
        os.kill(os.getppid(), signal.SIGCONT)
        os.kill(os.getpid(), signal.SIGSTOP)
    os.kill(os.getppid(), signal.SIGSTOP)  # so that the pipe fills
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    yield "jobs", bytes(2**22)
pool_reporter.survey_dump = survey_dump
"""
SIGNALLED_IN_A_FORK = """
import os, signal
os.register_at_fork({when}=lambda: os.killpg(0, signal.SIGTERM))
"""


@pytest.fixture
def hanging_config(reporter):
    config = BASE_CONFIG.read_text() + "include command : /bin/sleep 900\n"
    return {"CONDOR_CONFIG": reporter.save(config, "config")}


def test_a_command_of_the_configuration_ends_with_the_run(reporter, closed_address, hanging_config):
    result = reporter("--collector", closed_address, "--print", timeout=1.5, env=hanging_config)
    assert "timed out" in result.reading["error"] and reporter.processes() == []


def test_it_ends_with_an_interrupted_run_too(reporter, closed_address, hanging_config):
    process = reporter.start("--collector", closed_address, "--print", env=hanging_config)
    wait_for(lambda: len(reporter.processes()) == 5, "two workers, each with its command")
    process.terminate()
    assert reporter.finish(process).status == 1 and reporter.processes() == []


def test_a_worker_that_is_stopped_in_the_middle_of_a_message(reporter, dump):
    reporter.run_first(STOPS_IN_A_MESSAGE)
    assert "timed out" in reporter(*dump, "--print", timeout=1.5).reading["error"]


@pytest.mark.parametrize("when", ["before", "after_in_parent", "after_in_child"])
def test_a_signal_to_the_group_during_a_fork(reporter, dump, when):
    reporter.run_first(SIGNALLED_IN_A_FORK.format(when=when))
    result = reporter(*dump, "--print", start_new_session=True)
    assert (result.status, result.stdout) == (1, "")
    assert result.stderr == "interrupted by SIGTERM before the report was delivered\n"


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe:
        yield pipe


def test_a_log_that_nothing_reads_costs_neither_the_time_nor_the_record(
    reporter, ingest, start_collector, unread_pipe
):
    address = start_collector([ads.slot(f"slot{n}@h.test") for n in range(3000)]).address
    streams = {"stdout": unread_pipe, "stderr": unread_pipe}
    verbose = {"_CONDOR_TOOL_DEBUG": "D_ALL:2"}
    result = reporter("--collector", address, "--debug", timeout=4, env=verbose, **streams)
    assert (result.status, ingest.reading["slots"]["total"]) == (0, 3000)


def test_a_record_that_nothing_reads_is_a_failure_on_time(reporter, dump, unread_pipe):
    os.write(unread_pipe.fileno(), bytes(2**16))
    result = reporter(*dump, "--print", "--textfile", "pool.prom", timeout=3, stdout=unread_pipe)
    assert result.status == 1 and "nothing read it within --timeout" in result.stderr
    assert "htcondor_pool_up" in (reporter.home / "pool.prom").read_text()
