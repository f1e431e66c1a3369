"""Why jobs wait, by the collector's ads alone: each rule at its edge, and which of two wins."""

import time

import pytest

from support import ads
from support.ads import NOW, Expr
from support.command import assert_figures
from support.waiting import claimed, free, own_schedd, pool_with, waiting

OLD = {"LastHeardFrom": NOW - 660}
DOWN = ads.negotiator(NOW - 900)
FAILED = ads.negotiator(NOW, LastNegotiationCycleSubmittersFailed0="a@x, User@x, lab.u@x")
CURBED = ads.schedd(CurbMatchmaking=True)
BY_MEMORY = {"SlotWeight": Expr("Memory")}
FULL = ads.machine("full.test", 16, [{"Cpus": 2}] * 8)
LAB = [ads.group("lab", 10), ads.group("lab.a", 10, "byquota"), ads.group("lab.b", 10, "byquota")]
CASES = {
    "room": ("not_matched", []),
    "heard 659 s ago": (
        "not_matched",
        [ads.schedd() | OLD, waiting() | {"LastHeardFrom": NOW - 659}],
    ),
    "heard 660 s ago": ("schedd_silent", [ads.schedd() | OLD, waiting() | OLD]),
    "its schedd has stopped": ("schedd_silent", [waiting(at="gone") | {"SubmitterTag": ""}]),
    "its schedd is there": (
        "not_matched",
        [waiting(at="SUBMIT1.example.org") | {"SubmitterTag": ""}],
    ),
    "its schedd flocks here": ("not_matched", [waiting(at="far") | {"SubmitterTag": "cm.test"}]),
    "360 s behind its schedd": ("not_matched", [waiting() | {"LastHeardFrom": NOW - 360}]),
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
    "before the first cycle, in an old collector": (
        "not_matched",
        [ads.without(ads.negotiator(0), "LastNegotiationCycleEnd0"), {"MyType": "Collector"}],
    ),
    "below the limit": ("not_matched", [ads.schedd(running=9, ShadowsRunning=1, MaxJobsRunning=2)]),
    "at the limit": ("schedd_limit", [ads.schedd(ShadowsRunning=2, MaxJobsRunning=2)]),
    "curbed": ("schedd_limit", [ads.schedd(CurbMatchmaking=Expr("Duty > 0.98"), Duty=0.99)]),
    "odd curb": ("not_matched", [ads.schedd(CurbMatchmaking=Expr("1 / 0"))]),
    "another's limit": ("not_matched", [ads.schedd(), ads.schedd("b", CurbMatchmaking=True)]),
    "one more fits": ("not_matched", [*LAB, waiting(name="lab.a.u", running=9)]),
    "a tenth of the quota left": (
        "not_matched",
        [ads.group("lab", 40), waiting(name="lab.u", running=36)],
    ),
    "less of the quota left": ("quota", [ads.group("lab", 40), waiting(name="lab.u", running=37)]),
    "little quota left, but enough": (
        "not_matched",
        [ads.group("lab", 99), waiting(name="lab.u", running=94)],
    ),
    "five cycles of the quota left": (
        "quota",
        [ads.group("lab", 20), *own_schedd("lab", 16, 5, per_hour=60)],
    ),
    "a parent that regroups": (
        "quota",
        [ads.group("lab", 10, "regroup"), LAB[1], waiting(name="lab.a.u", running=10)],
    ),
    "a parent that regroups, and has passed its quota": (
        "not_matched",
        [ads.group("lab", 10, "regroup"), LAB[1], waiting(name="lab.a.u", running=11)],
    ),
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
    "more stranded than closed": (
        "pool_full",
        [free(5, Start=False), free(5, "slot1@b.test", Memory=9)],
    ),
    "more closed": ("machines_closed", [free(5, Start=False), claimed(4)]),
    "just fits": ("not_matched", [waiting(cores=8)]),
    "too large": ("too_large", [free(8), free(8, "slot1@b.test"), waiting(cores=9)]),
    "negotiation failed": ("negotiation_failed", [FAILED]),
    "failed, with long jobs running": (
        "negotiation_failed",
        [FAILED, ads.schedd(running=2, **ads.recent(0), **ads.ended(50, 9000)), waiting(running=2)],
    ),
    "failed for another": ("not_matched", [FAILED, waiting(name="ser")]),
    "failed, but flows": (
        "not_matched",
        [FAILED, ads.schedd(running=2, **ads.recent(3)), waiting(running=2)],
    ),
    "failed, says a silent negotiator": (
        "not_matched",
        [FAILED | OLD | {"Name": "gone"}, ads.negotiator(NOW)],
    ),
    "regroup under a full parent": (
        "not_matched",
        [LAB[0], ads.group("lab.a", 10, "regroup"), waiting(name="lab.a.u", running=10)],
    ),
    "no group, beside one named other": (
        "not_matched",
        [ads.group("other", 1), waiting(running=9)],
    ),
    "in the group named other": (
        "quota",
        [ads.group("other", 1), waiting(name="other.u", running=1)],
    ),
    "at a ceiling": ("quota", [ads.user("USER@x", 3, used=3)]),
    "under a ceiling": ("not_matched", [ads.user("user@x", 3, used=2)]),
    "any room under a ceiling": ("not_matched", [ads.user("user@x", 3, used=2), waiting(cores=2)]),
    "a ceiling of 0": ("quota", [ads.user("user@x", 0, used=0)]),
    "a group's ceiling": ("not_matched", [ads.user("user@x", 3, 3) | {"IsAccountingGroup": True}]),
    "no ceiling": ("not_matched", [ads.user("user@x", -1, 9), ads.user("user@y", 1, 9)]),
    "larger than any slot": ("too_large", [*FULL, waiting(cores=17, running=1)]),
    "one of the five is larger": ("pool_full", [*FULL, waiting(cores=16.2, running=1)]),
    "one of the five is larger than the opening": ("not_matched", [waiting(cores=8.2)]),
    "no core": ("machines_closed", [free(0)]),
    "as large as a full slot": ("pool_full", [*FULL, waiting(cores=16, running=1)]),
    "larger than each static slot": (
        "too_large",
        [*(claimed(4, f"slot{n}@h.test") for n in range(3)), waiting(cores=5, running=1)],
    ),
    "starved by small jobs": ("too_large", [*FULL, waiting(cores=5)]),
    "twice the claimed slots": ("pool_full", [*FULL, waiting(cores=4)]),
    "large, but fits the opening": ("not_matched", [*FULL, free(8), waiting(cores=8)]),
    "large, and machines closed": (
        "machines_closed",
        [*FULL, free(17, Start=False), waiting(cores=5)],
    ),
    "demand is in cores": ("pool_full", [free(6), claimed(94), waiting(cores=2)]),
    "nine tenths of the memory": ("not_matched", [free(8, Memory=1000), claimed(1, Memory=9000)]),
    "more of the memory": ("pool_full", [free(8, Memory=990), claimed(1, Memory=9010)]),
    "another weight has no size": ("not_matched", [free(8, **BY_MEMORY), waiting(cores=2048)]),
    "another weight counts jobs": (
        "not_matched",
        [free(5, **BY_MEMORY), claimed(95), waiting(cores=9)],
    ),
    "another weight keeps quotas": (
        "quota",
        [
            free(8, **BY_MEMORY),
            ads.group("lab", 3000),
            waiting(name="lab.u", running=1, cores=2048),
        ],
    ),
    # Two reasons fit.
    "silent before down": ("schedd_silent", [DOWN, ads.schedd() | OLD, waiting() | OLD]),
    "down before failed": ("negotiator_down", [FAILED | DOWN]),
    "down before limit": ("negotiator_down", [DOWN, CURBED]),
    "failed before limit": ("negotiation_failed", [FAILED, CURBED]),
    "limit before quota": ("schedd_limit", [CURBED, ads.group("lab", 0), waiting(name="lab.u")]),
    "quota before too large": ("quota", [ads.group("lab", 0), waiting(name="lab.u", cores=99)]),
    "quota before full": ("quota", [*FULL, ads.group("lab", 0), waiting(name="lab.u")]),
    "too large before closed": ("too_large", [free(8, Start=False), waiting(cores=9)]),
    "full before no opening": ("pool_full", [*FULL, free(1), waiting(cores=2)]),
}


