"""The running jobs' ages must bear a rate out, and show how sure a time is."""

import re
import time

import pytest

import pool_reporter
from support import ads, analysis
from support.command import assert_figures, read_in_process
from support.metrics import series_of
from support.waiting import claimed, own_schedd, pool_with, waiting, young_jobs

GROUPS = [ads.group(name, 0, "byquota") for name in "ab"]


def row_in(reading, name="a"):
    return next(row for row in reading["queue"]["wait"]["groups"] if row["name"] == name)


OUTLIVED = "its jobs have run far longer than those that ended"
MEDIANS = {  # five jobs run, and 50 start in an hour, so three lengths are 1,080 s
    "the median is three lengths old": ([5, 500, 1080, 2000, 3000], True),
    "a second older": ([5, 500, 1081, 2000, 3000], False),
    "the others are not known to be young": ([5, 500], False),
    "two are not": ([5, 500, 900], True),
    "more are young than the ad counts": ([5, 500, 900, 1500, 2000, 2500, 3000], False),
}


@pytest.mark.parametrize(("ages", "has_time"), MEDIANS.values(), ids=MEDIANS)
def test_the_median_job_may_be_three_times_as_old_as_the_rate_implies(read_ads, ages, has_time):
    row = row_in(read_ads(pool_with(*GROUPS, *own_schedd("a", 5, 9, 50), *young_jobs("a", *ages))))
    assert row["no_time_because"] == (None if has_time else OUTLIVED)
    assert bool(row["clear_seconds"]) == has_time and row["starts_per_hour"] == 50


SPANS = {  # running jobs, their rate, the age of another group's job, and whether there is a time
    "none is young in the pool": (100, 301, 99_000, False),
    "another group's is": (100, 301, 5, False),
    "the span is too short to tell": (100, 300, 5, True),
    "a small group's is longer": (99, 100, 5, False),
    "but is not the jobs' age": (99, 99, 5, True),
}


@pytest.mark.parametrize(("running", "rate", "other", "has_time"), SPANS.values(), ids=SPANS)
def test_a_job_that_is_not_young_counts_as_the_spans_age(
    read_both_ways, running, rate, other, has_time
):
    jobs = young_jobs("a", 99_000) + young_jobs("b", other)
    jobs = [job | {"JobStart": job["JobStart"] - ads.NOW + int(time.time())} for job in jobs]
    reading = read_both_ways([*GROUPS, *own_schedd("a", running, 9, rate), *jobs])
    assert bool(row_in(reading)["clear_seconds"]) == has_time


def test_with_no_ages_the_time_stands(read_both_ways):
    row = row_in(read_both_ways([*GROUPS, claimed(9), *own_schedd("a", 9, 50, 100)]))
    assert_figures(row, {"clear_seconds": 1800, "young_jobs": None})


def test_so_it_does_for_a_schedd_with_one_ad_for_all_its_users(read_ads):
    demand = ads.schedd(**ads.recent(100, 3600)), waiting(50, "AllSubmittersAt", running=9)
    row = row_in(read_ads(pool_with(*GROUPS, *demand, *young_jobs("a", 5))), "other")
    assert_figures(row, {"clear_seconds": 1800, "young_jobs": None})


def test_it_holds_with_the_analysis_too(start_pool, queue):
    queue.add(9, accounting_group="a", accounting_group_user="u")
    (job,) = young_jobs("a", ads.NOW - int(time.time()) + 999)
    demand = queue.ad, ads.submitter("a.u@x", 2, 9, at=queue.ad["Name"])
    pool = start_pool([*GROUPS, job | {"Requirements": True}, *demand])
    found = read_in_process("--collector", pool.address, "--analyze")["queue"]["analysis"]
    assert [(row["verdict"], row["clear_seconds"]) for row in found["causes"]] == [
        ("no_room", None)
    ]


