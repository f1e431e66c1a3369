"""A group whose running jobs started together has a rate of other jobs, and so gets no time."""

import time
from pathlib import Path

import pytest

from support import ads
from support.analysis import analyze, ours, running
from support.daemons import SCHEDD
from support.waiting import own_schedd, pool_with, young_jobs

CHANGES = Path(__file__).with_name("pools") / "changes"
GROUPS = [ads.group(name, 0, "byquota") for name in "ab"]
CASES = {  # running jobs by the Submitter ad, and the ages; one job starts in 100 s
    "three quarters, in a fifth of their time": (8, [10] * 5 + [129, 2000, 3000], False),
    "a second slower": (8, [10] * 5 + [130, 2000, 3000], True),
    "under three quarters": (9, [10] * 6 + [1000, 2000, 3000], True),
    "three jobs": (3, [10] * 3, False),
    "two jobs": (2, [10] * 2, True),
    "not the newest": (4, [5, 900, 900, 900], False),
    "before the window": (16, [5] * 4 + [3601] * 12, True),
    "more than the ad counts": (3, [10, 10, 10, 500, 1000, 1500, 2000, 2500], True),
}


@pytest.mark.parametrize(("count", "ages", "has_time"), CASES.values(), ids=CASES)
def test_the_rule_at_its_edges(read_ads, count, ages, has_time):
    pool = pool_with(*GROUPS, *own_schedd("a", count, 50, 36), *young_jobs("a", *ages))
    (row,) = read_ads(pool)["queue"]["wait"]["groups"]
    assert bool(row["clear_seconds"]) == has_time
    assert has_time or "started together" in row["no_time_because"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("long-after-tests", "24 jobs started together and have run for 58 seconds to 1 minute."),
        ("first-jobs", "14 jobs started together and have run for 20 to 22 seconds."),
    ],
)
def test_it_is_told_how_many_have_run_for_how_long(read_ads, name, words):
    queue = read_ads((CHANGES / f"{name}.ads").read_text(), "--group", "user1")["queue"]
    assert words in queue["ours"]["summary"] and words in queue["wait"]["summary"]
    assert queue["ours"]["clear_seconds"] is queue["busiest"][0]["clear_seconds"] is None


def test_only_the_jobs_that_started_together_are_counted(read_ads):
    ages = 5, *range(300, 390, 10), 900, 2000
    pool = pool_with(*GROUPS, *own_schedd("a", 12, 50, 36), *young_jobs("a", *ages))
    (row,) = read_ads(pool)["queue"]["wait"]["groups"]
    assert row["no_time_because"] == "9 jobs started together and have run for 5 to 6 minutes"


def test_its_rate_is_not_lent_to_a_group_under_its_quota(read_ads):
    pool = [ads.group("a", 4, "byquota"), ads.group("b", 99, "byquota")]
    pool += [*own_schedd("a", 8, 0, 9000), *young_jobs("a", *[9] * 8)]
    pool += [*own_schedd("b", 2, 30, 30), *young_jobs("b", 5, 100)]
    assert read_ads(pool_with(*pool))["queue"]["wait"]["clear_seconds"] == 3600


@pytest.mark.parametrize("source", ["slots", "schedd"])
def test_it_holds_before_the_submitter_ad_counts_a_running_job(start_collector, queue, source):
    """The schedd has the dates first, and the slots' ads some seconds later."""
    date = int(time.time()) - 5
    queue.add(9)
    queue.run(4, **{"+JobCurrentStartDate": date} if source == "schedd" else {})
    children = [{"JobStart": date} if source == "slots" else {}] * 4
    pool = start_collector([*running("a", 4, children), queue.ad, ours(13)])
    found = analyze(pool)["queue"]
    assert found["ours"]["clear_seconds"] is found["analysis"]["causes"][0]["clear_seconds"] is None
    assert "4 jobs started together" in found["ours"]["summary"]


def test_the_slots_ages_stand_unless_the_schedd_dates_every_running_job(start_collector, queue):
    queue.add(9)
    queue.run(3, **{"+JobCurrentStartDate": "ServerTime - 5"})
    queue.run(1)
    children = [{"JobStart": int(time.time()) - age} for age in (0, 300, 600, 900)]
    demand = queue.ad | ads.recent(12, 3600), ours(9, running=4)
    found = analyze(start_collector([*running("a", 4, children), *demand]))["queue"]["ours"]
    assert found["clear_seconds"] == 2700


def test_the_schedds_dates_leave_a_sharing_groups_ages_alone(start_collector, queue):
    now = int(time.time())
    queue.add(9)
    for age in 100, 500, 900:
        queue.run(1, **{"+JobCurrentStartDate": now - age})
    theirs = [{"AccountingGroup": "group_b.u@test", "JobStart": now - n} for n in (100, 500, 900)]
    demand = (
        queue.ad | {"TotalRunningJobs": 6},
        ours(9, running=3),
        ads.submitter("group_b.u@test", 3, 9, at=SCHEDD),
    )
    rows = analyze(start_collector([*running("a", 3, theirs), *demand]))["queue"]["wait"]["groups"]
    assert [row["clear_seconds"] for row in rows] == [pytest.approx(648, rel=0.01)] * 2


def test_a_group_with_no_rate_is_told_only_what_its_schedd_has_reported(start_collector, queue):
    queue.add(9)
    queue.run(3, **{"+JobCurrentStartDate": "ServerTime - 20"})
    pool = start_collector([*running("a", 3, [{}] * 3), queue.ad | ads.recent(0), ours(12)])
    because = analyze(pool)["queue"]["ours"]["no_time_because"]
    assert because == "its schedd has reported too few jobs that ended"


def test_the_slots_ages_stand_if_one_of_its_schedds_cannot_be_read(start_collector, queue):
    now = int(time.time())
    queue.add(9)
    queue.run(3, **{"+JobCurrentStartDate": now})
    children = [{"JobStart": now - age} for age in (0, 0, 0, 300, 600, 900)]
    demand = queue.ad | ads.recent(200, 3600), ours(9, running=3), ours(0, "far", running=1)
    found = analyze(start_collector([*running("a", 6, children), *demand]))["queue"]["ours"]
    assert "together" not in found["summary"]
