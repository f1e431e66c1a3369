"""The rate of a group's own submission, with jobs that really run and end.

The schedd sends its ad at the default interval, so that it has no rate to offer.
"""

import re
import time
from collections import Counter
from statistics import mean, median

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
    assert f"no job of cluster 2 on {SCHEDD} has ended, and 4 have run for" in found["summary"]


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


def count_ended(pool, constraint="true"):
    ran = f"JobStatus == 4 && {constraint}"
    return len(pool.rows("history", "-name", SCHEDD, "-constraint", ran, "-af", "ProcId"))


def readings_while_jobs_wait(pool, more_than):
    """Each answer with its date. None may count ended jobs otherwise than the history does."""
    while True:
        before, date, ours = count_ended(pool), time.time(), analyze(pool)["queue"]["ours"]
        if told := re.search(r"(?:no|only (\d+)) jobs? of cluster 1 ", ours["summary"]):
            assert before <= int(told[1] or 0) <= count_ended(pool) + CORES, ours["summary"]
        if ours["idle"] <= more_than:
            return
        yield date, ours
        time.sleep(2)


def with_first_jobs_that_fail(pool):
    fails = {"length": "$(Process) < 24 ? -1 : $(seconds)", "arguments": "$INT(length)"}
    pool.submit(SCHEDD, 400, **UNEVEN | fails, **OURS)
    return "ProcId >= 24"


def with_its_middle_removed(pool):
    pool.submit(SCHEDD, 600, hold=True, **UNEVEN, **OURS)
    pool.tool("rm", "-name", SCHEDD, "-constraint", "ProcId >= 4 && ProcId < 204", **AS_USER)
    pool.wait_for_jobs("true", 400)
    pool.tool("release", "-name", SCHEDD, "-all", **AS_USER)
    return "ProcId >= 204"


def with_two_at_a_time(pool):
    pool.submit(SCHEDD, 400, request_cpus=CORES // 2, **UNEVEN, **OURS)
    return "true"


def with_retries(pool):
    fails = {"executable": "/usr/bin/timeout", "arguments": "$INT(seconds) sleep 9"}
    pool.submit(SCHEDD, 400, max_retries=3, seconds="1 + $(Process) % 2", **fails, **OURS)
    return "true"


def with_its_first_jobs_released(pool):
    pool.submit(SCHEDD, 400, hold="$(Process) < 20", **UNEVEN, **OURS)
    wait_for(lambda: count_ended(pool) >= 2 * CORES, "two rounds")
    pool.tool("release", "-name", SCHEDD, "-all", **AS_USER)
    return "ProcId < 20"


def with_its_last_jobs_first(pool):
    pool.submit(SCHEDD, 400, priority="$(Process)", **UNEVEN, **OURS)
    return "true"


CLUSTERS = [
    *(with_first_jobs_that_fail, with_its_middle_removed, with_two_at_a_time, with_retries),
    *(with_its_first_jobs_released, with_its_last_jobs_first),
]


@pytest.mark.parametrize("submit", CLUSTERS)
def test_a_cluster_that_has_turned_over_is_within_a_factor_of_two(start, submit):
    """The truth is the history's rate before or after a reading, as the host's speed may change."""
    pool = start()
    usual_jobs, times = submit(pool), []
    for date, ours in readings_while_jobs_wait(pool, more_than=100):
        if (ended := count_ended(pool, usual_jobs)) >= 2 * CORES and ours["clear_seconds"]:
            assert "At its submission's rate" in ours["summary"]
            times.append((date, ours["clear_seconds"] / ours["idle"]))
        if len(times) == 7 or (submit is with_retries and ended >= 4 * CORES):
            break
    enough = count_ended(pool) + 2 * CORES
    wait_for(lambda: count_ended(pool) >= enough, "two more rounds")
    ran = "-constraint", 'JobStatus == 4 && Args =!= "-1"', "-af", "JobStartDate", "CompletionDate"
    starts, ends = zip(*(map(float, row) for row in pool.rows("history", "-name", SCHEDD, *ran)))

    def error(date, seconds_each):
        before = (date - min(starts)) / max(sum(end <= date for end in ends), 1)
        after = (max(ends) - date) / sum(end > date for end in ends)
        return max(seconds_each / max(before, after), min(before, after) / seconds_each)

    if times or submit is not with_retries:
        assert median(error(*reading) for reading in times) < 2


def test_a_loop_of_small_submissions_keeps_a_time(start):
    pool = start(SCHEDD_INTERVAL=2)
    for _ in range(40):
        pool.submit(SCHEDD, 8, hold=True, **UNEVEN, **OURS)
    pool.tool("release", "-name", SCHEDD, "-all", **AS_USER)
    has_rate = "-schedd", "-constraint", f"RecentJobsExited >= {3 * CORES}", "-af", "Name"
    wait_for(lambda: pool.rows("status", *has_rate), "three rounds of jobs")
    rates = Counter()
    for _, ours in readings_while_jobs_wait(pool, more_than=16):
        assert not re.search("of cluster|reported too few", ours["summary"])
        rates.update(re.findall(r"At (.*) rate", ours["summary"]))
        if rates["the recent"] >= 5:
            break
    assert rates["the recent"] >= 5