@pytest.mark.parametrize("idle", [0, 9])
@pytest.mark.parametrize(("step", "seconds"), [(100, 120), (900, 640)])
def test_the_pools_rate_leaves_out_a_group_whose_jobs_outlive_it(read_ads, idle, step, seconds):
    pool = [ads.group("a", 2, "byquota"), ads.group("b", 120, "byquota")]
    pool += [*own_schedd("a", 4, idle, 78, cores=10), *own_schedd("b", 60, 32, 180)]
    pool += [*young_jobs("a", *range(0, 4 * step, step)), *young_jobs("b", *range(0, 1200, 20))]
    assert row_in(read_ads(pool_with(*pool)), "b")["clear_seconds"] == seconds


ROUGH = {"low": 800, "high": 7200}


@pytest.mark.parametrize(("last", "young", "bounds"), [(3600, 10, None), (3601, 9, ROUGH)])
def test_with_under_ten_young_jobs_every_view_gives_the_range(reporter, last, young, bounds):
    pool = [*own_schedd("a", 10, 40, 60), *own_schedd("b", 10, 1, 60), *GROUPS]
    pool += [*young_jobs("a", *range(0, 540, 60), last), *young_jobs("b", *range(0, 600, 60))]
    arguments = "--ads", reporter.save(pool_with(*pool)), "--pool", "lab", "--group", "a"
    record = reporter(*arguments, "--print").record
    queue, row = record["reading"]["queue"], row_in(record["reading"])
    parts = row, queue["wait"], queue["ours"], queue["busiest"][0]
    assert [part["clear_range_seconds"] for part in parts] == [bounds] * 4
    assert row["young_jobs"] == young
    for view in pool_reporter.as_text, pool_reporter.as_svg:
        words = " ".join(re.sub("<.*?>", " ", view(record)).split())
        assert words.count("40 minutes") == 3
        assert words.count("40 minutes (13 minutes to 2 hours)") == (3 if bounds else 0)
    series = series_of(pool_reporter.as_prometheus(record))
    names = ["wait_clear_range_seconds {}"]
    names += [f"{part}_clear_range_seconds a {{}}" for part in ("wait_group", "ours", "schedd")]
    assert {name: value for name, value in series.items() if "range" in name} == {
        name.format(bound): value for name in names for bound, value in (bounds or {}).items()
    }


@pytest.mark.parametrize(("turnover", "is_rough"), [(9, True), (10, False)])
def test_with_no_ages_the_schedds_turnover_tells(read_ads, turnover, is_rough):
    row = row_in(read_ads(pool_with(claimed(9), *GROUPS, *own_schedd("a", 99, 9, turnover))))
    assert bool(row["clear_range_seconds"]) == is_rough


def test_another_groups_schedd_does_not_make_a_time_sure(read_ads):
    pool = claimed(9), *GROUPS, *own_schedd("a", 99, 9, 9), *own_schedd("b", 99, 9, 500)
    reading = read_ads(pool_with(*pool))
    assert [bool(row_in(reading, name)["clear_range_seconds"]) for name in "ab"] == [True, False]


def test_a_data_slot_has_no_age(read_both_ways):
    jobs = [job | {"JobStart": int(time.time()) - 5} for job in young_jobs("a", *[0] * 6)]
    jobs = jobs[:2] + [job | {"Cpus": 0} for job in jobs[2:]]
    row = row_in(read_both_ways([*GROUPS, *own_schedd("a", 2, 9, 3), *jobs]))
    assert row["young_jobs"] == 2 and row["clear_seconds"]


@pytest.mark.parametrize("flags", [[], ["--group", "group_sphenix", "--analyze"]])
@pytest.mark.parametrize("idle", [0, 9])
def test_the_ages_are_asked_for_only_if_jobs_wait(reporter, start_collector, queue, flags, idle):
    pool = start_collector([claimed(2), queue.ad, analysis.ours(idle, running=2)])
    log = reporter("--collector", pool.address, "--print", "--debug", *flags).stderr
    assert ("jobs that just started" in log) == ("older jobs" in log) == bool(idle)
