"""Each reason to wait, brought about on real daemons."""

import re
from contextlib import suppress
from statistics import mean

import pytest

import pool_reporter
from support.command import assert_figures, read_in_process
from support.daemons import AS_USER, NODE, SCHEDD, wait_for
from support.host import FOREVER, on_this_host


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
    row |= dict.fromkeys(["clear_seconds", "clear_range_seconds", "starts_per_hour", "young_jobs"])
    row |= {"no_time_because": "its schedd has reported too few jobs that ended"}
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
    assert reason_in(reading) == "not_matched" and reading["negotiator"]["cycle_age_seconds"] < 360
    assert reading["jobs"]["blocked"] == {"no_room": 0, "concurrency_limit": 3}
    assert reading["jobs"]["held_by_reason"] == [{"code": 15, "name": "SubmittedOnHold", "jobs": 1}]

    def older(ad, types):
        dates = r"(?m)^(LastHeardFrom|LastNegotiationCycleEnd0) = (\d+)"
        is_chosen = re.search(rf'(?m)^MyType = "({types})"', ad)
        return re.sub(dates, lambda m: f"{m[1]} = {int(m[2]) - 700}", ad) if is_chosen else ad

    dump = pool.tool("status", "-any", "-long").split("\n\n")
    for types, reason in (
        ("Negotiator|Accounting", "negotiator_down"),
        ("Submitter|Scheduler", "schedd_silent"),
        ("Submitter", "nothing_waiting"),
    ):
        assert reason_in(reporter.read("\n\n".join(older(ad, types) for ad in dump))) == reason


def in_group(name):
    return {"accounting_group": f"group_{name}", "accounting_group_user": "someone"}


@pytest.fixture
def until():
    """The first reading that has these figures. It must have no warning."""

    def read(pool, expected, *arguments):
        readings = []

        def has_them():
            readings.append(read_in_process("--collector", pool.address, *arguments))
            assert "someone" not in str(readings[-1])
            with suppress(AssertionError):
                assert_figures(readings[-1], expected)
                return True

        with suppress(TimeoutError):
            wait_for(has_them, "the figures")
        assert_figures(readings[-1], expected | {"warnings": None})
        return readings[-1]

    return read


def test_jobs_that_are_starved_or_larger_than_any_slot(start_node, settled):
    pool = start_node()
    pool.submit(SCHEDD, 8)
    pool.wait_for_slots('Activity == "Busy"', 8)
    pool.submit(SCHEDD, request_cpus=4, **in_group("atlas"))
    pool.submit(SCHEDD, request_cpus=9, **in_group("sphenix"))
    wait = settled(pool, 8, 2)["queue"]["wait"]
    assert (
        wait["by_reason"]["too_large"] == 2 and "than the largest slot has (8)" in wait["summary"]
    )


def test_a_pool_that_is_full_of_memory(start_node, settled):
    pool = start_node()
    pool.submit(SCHEDD, 5, request_memory=5000)
    assert_figures(settled(pool, 3, 2), {"queue.wait.reason": "pool_full", "cores.available": 5})


def test_a_users_ceiling(start_node, until):
    pool = start_node(schedd={"CLAIM_PARTITIONABLE_LEFTOVERS": False})
    pool.submit(SCHEDD, 2, **in_group("atlas"))
    pool.wait_for_slots('Activity == "Busy"', 2)
    pool.tool("userprio", "-setceiling", "group_atlas.someone@test", "2")
    pool.submit(SCHEDD, 3, **in_group("atlas"))
    reading = until(pool, {"queue.wait.reason": "quota", "queue.wait.jobs": 3})
    assert "ceiling" in reading["queue"]["wait"]["summary"]


def test_a_schedd_that_refuses_the_negotiator(start_node, until):
    pool = start_node(
        schedd={"DENY_NEGOTIATOR": "127.0.0.1", "SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION": False},
        negotiator={"NEGOTIATOR_UPDATE_INTERVAL": 2},
    )
    pool.submit(SCHEDD, 5, **in_group("atlas"))
    until(pool, {"queue.wait.by_reason.negotiation_failed": 5})


