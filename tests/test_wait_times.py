"""How long each group's jobs wait: the rates, and the times that follow from them."""

import re
import time

import pytest

from support import ads
from support.ads import NOW
from support.command import assert_figures, read_in_process
from support.relay import Relay, silent_to
from support.waiting import claimed, free, own_schedd, pool_with, waiting, young_jobs

FULL = claimed(320)
GROUPS = [ads.group(name, 0, "byquota") for name in "abc"]


@pytest.fixture
def groups_in(read_ads):
    """Each waiting group's rate and time. The pool is full, unless `changes` has slots."""

    def read(*changes):
        types = {change["MyType"] for change in changes}
        usual = [ad for ad in (FULL, *GROUPS) if ad["MyType"] not in types]
        rows = read_ads(pool_with(*usual, *changes))["queue"]["wait"]["groups"]
        return {row["name"]: (row["starts_per_hour"], row["clear_seconds"]) for row in rows}

    return read


NO_TIME = (None, None)
TURNOVERS = {
    "as many starts as exits": ({}, (100, 3600)),
    "fewer starts": ({"RecentJobsStarted": 50}, (50, 7200)),
    "fewer exits": ({"RecentJobsExited": 25}, (25, 14_400)),
    "requeued": ({"RecentJobsShouldRequeue": 50}, (50, 7200)),
    "failed": ({"RecentJobsExitException": 30, "RecentJobsNotStarted": 20}, (50, 7200)),
    "three jobs": ({"RecentJobsExited": 3}, (3, 120_000)),
    "two jobs": ({"RecentJobsExited": 2}, NO_TIME),
    "a shorter window": ({"RecentStatsLifetime": 1800}, (200, 1800)),
    "no window": ({"RecentStatsLifetime": 0}, NO_TIME),
    "flocking": ({"TotalRunningJobs": 40}, (25, 14_400)),
    "DAGs are not flocking": (
        {"TotalRunningJobs": 40, "TotalSchedulerJobsRunning": 20, "TotalLocalJobsRunning": 10},
        (100, 3600),
    ),
    "the recent jobs' length": (ads.ended(10, 1800, "Recent") | ads.ended(99, 60), (20, 18_000)),
    "all jobs' length": (ads.ended(9, 1800, "Recent") | ads.ended(10, 3600), (10, 36_000)),
    "too few for a length": (ads.recent(2, 3600) | ads.ended(9, 7200), NO_TIME),
    "a length just borne out": (ads.recent(1, 3600) | ads.ended(50, 6000), (6, 60_000)),
    "a length not borne out": (ads.recent(1, 3600) | ads.ended(50, 5999), NO_TIME),
    "nor here, but the window has a rate": (ads.ended(50, 1), (100, 3600)),
    "a length, flocking": ({"TotalRunningJobs": 40} | ads.ended(50, 720), (50, 7200)),
    "a length, half requeued": (ads.ended(50, 360) | {"JobsShouldRequeue": 25}, (50, 7200)),
    "a length, half in held runs": (
        ads.ended(50, 360) | {"JobsAccumBadputTime": 18_000},
        (50, 7200),
    ),
    "a recent length, all in removed runs": (
        ads.ended(10, 0, "Recent") | {"RecentJobsAccumBadputTime": 18_000},
        (20, 18_000),
    ),
    "a length, silent": (ads.ended(50, 10**6) | {"LastHeardFrom": NOW - 660}, NO_TIME),
    "a total that lags": ({"TotalRunningJobs": 5}, (100, 3600)),
    "a silent schedd": ({"LastHeardFrom": NOW - 660}, NO_TIME),
}


@pytest.mark.parametrize(("changes", "expected"), TURNOVERS.values(), ids=TURNOVERS)
def test_a_schedds_turnover(groups_in, changes, expected):
    assert groups_in(*own_schedd("a", 10, 100, per_hour=100, **changes)) == {"a": expected}