@pytest.mark.parametrize(("reason", "changes"), CASES.values(), ids=CASES)
def test_the_reason_with_no_warning(read_ads, reason, changes):
    reading = read_ads(pool_with(*changes))
    wait = reading["queue"]["wait"]
    assert (wait["reason"], wait["by_reason"][reason], wait["jobs"]) == (reason, 5, 5)
    assert wait["summary"].startswith("5 jobs wait because ") and "warnings" not in reading


def test_the_main_reason_has_most_jobs_and_a_tie_goes_to_the_first(read_ads):
    def main_reason(unmatched):
        others = waiting(unmatched, "a"), waiting(5, "b", cores=9)
        return read_ads(pool_with(*others))["queue"]["wait"]["reason"]

    assert (main_reason(5), main_reason(6)) == ("too_large", "not_matched")


def test_of_a_users_schedds_only_those_that_run_nothing_failed_to_negotiate(read_ads):
    pool = FAILED, waiting(5, running=1), waiting(2, at="dead")
    by_reason = read_ads(pool_with(*pool))["queue"]["wait"]["by_reason"]
    assert (by_reason["not_matched"], by_reason["negotiation_failed"]) == (5, 2)


@pytest.mark.parametrize(
    ("counted", "used", "newer_by", "held"),
    [(0, 6, 1, 7), (9, 6, 1, 7), (3, 6, 1, 3), (0, 6, 0, 0), (9, 6, -1, 9), (9, Expr("1/0"), 1, 9)],
    ids=["just filled", "machines gone", "just matched", "as old", "older", "unreadable"],
)
def test_newer_accounting_ads_correct_what_a_group_holds(read_ads, counted, used, newer_by, held):
    groups = [
        ads.group(name, 50, WeightedResourcesUsed=weight, LastHeardFrom=NOW - 9 + newer_by)
        for name, weight in (("lab", used), ("lab.a", 1), ("labs", 20))
    ]
    submitter = waiting(name="lab.u", running=counted) | {"LastHeardFrom": NOW - 9}
    reading = read_ads(pool_with(*groups, submitter), "--group", "lab")
    paths = "queue.wait.groups.lab.running_cores", "queue.ours.running_cores"
    assert_figures(reading, dict.fromkeys(paths, held))