def test_a_weight_that_is_not_cores(start_node, settled):
    weight = {"SLOT_WEIGHT": "Memory"}
    pool = start_node(schedd=weight | {"SCHEDD_SLOT_WEIGHT": "RequestMemory"}, **weight)
    pool.submit(SCHEDD, 3, requirements=False)
    expected = {"queue.wait.reason": "not_matched", "queue.wait.weight_is_cores": False}
    assert_figures(settled(pool, 0, 3), expected | {"queue.idle_cores": 3 * 1024})


def test_a_subgroup_that_regroups_passes_its_parents_quota(start_node, until):
    quotas = {"GROUP_NAMES": "lab, lab.a", "GROUP_QUOTA_lab": 2, "GROUP_QUOTA_lab.a": 2}
    policy = {"GROUP_ACCEPT_SURPLUS": False, "GROUP_AUTOREGROUP_lab.a": True}
    pool = start_node(negotiator=quotas | policy)
    pool.submit(SCHEDD, 10, accounting_group="lab.a", accounting_group_user="someone")
    until(pool, {"queue.wait.by_reason.pool_full": 2, "groups.lab.running": 8})


def test_a_collector_that_has_just_restarted_blames_no_negotiator(start_node, until, monkeypatch):
    monkeypatch.setattr(pool_reporter, "POOL_START_SECONDS", FOREVER)  # a slow host would warn
    pool = start_node()
    pool.submit(SCHEDD, 2, requirements=False)
    pool.kill("negotiator")
    pool.restart_collector()
    expected = {"queue.wait.reason": "not_matched", "queue.wait.jobs": 2, "slots.total": 1}
    until(pool, expected | {"negotiator": None})


def test_jobs_that_start_and_fail_give_no_time(start_node, until):
    pool = start_node()
    pool.submit(SCHEDD, 12, request_cpus=2, arguments=1, on_exit_remove=False)
    requeued = "-schedd", "-constraint", "RecentJobsShouldRequeue >= 6", "-af", "Name"
    wait_for(lambda: pool.rows("status", *requeued), "jobs to return to the queue")
    wait = until(pool, {"queue.wait.groups.other.jobs": [8, 12]})["queue"]["wait"]
    assert (wait["groups"][0]["clear_seconds"], wait["starts_per_hour"]) == (None, 0)
    assert "return to the queue" in wait["summary"]


def test_groups_on_one_schedd_get_times_from_their_own_jobs(start_node, until):
    pool = start_node()
    pool.submit(SCHEDD, 2, **in_group("sphenix"))
    pool.wait_for_slots('Activity == "Busy"', 2)
    pool.submit(SCHEDD, 400, arguments=3, **in_group("atlas"))
    pool.wait_for_slots("NumDynamicSlots == 8", 1)
    pool.submit(SCHEDD, 5, requirements=False, **in_group("sphenix"))
    # Six cores end two jobs a second at best.
    expected = {
        "queue.ours.clear_seconds": [100, on_this_host(600)],
        "queue.wait.groups.group_sphenix.jobs": 5,
    }
    expected |= {"queue.wait.groups.group_sphenix.clear_seconds": None}
    until(pool, expected, "--group", "GROUP_ATLAS")


def test_counts_that_lag_at_the_default_interval_are_dated(start_node, until):
    """The schedd reports a submission at once, but not that its jobs have started."""
    pool = start_node(schedd={"SCHEDD_INTERVAL": 300, "SCHEDD_MIN_INTERVAL": 5})
    pool.submit(SCHEDD, 4)
    pool.wait_for_slots('Activity == "Busy"', 4)
    expected = {"cores.claimed": 4, "queue.wait.jobs": 4, "queue.wait.age_seconds": [6, 299]}
    until(pool, expected | {"queue.wait.groups.other.clear_seconds": None})


