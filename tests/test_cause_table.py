"""Each row of CAUSES: its reason, whether it has a time, its words, and its obstacle."""

import pytest

import pool_reporter
from support import ads
from support.ads import NOW
from support.answers import ACCOUNT, GROUP, SCHEDD, kind, record_of
from support.waiting import claimed, free, pool_with

FLOW = ads.schedd(running=10, idle=50, **ads.recent(100, 3600))
FULL, ROOM = [claimed(10)], [claimed(10), free(8), free(8, "slot1@b.test")]
CLOSED = [claimed(10), free(99, Start=False)]
NEW = FLOW | {"CondorVersion": "$CondorVersion: 25.11.0 $"}
FAILED = ads.negotiator(NOW, LastNegotiationCycleSubmittersFailed0=f"{ACCOUNT}@x")
OLD = {"LastHeardFrom": NOW - 660}
SCARCE = {"pool_makes_room": False}


def ours(cores=1):
    return ads.submitter(f"{ACCOUNT}@x", 10, 50) | {"WeightedIdleJobs": 50 * cores}


def case(reason, has_time, words, pool, kinds=None, obstacle=None, **more):
    return reason, has_time, words, pool, kinds, obstacle, more


def fits(jobs=50, **more):
    return [kind(jobs, "could_start", None, open_cores=16, **more)]


def never(obstacle, **more):
    return [kind(50, "no_machine", obstacle, **more)]


def unmatched(words, kinds, obstacle, pool=ROOM):
    return case("not_matched", False, words, pool, kinds, obstacle)


CASES = {
    "schedd_stopped": case(
        "schedd_silent",
        False,
        f"{SCHEDD} is not advertised",
        [ads.schedd("another"), ours() | {"SubmitterTag": ""}],
    ),
    "schedd_silent": case(
        "schedd_silent", False, "sent no update for 11 minutes", [*FULL, FLOW | OLD, ours() | OLD]
    ),
    "negotiator_down": case(
        "negotiator_down",
        False,
        "no cycle for 15 minutes",
        [*ROOM, ads.negotiator(NOW - 900)],
        fits(),
        "negotiator_down",
    ),
    "negotiation_failed": case(
        "negotiation_failed", False, f"{SCHEDD} failed to negotiate", [FAILED, ads.schedd()]
    ),
    "schedd_limit": case(
        "schedd_limit", True, "at its limit of running jobs", [FLOW | {"CurbMatchmaking": True}]
    ),
    "quota": case(
        "quota", True, "holds 10 of its 10 cores", [*ROOM, ads.group(GROUP, 10)], fits(), "quota"
    ),
    "ceiling": case("quota", False, "reached their ceiling", [ads.user(f"{ACCOUNT}@x", 9, 10)]),
    "pool_full": case("pool_full", True, "is full (100% of cores", FULL, [kind(50)], "cores"),
    "machines_closed": case("machines_closed", False, "unavailable (99 of 109 cores)", CLOSED),
    "wider_than_slots": case("too_large", False, "the largest slot has (10)", [*ROOM, ours(11)]),
    "wider_than_opening": case(
        "too_large",
        False,
        "want 9 cores on average, and the largest opening is 8",
        [*ROOM, ours(9)],
    ),
    "not_shown": case("not_matched", True, "do not show (16 free cores)", ROOM),
    "schedd_unread": case("not_matched", True, "could not be read", ROOM, [], unread=[SCHEDD]),
    "not_analyzed": case(
        "not_matched", True, "They were not analyzed.", ROOM, [kind(50, "not_analyzed", None)]
    ),
    "unknown": case(
        "unknown",
        False,
        "the free cores could not be read",
        ROOM,
        fits(),
        failures={"slots_in_full": "timed out"},
    ),
    "slots_full": case("pool_full", True, "the suitable slots are full", ROOM, [kind(50)], "cores"),
    "in_line_for": case(
        "pool_full", True, "in line for memory", FULL, [kind(50, obstacle="memory")], "memory"
    ),
    "in_line_for_cores": case(
        "too_large", True, "line for 9 cores in", ROOM, [kind(50, cores=9, open_cores=16)], "cores"
    ),
    "fits": case("not_matched", True, "fit a free slot, and have not been matched", ROOM, fits()),
    "retried": unmatched("start and return to the queue", fits(most_starts=2), "retried"),
    "scarce": case(
        "pool_full", False, "wait for a GPU", FULL, [kind(50, obstacle="gpus", **SCARCE)], "gpus"
    ),
    "scarce_cores": case(
        "too_large", False, "wait for 9 cores in", FULL, [kind(50, cores=9, **SCARCE)], "cores"
    ),
    "slots_closed": case(
        "machines_closed",
        False,
        "wait for a closed slot to open",
        FULL,
        [kind(50, obstacle="policy", **SCARCE)],
        "policy",
    ),
    "too_early": unmatched(
        "cannot start yet (Requirements on QDate)",
        [kind(50, obstacle="requirements", attributes=("QDate",), is_too_early=True)],
        "requirements",
    ),
    "too_many_cores": case(
        "too_large",
        False,
        "over 10 cores",
        FULL,
        never("cores", cores=11, most_on_offer=10),
        "cores",
    ),
    "too_much": unmatched(
        "over 2,000 MiB of memory; one with enough is ruled out by Site",
        never("memory", most_on_offer=2000, attributes=("Site",)),
        "memory",
    ),
    "requirements": unmatched(
        "meets their Requirements on Arch",
        never("requirements", attributes=("Arch",)),
        "requirements",
    ),
    "refused": unmatched(
        "refuses them, because of Project", never("policy", attributes=("Project",)), "policy"
    ),
    "all_closed": case("machines_closed", False, "now is closed", ROOM, never("policy"), "policy"),
    "deferred": unmatched("are deferred", [kind(50, "not_analyzed", "deferred")], "deferred"),
    "not_offered": unmatched(
        "are not offered",
        [kind(50, "not_analyzed", "not_offered", is_offered=False)],
        "not_offered",
    ),
    "bad_request": unmatched(
        "no valid number for RequestDisk",
        [kind(50, "not_analyzed", "bad_request", attributes=("RequestDisk",))],
        "bad_request",
    ),
    "bad_expression": unmatched(
        "nested too deep", [kind(50, "not_analyzed", "bad_expression")], "bad_expression"
    ),
    "concurrency_limit": unmatched(
        "at a concurrency limit", fits(at_concurrency_limit=True), "concurrency_limit"
    ),
    "behind_stuck": unmatched(
        "50 are probably stuck behind jobs that cannot start now; hold or remove those",
        [*fits(cluster=2), kind(20, "not_analyzed", "deferred")],
        "behind",
        [*ROOM, NEW],
    ),
    "behind_waiting": case(
        "too_large",  # of the twenty, which are nearer to starting
        False,
        "50 are probably stuck behind jobs that lack room; give them a higher priority",
        [*ROOM, NEW],
        [*fits(cluster=2), kind(20, cores=9, **SCARCE)],
        "behind",
    ),
}


