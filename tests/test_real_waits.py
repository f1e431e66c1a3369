"""Each reason to wait, brought about on real daemons."""

import re

import pytest

from support.command import assert_figures
from support.daemons import NODE, SCHEDD, wait_for


@pytest.fixture
def settled(reporter):
    """The reading once the collector shows that many jobs running and waiting."""

    def read(pool, running, waiting, *arguments):
        def counts():
            rows = pool.rows("status", "-submitters", "-af", "RunningJobs", "IdleJobs")
            return [sum(int(row[n]) for row in rows) for n in (0, 1)]

        wait_for(lambda: counts() == [running, waiting], "the submitters' ads")
        wait_for(
            lambda: pool.rows("status", "-schedd", "-af", "ShadowsRunning") == [[str(running)]],
            "the schedd",
        )
        pool.wait_for_slots(f"NumDynamicSlots == {running}", 1)
        result = reporter("--collector", pool.address, "--print", "--strict", *arguments)
        assert (result.status, result.reading["queue"]["wait"]["jobs"]) == (0, waiting)
        return result.reading

    return read


def reason_in(reading):
    return reading["queue"]["wait"]["reason"]


def test_a_pool_that_is_too_fragmented_and_then_full(start_node, settled):
    pool = start_node()
    pool.submit(SCHEDD, 2, request_cpus=3)
    pool.wait_for_slots('Activity == "Busy"', 2)
    pool.submit(SCHEDD, request_cpus=4)
    expected = {"queue.wait.reason": "too_large", "openings.largest_cores": 2}
    assert_figures(settled(pool, 2, 1, "--detail"), expected | {"jobs.blocked.no_room": 1})
    pool.submit(SCHEDD, 3)
    expected = {"queue.wait.reason": "pool_full", "queue.wait.clear_seconds": None}
    assert_figures(settled(pool, 4, 2), expected)


def test_a_schedd_at_its_limit(start_node, settled):
    pool = start_node(schedd={"MAX_JOBS_RUNNING": 2})
    pool.submit(SCHEDD, 5)
    assert reason_in(settled(pool, 2, 3)) == "schedd_limit"


def test_a_group_at_its_quota(start_node, settled):
    quotas = {"GROUP_NAMES": "Lab, cms", "GROUP_QUOTA_Lab": 3, "GROUP_ACCEPT_SURPLUS": False}
    exact = {"CLAIM_PARTITIONABLE_LEFTOVERS": False}
    pool = start_node(negotiator=quotas, schedd=exact, **exact)
    pool.submit(SCHEDD, 5, accounting_group="lab", accounting_group_user="first.last")
    reading = settled(pool, 3, 2)
    row = {"name": "Lab", "jobs": 2, "reason": "quota", "running_cores": 3, "quota_cores": 3}
    assert reading["queue"]["wait"]["groups"] == [row] and "first" not in str(reading)


def test_a_draining_machine(start_node, settled):
    pool = start_node(MAXJOBRETIREMENTTIME=3600)
    pool.submit(SCHEDD)
    pool.wait_for_slots('Activity == "Busy"', 1)
    pool.tool("drain", "-graceful", f"slot1@{NODE}")
    pool.wait_for_slots("Draining", 2)
    pool.submit(SCHEDD, 2)
    assert reason_in(settled(pool, 1, 2)) == "machines_closed"


def test_unmatched_jobs_and_then_daemons_that_fall_silent(start_node, settled, reporter):
    pool = start_node(negotiator={"DB_LIMIT": 1}, schedd={"CLAIM_PARTITIONABLE_LEFTOVERS": False})
    pool.submit(SCHEDD, 4, concurrency_limits="db")
    pool.submit(SCHEDD, 2, requirements=False)
    pool.submit(SCHEDD, hold=True)
    at_limit = 'regexp("concurrency", LastRejMatchReason ?: "") && JobStatus == 1 ? 1 : 0'
    wait_for(lambda: [1] in pool.queued(at_limit), "the negotiator's answer")
    reading = settled(pool, 1, 5, "--detail")
    assert reason_in(reading) == "not_matched" and reading["negotiator"]["cycle_age_seconds"] < 60
    assert reading["jobs"]["blocked"] == {"no_room": 0, "concurrency_limit": 3}
    assert reading["jobs"]["held_by_reason"] == [{"code": 15, "name": "SubmittedOnHold", "jobs": 1}]

    def older(ad, types):
        dates = r"(?m)^(LastHeardFrom|LastNegotiationCycleEnd0) = (\d+)"
        is_chosen = re.search(rf'(?m)^MyType = "({types})"', ad)
        return re.sub(dates, lambda m: f"{m[1]} = {int(m[2]) - 700}", ad) if is_chosen else ad

    dump = pool.tool("status", "-any", "-long").split("\n\n")
    for types, reason in (
        ("Negotiator|Accounting", "negotiator_down"),
        ("Submitter", "schedd_silent"),
    ):
        assert reason_in(reporter.read("\n\n".join(older(ad, types) for ad in dump))) == reason
