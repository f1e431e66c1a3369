"""Why jobs wait, and for how long: each rule at its edge, on made-up ads."""

import time

import pytest

from support import ads
from support.ads import NOW, Expr
from support.command import assert_figures
from support.relay import Relay, silent_to


def free(cores, name="slot1@free.test", **attributes):
    return ads.slot(name, Cpus=cores, PartitionableSlot=True, **attributes)


def claimed(cores):
    return ads.slot("slot1@busy.test", Cpus=cores, **ads.busy())


def waiting(jobs=5, name="user", **attributes):
    return ads.submitter(f"{name}@x", idle=jobs, **attributes)


def pool_with(*changes):
    """Room for all and five waiting jobs, but for each type of ad that `changes` has."""
    usual = [free(8), ads.schedd(idle=5), waiting(), ads.negotiator(NOW - 30)]
    kept = [ad for ad in usual if ad["MyType"] not in {change["MyType"] for change in changes}]
    return [{"LastHeardFrom": NOW} | ad for ad in [*kept, *changes]]


LAB = [ads.group("lab", 10), ads.group("lab.a", 10, "byquota"), ads.group("lab.b", 10, "byquota")]
CASES = {
    "room": ("not_matched", []),
    "heard 659 s ago": ("not_matched", [waiting() | {"LastHeardFrom": NOW - 659}]),
    "heard 660 s ago": ("schedd_silent", [waiting() | {"LastHeardFrom": NOW - 660}]),
    "cycle just in time": ("not_matched", [ads.negotiator(NOW - 540)]),
    "cycle overdue": ("negotiator_down", [ads.negotiator(NOW - 541)]),
    "slow cycles": ("not_matched", [ads.negotiator(NOW - 1000, period=300)]),
    "newer accounting": ("not_matched", [ads.negotiator(NOW - 900), ads.group("<none>")]),
    "second negotiator": (
        "not_matched",
        [ads.negotiator(NOW - 900), ads.negotiator(NOW, Name="b")],
    ),
    "before the first cycle": (
        "not_matched",
        [ads.without(ads.negotiator(0), "LastNegotiationCycleEnd0")],
    ),
    "below the limit": ("not_matched", [ads.schedd(running=9, ShadowsRunning=1, MaxJobsRunning=2)]),
    "at the limit": ("schedd_limit", [ads.schedd(ShadowsRunning=2, MaxJobsRunning=2)]),
    "curbed": ("schedd_limit", [ads.schedd(CurbMatchmaking=Expr("Duty > 0.98"), Duty=0.99)]),
    "odd curb": ("not_matched", [ads.schedd(CurbMatchmaking=Expr("1 / 0"))]),
    "another's limit": ("not_matched", [ads.schedd(), ads.schedd("b", CurbMatchmaking=True)]),
    "one more fits": ("not_matched", [*LAB, waiting(name="lab.a.u", running=9)]),
    "parent's quota": ("quota", [*LAB, waiting(name="lab.a.u"), waiting(0, "LAB.b.v", running=10)]),
    "large job, quota": ("quota", [*LAB, waiting(name="lab.u", running=2, cores=4)]),
    "surplus": ("not_matched", [ads.group("lab", 1, "regroup"), waiting(name="lab.u", running=9)]),
    "the root has no quota": ("not_matched", [ads.group("<none>", 1), waiting(running=9)]),
    "the larger negotiator's quotas": (
        "not_matched",
        [
            *(ads.group("<none>", 90), ads.group("lab", 50), waiting(name="lab.u", running=9)),
            *(ads.group(name, 9, NegotiatorName="small") for name in ("<none>", "lab")),
        ],
    ),
    "a tenth free": ("not_matched", [free(4), claimed(36)]),
    "under a tenth free": ("pool_full", [free(4), claimed(37)]),
    "little free, but enough": ("not_matched", [free(5), claimed(95)]),
    "stranded": ("pool_full", [free(8, Memory=10), claimed(1)]),
    "as many closed": ("pool_full", [free(4, Start=False), claimed(4)]),
    "more closed": ("machines_closed", [free(5, Start=False), claimed(4)]),
    "just fits": ("not_matched", [waiting(cores=8)]),
    "too large": ("too_large", [free(8), free(8, "slot1@b.test"), waiting(cores=9)]),
}