@pytest.mark.parametrize("name", pool_reporter.CAUSES)
def test_a_cause(name, monkeypatch):
    reason, has_time, words, pool, kinds, obstacle, more = CASES[name]
    marked = pool_reporter.CAUSES[name]
    monkeypatch.setitem(pool_reporter.CAUSES, name, marked._replace(words=f"{marked.words} HERE"))
    types = {ad["MyType"] for ad in pool}
    usual = [ad for ad in (FLOW, ours()) if ad["MyType"] not in types]
    marked_summary = record_of(pool_with(*usual, *pool), kinds, **more)["reading"]["queue"]["ours"]
    assert "HERE" in marked_summary["summary"]
    monkeypatch.undo()

    queue = record_of(pool_with(*usual, *pool), kinds, **more)["reading"]["queue"]
    found = queue["ours"]
    assert (found["reason"], bool(found["clear_seconds"])) == (reason, has_time)
    assert words in found["summary"] and bool(found["no_time_because"]) != has_time
    assert bool(marked.no_time_because) != has_time
    if kinds:
        row = queue["analysis"]["causes"][0]
        assert (row["obstacle"], bool(row["clear_seconds"])) == (obstacle, has_time)


NEAREST = {  # three jobs, and the reason that they give beside fifty others
    "in line": (kind(3), kind(50, "not_analyzed", None, cluster=2), "pool_full"),
    "not analyzed": (kind(3, "not_analyzed", None), kind(50, cluster=2, **SCARCE), "not_matched"),
    "scarce": (kind(3, **SCARCE), kind(50, "not_analyzed", "deferred", cluster=2), "pool_full"),
}


def answer(pool, kinds):
    return record_of(pool_with(*pool, FLOW, ours()), kinds)["reading"]["queue"]["ours"]


@pytest.mark.parametrize(("few", "many", "reason"), NEAREST.values(), ids=NEAREST)
def test_the_jobs_that_are_nearest_to_starting_lead(few, many, reason):
    found = answer(ROOM, [many, few])
    assert found["reason"] == reason and "1 minute. 3 " in found["summary"]


def test_a_group_with_slots_of_its_own_is_not_told_of_a_full_pool():
    own = kind(50, group_makes_room=True, **SCARCE)
    assert "because the suitable slots are full" in answer(FULL, [own])["summary"]


@pytest.mark.parametrize(("jobs", "reason"), [(1, "not_matched"), (2, "pool_full")])
def test_jobs_that_all_fit_the_few_open_cores_are_not_held_back(jobs, reason):
    others = ads.submitter("group_b.u@x", idle=500)
    kinds = [kind(jobs, "could_start", None, open_cores=1)]
    assert answer([claimed(99), free(99), others], kinds)["reason"] == reason