def test_the_released_rates_leave_out_jobs_that_return_to_the_queue(read_ads):
    schedds = own_schedd("a", 1, 1, 90, RecentJobsShouldRequeue=30) + own_schedd("b", 1, 1, 2)
    schedds += own_schedd("c", 1, 1, 5, RecentJobsNotStarted=9)
    queue = read_ads(pool_with(*schedds, ads.schedd("d")))["queue"]
    assert [row["starts_per_hour"] for row in queue["busiest"]] == [60, 2, 0, None]
    assert queue["wait"]["starts_per_hour"] == 62


def test_a_group_that_runs_nothing_has_no_time_from_anothers_turnover(groups_in):
    pool = *own_schedd("a", 10, 100, 100), waiting(300, "b.u", at="a")
    assert groups_in(*pool) == {"a": (100, 3600), "b": NO_TIME}


def test_a_groups_rate_adds_up_over_its_users_and_schedds_in_slot_weight(groups_in):
    pool = [ads.schedd("a", 40, **ads.recent(100, 3600)), waiting(0, "a.v", running=10, at="a")]
    pool += [waiting(100, "a.u", running=30, cores=8, at="a")]
    pool += [ads.schedd("b", 5, **ads.recent(175, 3600)), waiting(0, "a.u", running=5, at="b")]
    assert groups_in(*pool) == {"a": (275, 800 * 3600 // (75 * 8 + 25 + 175))}


@pytest.mark.parametrize(
    ("started", "seconds"), [(50, 7200), (100, 3600), (200, 1800), (9999, 450)]
)
def test_small_jobs_that_reuse_large_claims_start_one_for_one(groups_in, started, seconds):
    """Until more start than end, which shows that the claims are given up."""
    schedd, submitter = own_schedd("a", 10, 100, 100, RecentJobsStarted=started)
    assert groups_in(schedd, submitter | {"WeightedRunningJobs": 80})["a"][1] == seconds


def test_a_group_whose_machines_have_gone_has_no_time(groups_in):
    schedd, submitter = own_schedd("a", 10, 100, 100)
    group = ads.group("a", 0, "byquota", WeightedResourcesUsed=0)
    assert groups_in(schedd, submitter | {"LastHeardFrom": NOW - 9}, group)["a"][1] is None


def test_a_time_is_at_least_one_cycle(groups_in):
    assert groups_in(*own_schedd("a", 10, 1, 3600), ads.negotiator(NOW, 45)) == {"a": (3600, 45)}


def test_a_time_covers_only_the_jobs_with_the_main_reason(groups_in):
    pool = *own_schedd("a", 10, 100, 100), waiting(99, "a.v", cores=999, at="a")
    assert groups_in(*pool) == {"a": (100, 3600)}


REASONS = {
    "schedd_limit": (3600, [free(200), *own_schedd("a", 10, 100, 100, CurbMatchmaking=True)]),
    "quota": (3600, [ads.group("a", 10)]),
    "ceiling": (None, [*GROUPS, ads.user("a.u@x", 10, used=10)]),
    "not_matched, with too few cores": (3600, [free(99)]),
    "not_matched, with cores enough": (None, [free(100)]),
    "machines_closed": (None, [free(8, Start=False)]),
    "too_large": (None, [free(8), *own_schedd("a", 10, 100, 100, cores=9)]),
    "negotiator_down": (None, [ads.negotiator(1), ads.group("a", 0, "byquota", LastHeardFrom=1)]),
}


@pytest.mark.parametrize(("seconds", "changes"), REASONS.values(), ids=REASONS)
def test_which_reasons_have_a_time(groups_in, seconds, changes):
    has_schedd = any(change["MyType"] == "Scheduler" for change in changes)
    usual = [] if has_schedd else own_schedd("a", 10, 100, 100)
    assert groups_in(*usual, *changes) == {"a": (100, seconds)}


def beside_a_large_group(idle, *groups, **small):
    return [*own_schedd("a", 260, 9000, 780), *own_schedd("b", 60, idle, 180, **small), *groups]


SURPLUS = ads.group("a", 200, "byquota"), ads.group("b", 120, "byquota")
FIRST_IN_LINE = {
    "all fit under the quota": (120, beside_a_large_group(32, *SURPLUS)),
    "the rest at a doubled rate": (225 + 2400, beside_a_large_group(300, *SURPLUS)),
    "over its quota": (640, beside_a_large_group(32, SURPLUS[0], ads.group("b", 50, "byquota"))),
    "the other is stopped": (640, beside_a_large_group(32, ads.group("a", 260), SURPLUS[1])),
    "its own schedd is the limit": (640, beside_a_large_group(32, *SURPLUS, CurbMatchmaking=True)),
}


@pytest.mark.parametrize(("seconds", "pool"), FIRST_IN_LINE.values(), ids=FIRST_IN_LINE)
def test_a_group_under_its_quota_is_first_in_line(groups_in, seconds, pool):
    assert groups_in(*pool)["b"] == (180, seconds)


NEW = {"CondorVersion": "$CondorVersion: 25.11.0 $"}
OFFERS = {  # the pool frees 960 cores an hour, and the group 180; a cycle takes 60 s
    "four offers": (NEW | {"TransferQueueMaxUploading": 24}, 480),
    "twenty, which the pool cannot fill": (NEW, 120),
    "no limit": (NEW | {"TransferQueueMaxUploading": 4}, 120),
    "an earlier release": ({"CondorVersion": "25.10.9", "TransferQueueMaxUploading": 24}, 120),
    "its own claims are faster": (NEW | {"TransferQueueMaxUploading": 5}, 640),
}


@pytest.mark.parametrize(("schedd", "seconds"), OFFERS.values(), ids=OFFERS)
def test_it_goes_no_faster_than_its_schedd_offers_jobs(groups_in, schedd, seconds):
    assert groups_in(*beside_a_large_group(32, *SURPLUS, **schedd))["b"] == (180, seconds)


@pytest.mark.parametrize(("period", "seconds"), [(20, 160), (45, 360)])
def test_those_offers_come_once_in_each_of_the_negotiators_cycles(groups_in, period, seconds):
    pool = beside_a_large_group(32, *SURPLUS, **NEW, TransferQueueMaxUploading=24)
    assert groups_in(*pool, ads.negotiator(NOW, period))["b"] == (180, seconds)


@pytest.mark.parametrize(("age", "downloads", "seconds"), [(59, 0, 180), (60, 0, 60), (59, 9, 60)])
def test_a_new_schedds_limit_of_zero_is_not_set_yet(groups_in, age, downloads, seconds):
    limits = {"TransferQueueMaxUploading": 0, "TransferQueueMaxDownloading": downloads}
    small = own_schedd("b", 60, 60, 180, **NEW, **limits, DaemonStartTime=NOW - age)
    assert groups_in(*own_schedd("a", 260, 9000, 9000), *small, *SURPLUS)["b"] == (180, seconds)


def test_each_user_has_offers_and_each_offer_a_weight(groups_in):
    pool = beside_a_large_group(10, *SURPLUS, **NEW, TransferQueueMaxUploading=10)
    assert groups_in(*pool, waiting(10, "b.v", cores=2, at="b"))["b"] == (180, 30 * 60 // (2 + 4))


def test_it_is_first_only_as_far_as_its_parents_quota_allows(groups_in):
    groups = SURPLUS[0], ads.group("b", 120), ads.group("b.x", 500, "byquota")
    pool = *own_schedd("a", 260, 9000, 780), *own_schedd("b.x", 60, 300, 180)
    assert groups_in(*pool, *groups)["b.x"] == (180, 225 + 2400)


def sharing(idle=100):
    return [
        ads.schedd(running=30, **ads.recent(330, 3600)),
        waiting(idle, "a.u", running=10),
        waiting(idle, "b.u", running=20),
    ]


PACES = {
    "ten times as fast": ((300, 30), [10, 20, 30], [100, 200, 300]),
    "twice as many young jobs": ((220, 110), [60] * 6, [60] * 3),
    "too few young jobs": ((330, None), [60] * 3, [60, 60, 10_801]),
    "just in three windows": ((165, 165), [10_800] * 3, [10_800] * 3),
    "just started": ((220, 110), [0] * 3, [2] * 3),
    "no young jobs": ((None, None), [20_000], [20_000]),
}


@pytest.mark.parametrize(("rates", "first", "second"), PACES.values(), ids=PACES)
def test_groups_that_share_a_schedd_divide_its_rate_by_pace(groups_in, rates, first, second):
    found = groups_in(*sharing(), *young_jobs("a", *first), *young_jobs("b", *second))
    assert (found["a"][0], found["b"][0]) == rates


@pytest.mark.parametrize("name", ["lab", 'x") || ("', "Zü\\"])
@pytest.mark.parametrize(("running", "has_rate"), [(99, True), (100, False)])
def test_only_a_small_group_takes_its_ages_from_three_windows(
    start_collector, name, running, has_rate
):
    """Users with no group can be a small group too."""
    pool = [
        ads.schedd(running=running + 9, **ads.recent(330, 3600)),
        ads.group(name + "g", 0, "byquota"),
    ]
    pool += [waiting(9, f"{name}g.u", running=running), waiting(9, running=9)]
    jobs = [job | {"AccountingGroup": f"{name}G.u@elsewhere"} for job in young_jobs("a", 0, 0, 0)]
    pool += [job | {"JobStart": int(time.time()) - 9000} for job in jobs + young_jobs("", 0, 0, 0)]
    rows = read_in_process("--collector", start_collector(pool).address)["queue"]["wait"]["groups"]
    rates = {row["name"]: bool(row["starts_per_hour"]) for row in rows}
    assert rates == {name + "g": has_rate, "other": True}


def test_older_jobs_are_downloaded_for_the_small_group_alone(reporter, start_collector):
    def downloaded(running):
        jobs = [*young_jobs("a", *[0] * 5), *young_jobs("b", *[0] * 7)]
        pool = [job | {"JobStart": int(time.time()) - 9000} for job in jobs] + GROUPS
        pool += [ads.schedd(**ads.recent(9, 3600)), waiting(9, "a.u", running=running)]
        collector = start_collector([*pool, waiting(9, "b.u", running=100)])
        log = reporter("--collector", collector.address, "--print", "--debug").stderr
        return int(re.search(r"started.* gave (\d+) ads", log)[1])

    assert (downloaded(99), downloaded(100)) == (5, 0)


def test_a_pace_is_for_each_running_job_on_every_schedd(groups_in):
    elsewhere = ads.schedd("other", 10), waiting(0, "a.u", running=10, at="other")
    found = groups_in(*sharing(), *elsewhere, *young_jobs("a", 9, 9, 9), *young_jobs("b", 9, 9, 9))
    assert (found["a"][0], found["b"][0]) == (110, 220)


def test_users_with_no_group_have_a_pace_too(groups_in):
    schedd, first, _ = sharing()
    jobs = *young_jobs("a", *range(10, 101, 10)), *young_jobs("", *range(100, 1001, 100))
    assert groups_in(schedd, first, waiting(30, running=20), *jobs)["other"] == (30, 3600)


def test_without_ages_a_group_has_no_time_though_it_has_another_schedd(groups_in):
    assert groups_in(*sharing(), *own_schedd("a", 10, 100, 100)) == {"a": NO_TIME, "b": NO_TIME}


def test_a_dump_without_dynamic_slots_has_no_ages_though_its_static_slots_do(groups_in):
    parent, *_ = ads.machine("h.test", 27, [{}] * 27)
    assert groups_in(*sharing(), parent, *young_jobs("a", 9, 9, 9))["a"] == NO_TIME


def test_the_pools_time_is_the_longest_of_the_groups_in_a_full_pool(read_ads):
    pool = own_schedd("a", 10, 100, 100) + own_schedd("b", 10, 200, 100)
    pool += own_schedd("c", 10, 900, 100, CurbMatchmaking=True)
    pool += [waiting(999, at="c"), waiting(999, "group_d.u", at="a")]
    reading = read_ads(pool_with(FULL, *GROUPS, *pool))
    times = {f"queue.busiest.{name}.clear_seconds": 3600 * n for name, n in zip("abc", (1, 2, 9))}
    assert_figures(reading, times | {"queue.wait.clear_seconds": 7200})


def test_a_shared_schedds_time_is_that_of_its_slowest_group(read_ads):
    jobs = *young_jobs("a", *range(10, 101, 10)), *young_jobs("b", *range(100, 1001, 100))
    (row,) = read_ads(pool_with(*GROUPS, *sharing(), *jobs))["queue"]["busiest"]
    assert row["clear_seconds"] == 12_000


def test_a_schedds_time_is_its_groups_though_few_of_the_jobs_are_there(read_ads):
    pool = *own_schedd("a", 10, 99, 100), ads.schedd("b"), waiting(1, "a.u", at="b")
    pool += ads.schedd("c"), waiting(1, "a.u", at="c", cores=999)
    rows = read_ads(pool_with(FULL, *GROUPS, *pool))["queue"]["busiest"]
    assert [row["clear_seconds"] for row in rows] == [3600, 3600, None]


def test_schedds_that_share_a_name_give_no_time(groups_in):
    assert groups_in(*own_schedd("a", 10, 100, 100), ads.schedd("A")) == {"a": NO_TIME}


def test_the_age_is_of_the_oldest_count_that_is_used(read_ads):
    def heard(ago, *ads):
        return [ad | {"LastHeardFrom": NOW - ago} for ad in ads]

    pool = [*heard(50, waiting()), *heard(200, waiting(1, "b")), *heard(300, waiting(0, "c"))]
    pool += [ads.schedd(), *heard(700, *own_schedd("silent", 1, 1, 1))]
    assert read_ads(pool_with(*pool))["queue"]["wait"]["age_seconds"] == 200


def test_a_count_with_no_date_has_no_age(read_ads):
    pool = pool_with(waiting() | {"LastHeardFrom": NOW - 7})
    assert read_ads([*pool, waiting(name="undated")])["queue"]["wait"]["age_seconds"] == 7


@pytest.fixture
def read_with_no_ages(reporter, start_collector):
    """The reading from a collector that never answers the query for young jobs."""

    def read(*demand):
        young = claimed(1, "slot1@h.test", JobStart=int(time.time()))
        collector = start_collector([FULL, young, *GROUPS, *demand])
        with Relay(collector.address, silent_to(b"JobStart")) as relay:
            return reporter("--collector", relay.address, "--print", timeout=4).reading

    return read


@pytest.mark.parametrize(
    "demand",
    [own_schedd("a", 9, 9, 2) + own_schedd("b", 9, 0, 9), [*sharing(idle=0), waiting(5, "c.u")]],
    ids=["the group that waits has no rate", "shared by groups that do not wait"],
)
def test_young_jobs_are_asked_for_only_if_a_waiting_group_has_a_rate(read_with_no_ages, demand):
    assert "warnings" not in read_with_no_ages(*demand)


def test_if_that_query_fails_only_the_sharing_groups_lose_their_times(read_with_no_ages):
    reading = read_with_no_ages(*sharing(), *own_schedd("c", 10, 100, 100))
    times = {f"queue.wait.groups.{g}.clear_seconds": t for g, t in zip("abc", (None, None, 3600))}
    assert_figures(reading, times)
    (warning,) = reading["warnings"]
    assert "recently started slots" in warning and "timed out" in warning