def test_jobs_longer_than_the_window_get_a_time_from_their_length(start_node, until):
    """Jobs of 4 s have ended, but none in the window. Two jobs run, with DAGs beside them."""
    pool = start_node(schedd={"STATISTICS_WINDOW_SECONDS": 4, "STATISTICS_WINDOW_QUANTUM": 2})
    pool.submit(SCHEDD, 16, arguments=4)
    pool.wait_for_jobs("true", 0)
    pool.submit(SCHEDD, 6, universe="scheduler")
    pool.submit(SCHEDD, 22, request_cpus=4)
    expected = {"queue.running": 8, "queue.wait.jobs": 20, "queue.wait.starts_per_hour": 0}
    lengths = pool.rows("history", "-name", SCHEDD, "-af", "RemoteWallClockTime")
    seconds = 20 / 2 * mean(float(length) for (length,) in lengths)
    until(pool, expected | {"queue.wait.clear_seconds": [seconds * 0.5, seconds * 1.5]})


def test_small_jobs_that_reuse_a_large_claim(start_node, until):
    pool = start_node()
    pool.submit(SCHEDD, request_cpus=8, arguments=1, priority=1, hold=True)
    pool.submit(SCHEDD, 200, arguments=1, hold=True)
    # Together, or the large job could end and give up its claim before the others are queued.
    pool.tool("release", "-name", SCHEDD, "-all", **AS_USER)
    # One core of the eight ends a job each second at best.
    expected = {"queue.wait.groups.other.running_cores": 8, "queue.running": 1}
    until(pool, expected | {"queue.wait.clear_seconds": [140, on_this_host(900)]})


def test_a_group_that_has_just_filled_the_pool_holds_it(start_node, until):
    pool = start_node(schedd={"SCHEDD_INTERVAL": 300, "SCHEDD_MIN_INTERVAL": 5})
    pool.submit(SCHEDD, 20, **in_group("atlas"))
    expected = {"queue.ours.running": 0, "queue.ours.running_cores": 8}
    reading = until(pool, expected, "--group", "group_atlas")
    assert "runs nothing" not in reading["queue"]["ours"]["summary"]


def test_one_user_on_a_dead_schedd_and_a_healthy_one(start_node, until):
    pool = start_node(negotiator={"NEGOTIATOR_UPDATE_INTERVAL": 2})
    pool.start_schedd("dead.test")
    pool.submit("dead.test", 2, requirements=False)
    pool.submit(SCHEDD, 11)
    until(pool, {"queue.wait.by_reason.pool_full": 5})
    pool.kill("dead.test")
    until(pool, {"queue.wait.by_reason.pool_full": 3, "queue.wait.by_reason.negotiation_failed": 2})


def test_a_ceiling_of_zero_held_jobs_and_jobs_to_come(start_node, until):
    pool = start_node(CLAIM_WORKLIFE=0)
    pool.submit(SCHEDD, 500, arguments=1, request_cpus=4, max_idle=5, **in_group("atlas"))
    pool.submit(SCHEDD, 2, hold=True, **in_group("atlas"))
    ours = "--group", "group_atlas"
    expected = {"queue.ours.held": 2, "queue.ours.clear_seconds": [1, FOREVER]}
    summary = until(pool, expected, *ours)["queue"]["ours"]["summary"]
    assert re.search(r"not counting \d+ jobs yet to come.* 2 jobs are held", summary)
    pool.tool("userprio", "-setceiling", "group_atlas.someone@test", "0")
    until(pool, {"queue.ours.reason": "quota", "queue.ours.running": 0}, *ours)


def test_a_subgroup_cannot_pass_the_quota_of_a_parent_that_regroups(start_node, until):
    quotas = {"GROUP_NAMES": "lab, lab.a", "GROUP_QUOTA_lab": 2, "GROUP_QUOTA_lab.a": 1}
    policy = {"GROUP_ACCEPT_SURPLUS": False, "GROUP_AUTOREGROUP_lab": True}
    policy["GROUP_ACCEPT_SURPLUS_lab.a"] = True
    exact = {"CLAIM_PARTITIONABLE_LEFTOVERS": False}
    pool = start_node(negotiator=quotas | policy, schedd=exact, **exact)
    pool.submit(SCHEDD, 6, accounting_group="lab.a", accounting_group_user="someone")
    until(pool, {"queue.wait.by_reason.quota": 4, "groups.lab.running": 2})


def test_one_large_job_among_many_that_flow(start_node, until):
    pool = start_node()
    pool.submit(SCHEDD, 20, request_cpus=8)
    pool.submit(SCHEDD, request_cpus=9)
    until(pool, {"queue.wait.by_reason.pool_full": 20})
