"""The rate of a group's own submission, with jobs that really run and end.

The schedd sends its ad at the default interval, so that it has no rate to offer.
"""

from statistics import mean

import pytest

from support.analysis import OURS, analyze
from support.daemons import AS_USER, SCHEDD, wait_for

CORES = 4
UNEVEN = {"seconds": "2 + $(Process) * 3 % 5", "arguments": "$INT(seconds)"}


@pytest.fixture
def start(start_node):
    def start_pool(**schedd):
        pool = start_node(schedd={"SCHEDD_INTERVAL": 300} | schedd, NUM_CPUS=CORES)
        pool.wait_for_slots("true", 1)
        return pool

    return start_pool


def answer_when(pool, is_ready):
    answers = []
    wait_for(lambda: answers.append(analyze(pool)["queue"]["ours"]) or is_ready(answers[-1]), "it")
    return answers[-1]


def assert_time_follows_the_jobs(pool):
    """The truth is from the history, which the reporter does not read."""

    def lengths():
        ran = "-constraint", "JobStatus == 4", "-af", "RemoteWallClockTime"
        return [float(seconds) for (seconds,) in pool.rows("history", "-name", SCHEDD, *ran)]

    wait_for(lambda: len(lengths()) >= 3 * CORES, "three rounds of jobs")
    found, length = answer_when(pool, lambda ours: ours["clear_seconds"]), mean(lengths())
    assert 1 / 4 < found["clear_seconds"] / (found["idle"] * length / CORES) < 4
    return found


def test_long_jobs_after_short_tests_have_no_time(start):
    pool = start(SCHEDD_INTERVAL=2)
    pool.submit(SCHEDD, 16, arguments=1, **OURS)
    pool.wait_for_jobs("true", 0)
    pool.submit(SCHEDD, 30, **OURS)
    found = answer_when(pool, lambda ours: ours["running"] == CORES)
    assert found["clear_seconds"] is None
    assert "none of the submission's jobs has ended, and 4 have run for" in found["summary"]


def test_a_cluster_that_waited_long_before_it_began(start):
    pool = start()
    pool.submit(SCHEDD, 400, **UNEVEN, **OURS, **{"+QDate": 1_700_000_000})
    assert pool.queued("QDate")[0] == [1_700_000_000]
    assert_time_follows_the_jobs(pool)


def test_a_cluster_whose_end_was_removed(start):
    pool = start()
    cluster = pool.submit(SCHEDD, 900, hold=True, **UNEVEN, **OURS)
    pool.tool("rm", "-name", SCHEDD, "-constraint", "ProcId >= 400", **AS_USER)
    pool.tool("release", "-name", SCHEDD, cluster, **AS_USER)
    assert_time_follows_the_jobs(pool)


def test_a_factory(start):
    pool = start()
    pool.submit(SCHEDD, 2000, max_idle=100, **UNEVEN, **OURS)
    assert "A job factory has 1," in assert_time_follows_the_jobs(pool)["summary"]


def test_a_group_that_submits_each_job_alone_has_its_schedds_rate(start):
    """The window is short, so that the time taken to submit does not dilute the rate."""
    pool = start(SCHEDD_INTERVAL=2, STATISTICS_WINDOW_SECONDS=20, STATISTICS_WINDOW_QUANTUM=4)
    for number in range(150):
        pool.submit(SCHEDD, arguments=2 + number * 3 % 5, hold=True, **OURS)
    pool.tool("release", "-name", SCHEDD, "-all", **AS_USER)
    assert "submission" not in assert_time_follows_the_jobs(pool)["summary"]
