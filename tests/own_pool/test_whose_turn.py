"""Quotas, priorities and limits, as a real negotiator applies them."""

import re

import pytest

from support.analysis import OURS, analyze
from support.command import read_in_process
from support.daemons import AS_USER, SCHEDD, wait_for

EXACT = {"CLAIM_PARTITIONABLE_LEFTOVERS": False, "CLAIM_WORKLIFE": 0}
FACTOR_ALONE = {"PRIORITY_HALFLIFE": 10**9}  # this keeps each real priority at its least


def answer_when(pool, name, is_ready, *flags):
    answers = []

    def read():
        reading = read_in_process("--collector", pool.address, "--group", name, *flags)
        assert "rival" not in str(reading)
        answers.append(reading["queue"]["ours"])
        return is_ready(answers[-1])

    wait_for(read, f"the answer for {name}")
    return answers[-1]


def as_account(name):
    return {"+AccountingGroup": f'"{name}"'}


@pytest.mark.parametrize("has_quotas", [True, False])
def test_jobs_in_no_group_with_a_quota(start_node, has_quotas):
    pool = start_node(negotiator={"GROUP_QUOTA_group_atlas": 8} if has_quotas else {})
    pool.submit(SCHEDD, 12, **as_account("group_atlas.rival"))
    pool.wait_for_slots('Activity == "Busy"', 8)
    names = "ann", "atlsa.ann", "group_atlsa.ann", "group_sphenix.ann"
    for name in names:
        pool.submit(SCHEDD, 2, **as_account(name))
    pool.wait_for_cycles(1)
    for name in names:
        for flags in [], ["--analyze"]:
            found = answer_when(pool, name, lambda ours: ours["reason"] == "pool_full", *flags)
            assert ("in no group with a quota" in found["summary"]) == has_quotas
    pool.submit(SCHEDD, **as_account("group_atlas.bob"))
    answer_when(pool, "bob", lambda ours: "Did you mean group_atlas.bob?" in ours["summary"])


def due_in(found):
    return float(re.search(r"it is due ([\d.]+) of the 24 cores", found["summary"])[1])


@pytest.mark.parametrize("prefix", ["", "group_atlas."], ids=["no groups", "in a group"])
def test_what_accounts_are_due_is_what_the_negotiator_gives_them(start_collector, prefix):
    """All are queued before the first cycle, and never end, so that the shares stand still."""
    pool, groups = start_collector(), {"GROUP_NAMES": prefix.rstrip(".")}
    static = {"SLOT_TYPE_1": "cpus=1", "SLOT_TYPE_1_PARTITIONABLE": False, "NUM_SLOTS_TYPE_1": 24}
    pool.start("startd", "node.test", NUM_CPUS=24, MEMORY=48_000, UPDATE_INTERVAL=300, **static)
    pool.start_schedd()
    pool.start("negotiator", "negotiator", **FACTOR_ALONE, **groups)
    accounts = {"rival": (1000, 40), "b": (7000, 40), "c": (14_000, 40), "small": (1000, 7)}
    pool.set_priority_factors({prefix + name: factor for name, (factor, _) in accounts.items()})
    pool.wait_for_slots("true", 24)
    with pool.frozen("negotiator"):
        for name, (_, jobs) in accounts.items():
            pool.submit(SCHEDD, jobs, **as_account(prefix + name))
        wait_for(lambda: len(pool.rows("status", "-submitters", "-af", "Name")) == 4, "their ads")
    whole = answer_when(pool, prefix.rstrip(".") or "other", lambda ours: ours["running"] == 24)
    assert "priority" not in whole["summary"]
    for name, due in ("b", 2), ("c", 1):
        for flags in [], ["--analyze"]:
            found = answer_when(
                pool, prefix + name, lambda o: "of the 24 cores" in o["summary"], *flags
            )
            assert due_in(found) == due and abs(found["running_cores"] - due) <= 1


def test_an_account_that_is_about_to_lose_its_cores_gets_no_time(start_node):
    pool = start_node(negotiator=FACTOR_ALONE)
    pool.set_priority_factors({"ann": 1_000_000, "rival": 1000})
    pool.submit(SCHEDD, arguments=0, **as_account("rival"))  # its first match gives it an ad
    pool.wait_for_jobs("true", 0)
    pool.submit(SCHEDD, 30, **as_account("ann"))
    pool.wait_for_slots('Activity == "Busy"', 8)
    assert "priority" not in answer_when(pool, "ann", lambda o: o["running"] == 8)["summary"]
    pool.submit(SCHEDD, 30, **as_account("rival"))
    found = answer_when(pool, "ann", lambda ours: "user priority" in ours["summary"], "--analyze")
    assert found["clear_seconds"] is None and "about to fall" in found["no_time_because"]


@pytest.mark.parametrize("claims", [{}, EXACT], ids=["reused", "not reused"])
def test_jobs_at_a_concurrency_limit_are_told_so_while_they_turn_over(start_node, claims):
    """The test ends the jobs, so that each reading finds the refusal on a job that has started."""
    pool = start_node(negotiator={"DB_LIMIT": 3}, schedd=claims, **claims)
    cluster = pool.submit(SCHEDD, 40, concurrency_limits="db", **OURS)
    is_refused = 'regexp("concurrency", LastRejMatchReason ?: "")'
    for process in range(6):
        pool.wait_for_jobs("JobStatus == 2", 3)
        pool.wait_for_jobs(f"JobStatus == 1 && {is_refused}", 1)
        with pool.frozen("negotiator"):
            pool.tool("rm", "-name", SCHEDD, f"{cluster}.{process}", **AS_USER)
            pool.wait_for_jobs(f"ProcId == {process}", 0)
            reading = analyze(pool, "--detail")
        queue, jobs = reading["queue"], reading["jobs"]
        assert jobs["blocked"]["concurrency_limit"] == jobs["by_status"]["idle"]
        assert [row["obstacle"] for row in queue["analysis"]["causes"]] == ["concurrency_limit"]
        assert "are at a concurrency limit." in queue["ours"]["summary"]


@pytest.mark.parametrize("claims", [{}, EXACT], ids=["reused", "not reused"])
def test_and_they_get_a_time(start_node, claims):
    pool = start_node(negotiator={"DB_LIMIT": 3}, schedd=claims, **claims)
    uneven = {"seconds": "3 + $(Process) * 3 % 5", "arguments": "$INT(seconds)"}
    pool.submit(SCHEDD, 500, concurrency_limits="db", **uneven, **OURS)

    def is_told(ours):
        return ours["clear_seconds"] and "concurrency limit" in ours["summary"]

    found = answer_when(pool, "group_sphenix", is_told, "--analyze")
    assert found["clear_seconds"] > found["idle"] * 3 / 3 / 2  # the least length, over the limit


def test_a_job_that_was_held_and_released_once_is_not_called_retried(start_node):
    pool = start_node()
    cluster = pool.submit(SCHEDD, **OURS)
    for starts, obstacle in (1, None), (2, "retried"):
        pool.wait_for_jobs(f"JobStatus == 2 && NumJobStarts == {starts}", 1)
        with pool.frozen("negotiator"):
            pool.tool("hold", "-name", SCHEDD, cluster, **AS_USER)
            pool.wait_for_slots("NumDynamicSlots == 0", 1)
            pool.tool("release", "-name", SCHEDD, cluster, **AS_USER)
            queue = analyze(pool)["queue"]
        assert queue["analysis"]["causes"][0]["obstacle"] == obstacle
        assert ("read its log" in queue["ours"]["summary"]) == bool(obstacle)
        assert ("has started before, once." in queue["ours"]["summary"]) == (starts == 1)
