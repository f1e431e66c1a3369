"""--detail with schedds that are dead, refusing, or have an awkward history."""

import time

import pytest

from support import ads
from support.command import impatient_config
from support.relay import Relay, slow_to_answer

NAME = "submit2.test"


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


@pytest.mark.parametrize(
    ("late", "marks"), [(3, {}), (900, {"LeaveJobInQueue": ads.Expr("JobStatus == 4")})]
)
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


def test_a_refusing_schedd_is_named_and_gives_no_zeros(read_with_schedd):
    reading = read_with_schedd(DENY_READ="127.0.0.1")
    assert reading["jobs"] == {"schedds_asked": 1, "schedds_answered": 0}
    assert "denied" in reading["warnings"][0] and NAME in reading["warnings"][0]


def test_dead_and_silent_schedds_do_not_starve_a_healthy_one(
    reporter, start_collector, closed_address, silent_address
):
    faulty = [ads.schedd(f"frozen{n}.test", MyAddress=f"<{silent_address}>") for n in range(4)]
    faulty += [ads.schedd(f"dead{n}.test", MyAddress=f"<{closed_address}>") for n in range(3)]
    pool = start_collector([ads.slot(), *faulty])
    pool.start_schedd(NAME)
    reading = reporter("--collector", pool.address, "--detail", "--print", timeout=5).reading
    assert (reading["jobs"]["schedds_asked"], reading["jobs"]["schedds_answered"]) == (8, 1)
    dead, frozen = reading["warnings"]
    assert "3 schedds (dead0.test, dead1.test, dead2.test): connection refused" in dead
    assert "4 schedds (frozen0.test, " in frozen and "timed out" in frozen


def test_a_slow_schedd_gets_the_time_that_the_others_leave(reporter, start_collector):
    """Its equal share of the 12 s would be 2 s, and HTCondor's own time-out is set to 1 s."""
    location = start_collector().start_schedd()
    with Relay(location["MyAddress"], slow_to_answer(1.5)) as relay:
        schedds = [ads.schedd(f"quick{n}.test", idle=1, **location) for n in range(23)]
        schedds.append(ads.schedd("slow.test", MyAddress=f"<{relay.address}>"))
        arguments = "--collector", start_collector([ads.slot(), *schedds]).address, "--detail"
        result = reporter(*arguments, "--print", "--strict", timeout=18, env=impatient_config())
    assert (result.status, result.reading["jobs"]["ended"]["schedds_answered"]) == (0, 24)