@pytest.mark.parametrize(("beside", "held"), [("someone", 6), ("group_unknown.u", 0)])
def test_the_root_group_counts_for_other_if_no_unknown_group_is_in_it(read_ads, beside, held):
    counts = [waiting(name=name) | {"LastHeardFrom": NOW - 9} for name in ("user", beside)]
    reading = read_ads(pool_with(ads.group("<none>", WeightedResourcesUsed=6), *counts))
    assert_figures(reading, {"queue.wait.groups.other.running_cores": held})


def test_a_submitter_with_no_such_jobs_needs_no_weight_for_them(read_ads):
    reading = read_ads(pool_with(ads.without(waiting(), "WeightedRunningJobs")))
    assert_figures(reading, {"warnings": None, "queue.wait.groups.other.running_cores": 0})


@pytest.mark.parametrize(
    ("free_cores", "ended", "reason"),
    [
        (20, 80, "not_matched"),
        (20, 84, "pool_full"),
        (24, 9000, "pool_full"),
        (25, 9000, "not_matched"),
    ],
)
def test_a_full_pool_may_have_five_cycles_of_turnover_free_up_to_a_quarter(
    read_ads, free_cores, ended, reason
):
    slots = free(free_cores), claimed(100 - free_cores)
    flow = ads.schedd(running=70, **ads.recent(ended)), waiting(50, running=70)
    assert read_ads(pool_with(*slots, *flow))["queue"]["wait"]["reason"] == reason


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ([], "not_matched"),
        ([{"MyType": "Collector"}], "negotiator_down"),
        ([{"MyType": "Collector", "DaemonStartTime": NOW - 660}], "negotiator_down"),
        ([{"MyType": "Collector", "DaemonStartTime": NOW - 659}], "not_matched"),
        ([{"MyType": "Collector", "MonitorSelfAge": 659}], "not_matched"),
        ([{"MyType": "Collector"}, ads.schedd("b", RecentJobsStarted=1)], "not_matched"),
        ([{"MyType": "Collector"}, ads.schedd("b", RecentJobsStarted=1) | OLD], "negotiator_down"),
    ],
    ids=[
        "partial dump",
        "undated",
        "old",
        "restarted",
        "first ad",
        "jobs start",
        "jobs once started",
    ],
)
def test_a_missing_negotiator_is_down_only_if_its_ad_is_overdue(read_ads, more, reason):
    pool = [{"LastHeardFrom": NOW} | ad for ad in ads.small_pool() + more]
    assert_figures(read_ads(pool), {"queue.wait.reason": reason, "negotiator": None})