@pytest.mark.parametrize(("reason", "changes"), CASES.values(), ids=CASES)
def test_the_reason_with_no_warning(reporter, reason, changes):
    reading = reporter.read(pool_with(*changes))
    wait = reading["queue"]["wait"]
    assert (wait["reason"], wait["by_reason"][reason], wait["jobs"]) == (reason, 5, 5)
    assert wait["summary"].startswith("5 jobs wait because ") and "warnings" not in reading


def test_no_negotiator_is_down_unless_a_dump_may_have_left_it_out(reporter, collector):
    def reason(pool):
        return reporter.read(pool)["queue"]["wait"]["reason"]

    assert reason(ads.small_pool()) == "not_matched"
    assert reason([*ads.small_pool(), {"MyType": "Collector"}]) == "negotiator_down"
    live = reporter("--collector", collector.address, "--print", "--strict")
    assert (live.status, live.reading["queue"]["wait"]["reason"]) == (0, "negotiator_down")
    assert "negotiator" not in live.reading


def test_the_time_to_clear_is_by_the_lesser_of_starts_and_exits(reporter):
    def schedd(name, started, exited, **more):
        recent = {"RecentJobsStarted": started, "RecentJobsExited": exited}
        return ads.schedd(name, idle=1, RecentStatsLifetime=1200, **recent, **more)

    schedds = [schedd("a", 900, 100), schedd("b", 50, 60, CurbMatchmaking=True), schedd("c", 9, 0)]
    schedds += [schedd("d", 99, 99, LastHeardFrom=NOW - 700), ads.schedd("e")]
    submitters = [waiting(jobs, at=name) for jobs, name in ((600, "a"), (25, "b"), (300, "c"))]
    queue = reporter.read(pool_with(claimed(8), *schedds, *submitters))["queue"]
    rows = {row["name"]: (row["starts_per_hour"], row["clear_seconds"]) for row in queue["busiest"]}
    unknown = (None, None)
    assert rows == {"a": (300, 7200), "b": (150, 600), "c": (0, None), "d": unknown, "e": unknown}
    assert queue["wait"]["summary"] == (
        "900 of 925 jobs wait because the pool is full (100% of cores claimed)."
        " At 450 starts an hour they clear in about 2 hours."
    )


def test_a_static_slot_is_one_opening_and_a_partitionable_slot_several(read_both_ways):
    static = [ads.slot(f"slot{n}@h.test", Cpus=4) for n in (1, 2)]
    pool = [
        free(9, Memory=700),
        free(9, "slot1@b.test", Memory=900),
        free(64, "slot1@c.test", Memory=1),
    ]
    assert read_both_ways([*pool, *static])["openings"] == {
        "largest_cores": 9,
        "largest_memory_mib": 900,
        "jobs_by_cores": {"1": 20, "2": 10, "4": 6, "8": 2, "16": 0, "32": 0},
    }


def test_silence_is_by_the_collectors_clock_when_every_ad_is_old(reporter, start_collector):
    old = {"LastHeardFrom": int(time.time()) - 700}
    pool = [free(8) | old, ads.schedd(idle=5) | old, waiting() | old]
    reading = reporter("--collector", start_collector(pool).address, "--print").reading
    expected = {"silent_machines": 1, "cores.unavailable": 8, "warnings": None}
    assert_figures(reading, expected | {"queue.wait.reason": "schedd_silent"})


