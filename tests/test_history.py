"""--detail counts the jobs that have just ended, and searches a history only so far."""

import re
import time

import pytest

from support import ads

NAME = "submit2.test"
SPOOLED = {"LeaveJobInQueue": ads.Expr("JobStatus == 4")}


@pytest.fixture
def read_with_schedd(reporter, start_collector):
    def read(history=(), **knobs):
        pool = start_collector([ads.slot()])
        pool.start_schedd(NAME, history, **knobs)
        return reporter("--collector", pool.address, "--detail", "--print").reading

    return read


def ended_job(ago, status=4, **attributes):
    times = {"RemoteWallClockTime": 100.0, "RemoteUserCpu": 30.0, "RemoteSysCpu": 10.0}
    ended = {"EnteredCurrentStatus": int(time.time()) - ago, "ClusterId": 1, "ProcId": 0}
    return ads.job(status, **{"ExitCode": 0, **ended, **times, **attributes})


def test_history_is_read_for_five_minutes_though_it_is_out_of_order(read_with_schedd):
    history = [
        ended_job(9000),
        ended_job(10, RequestCpus=4),
        ended_job(20, ExitCode=1, CumulativeRemoteUserCpu=80.0),
        ended_job(900),
        ended_job(30, ExitBySignal=True),
        ended_job(200, status=3, RemoteWallClockTime=0.0),
    ]
    ended = read_with_schedd(history)["jobs"]["ended"]
    assert ended["completed"] == {"jobs": 1, "core_seconds": 400, "cpu_seconds": 40}
    assert ended["failed"] == {"jobs": 2, "core_seconds": 200, "cpu_seconds": 130}
    assert ended["removed"] == {"jobs": 1, "core_seconds": 0, "cpu_seconds": 0}


@pytest.mark.parametrize(("late", "marks"), [(3, {}), (900, SPOOLED)])
def test_jobs_that_reach_the_history_late_hide_nothing(read_with_schedd, late, marks):
    old = [ended_job(9000 + n, ClusterId=n) for n in range(600)]
    history = [*old, *[ended_job(10)] * 11, *[ended_job(864_000, **marks)] * late]
    assert read_with_schedd(history)["jobs"]["ended"]["completed"]["jobs"] == 11


def test_the_search_of_the_history_stops_among_the_old_jobs(read_with_schedd):
    history = [
        ended_job(10),
        *(ended_job(9000 + n, ClusterId=n) for n in range(600)),
        ended_job(10),
    ]
    assert read_with_schedd(history)["jobs"]["ended"]["completed"]["jobs"] == 1


def test_removing_a_completed_job_is_no_second_ending(read_with_schedd):
    def removed(completed_ago):
        completed = {"LastJobStatus": 4, "CompletionDate": int(time.time()) - completed_ago}
        return ended_job(5, status=3, CumulativeSuspensionTime=40, **completed)

    ended = read_with_schedd([removed(9000), removed(60)])["jobs"]["ended"]
    assert ended["removed"]["jobs"] == 0
    assert ended["completed"] == {"jobs": 1, "core_seconds": 60, "cpu_seconds": 40}


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_five_minutes_are_by_the_schedds_clock(reporter, read_with_schedd, skew):
    reporter.run_first(f"import time; now = time.time; time.time = lambda: now() + {skew}")
    ended = read_with_schedd([ended_job(900), ended_job(10)])["jobs"]["ended"]
    assert ended["completed"]["jobs"] == 1


def test_a_capped_history_says_so(read_with_schedd):
    reading = read_with_schedd([ended_job(10)] * 10_050)
    assert reading["jobs"]["ended"]["capped"] is True
    assert reading["jobs"]["ended"]["completed"]["jobs"] == 10_000
    assert "capped" in reading["warnings"][0] and NAME in reading["warnings"][0]


def test_a_schedd_without_history_still_gives_its_queue(read_with_schedd):
    reading = read_with_schedd(HISTORY="")
    assert reading["jobs"]["schedds_answered"] == 1
    assert "ended" not in reading["jobs"]
    assert "history" in reading["warnings"][0] and NAME in reading["warnings"][0]


@pytest.mark.parametrize(
    ("newest", "older", "searched", "counted", "capped"),
    [
        ([(10, 5, {})], {}, [600], 5, False),
        ([(10, 5, SPOOLED)], SPOOLED, [600, 3000], 5, False),
        ([(10, 5, {}), (1000, 700, {})], {}, [600, 3000], 5, False),
        ([(10, 2000, {})], {}, [600, 10_000], 2000, False),
        ([(10, 2500, {}), (9000, 900, SPOOLED)], {}, [600, 3000], 2100, True),
    ],
    ids=["plain", "spooled", "not long ago", "busy", "busy behind late jobs"],
)
def test_the_search_is_bounded(reporter, start_collector, newest, older, searched, counted, capped):
    history = [ended_job(90_000, **older)] * 10_000
    history += [ended_job(ago, **marks) for ago, count, marks in newest for _ in range(count)]
    pool = start_collector([ads.slot()])
    pool.start_schedd(NAME, history)
    result = reporter("--collector", pool.address, "--detail", "--print", "--debug")
    sizes = re.findall(r"history query .* gave ([\d,]+) ads", result.stderr)
    assert [int(size.replace(",", "")) for size in sizes] == searched
    ended = result.reading["jobs"]["ended"]
    assert (ended["completed"]["jobs"], ended["capped"]) == (counted, capped)


def test_a_history_that_was_read_to_its_end_is_not_capped(read_with_schedd):
    ended = read_with_schedd([ended_job(10)] * 9950)["jobs"]["ended"]
    assert (ended["completed"]["jobs"], ended["capped"]) == (9950, False)