RESTARTED = [{"MyType": "Collector", "DaemonStartTime": NOW - 300}, ads.slot(DaemonStartTime=1)]


@pytest.mark.parametrize(
    ("age", "more", "reason"),
    [(180, [], "not_matched"), (181, [], "negotiator_down"), (181, RESTARTED, "not_matched")],
)
def test_a_negotiator_that_took_its_ad_away_is_down_after_three_periods(
    read_ads, age, more, reason
):
    pool = [*ads.small_pool(), *more, ads.group("<none>", LastHeardFrom=NOW - age)]
    wait = read_ads([{"LastHeardFrom": NOW} | ad for ad in pool])["queue"]["wait"]
    assert wait["reason"] == reason
    assert ("3 minutes and is not advertised" in wait["summary"]) == (reason == "negotiator_down")


def test_a_live_collector_says_when_it_started(reporter, collector):
    def reason():
        result = reporter("--collector", collector.address, "--print", "--strict")
        assert result.status == 0
        return result.reading["queue"]["wait"]["reason"]

    own_ad = collector.wait_for_own_ad()
    assert reason() == "not_matched"
    collector.advertise([own_ad | {"DaemonStartTime": int(time.time()) - 700}])
    assert reason() == "negotiator_down"


def test_a_submitter_ad_that_its_schedd_no_longer_sends_is_in_no_figure(read_ads):
    leftover = waiting(running=3) | {"LastHeardFrom": NOW - 361}
    expected = {"queue.wait.reason": "nothing_waiting", "queue.idle_cores": 0, "groups": []}
    expected["warnings"] = None
    assert_figures(read_ads(pool_with(leftover)), expected)


WEIGHTS = {
    "none": (True, [free(8)]),
    "cores, spelled otherwise": (True, [free(8, SlotWeight=Expr("1.0 * cpus"))]),
    "memory": (False, [free(8, **BY_MEMORY)]),
    "a constant": (False, [free(8, SlotWeight=1)]),
    "of a slot with no cores": (True, [free(0, SlotWeight=1)]),
    "memory, on a full machine": (False, ads.machine("h.test", 2, [{}, {}], **BY_MEMORY)),
    "1, full of small jobs": (True, ads.machine("h.test", 2, [{}, {}], SlotWeight=1)),
    "1, full of large jobs": (False, ads.machine("h.test", 8, [{"Cpus": 8}], SlotWeight=1)),
}


@pytest.mark.parametrize(("is_cores", "slots"), WEIGHTS.values(), ids=WEIGHTS)
def test_the_slots_tell_whether_weight_is_cores(read_both_ways, is_cores, slots):
    assert read_both_ways(slots)["queue"]["wait"]["weight_is_cores"] is is_cores