def test_a_wrong_clock_on_this_host_silences_nothing(reporter, collector):
    fast = "import time, sys, pool_reporter; now = time.time; time.time = lambda: now() + 3600"
    reporter.command[1:] = ["-c", f"{fast}; sys.exit(pool_reporter.main())"]
    reading = reporter("--collector", collector.address, "--print").reading
    assert_figures(reading, {"silent_machines": 0, "cores.available": 6})


def test_a_machine_is_silent_only_if_every_ad_is(reporter):
    old = {"LastHeardFrom": NOW - 700}
    slots = [free(1) | old, free(2, "slot1@half.test") | old, free(4, "slot2@half.test")]
    assert_figures(reporter.read(pool_with(*slots)), {"silent_machines": 1, "cores.available": 4})


@pytest.mark.parametrize(
    ("asked_for", "warning", "reason"),
    [(b"SubtreeQuota", "accounting", "not_matched"), (b"CycleEnd0", "negotiator", "quota")],
)
def test_a_query_that_hangs_gives_no_reason_and_costs_nothing_else(
    reporter, start_collector, asked_for, warning, reason
):
    schedd = ads.schedd(idle=5, **start_collector().start_schedd())
    collector = start_collector([free(8), schedd, waiting(name="lab.u"), ads.group("lab", 0)])
    with Relay(collector.address, silent_to(asked_for)) as relay:
        reading = reporter("--collector", relay.address, "--print", "--detail", timeout=5).reading
    assert_figures(reading, {"queue.wait.reason": reason, "jobs.schedds_answered": 1})
    (given,) = reading["warnings"]
    assert given.startswith(f"{warning} query failed") and "timed out" in given


def test_jobs_that_fit_nowhere_need_cores_memory_and_gpus_in_one_slot(reporter):
    slots = [free(8, Memory=1000), free(1, "slot1@b.test", Memory=9000, GPUs=1)]
    fitting = [{"RequestCpus": 8, "RequestMemory": 1000}, {"RequestGPUs": 1}]
    unfitting = [{"RequestCpus": 2}, {"RequestGPUs": 2}, {"RequestMemory": 9001}]
    needing_none = [{"RequestCpus": 99, "JobUniverse": 12}]
    jobs = [ads.idle_job(5, **request) for request in fitting + unfitting + needing_none]
    assert reporter.read(slots + jobs, "--detail")["jobs"]["blocked"]["no_room"] == 3
    assert reporter.read(jobs, "--detail")["jobs"]["blocked"]["no_room"] is None


def test_the_last_rejection_in_an_autocluster_holds_for_its_jobs_on_that_schedd(reporter):
    def job(schedd, cluster, reason=None, at=0):
        rejected = {"LastRejMatchReason": reason, "LastRejMatchTime": at} if reason else {}
        return ads.idle_job(5, GlobalJobId=schedd, AutoClusterId=cluster, **rejected)

    limit, no_match = "concurrency limit db reached ", "no match found "
    jobs = [job("a#1", 1, limit, 9), job("a#2", 1, no_match, 5), job("a#3", 1), job("b#1", 1)]
    jobs += [
        job("a#4", 2, limit, 5),
        job("a#5", 2, no_match, 9),
        job("a#6", -1, limit),
        job("a#7", -1),
    ]
    assert reporter.read(jobs, "--detail")["jobs"]["blocked"]["concurrency_limit"] == 4


def test_held_jobs_are_counted_by_code_and_never_by_text(reporter):
    codes = [13] * 3 + [777] * 2 + list(range(40, 50))
    jobs = [ads.job(5, HoldReasonCode=code, HoldReason="/home/alice") for code in codes]
    found = reporter.read(jobs, "--detail")["jobs"]
    assert found["held_by_reason"][:2] == [
        {"code": 13, "name": "TransferInputError", "jobs": 3},
        {"code": 777, "name": "Code777", "jobs": 2},
    ]
    assert (len(found["held_by_reason"]), found["held_by_reason_other"]) == (8, 4)
    assert "alice" not in str(found)
