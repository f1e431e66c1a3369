"""With --analyze --group, the rate comes from how far the waiting jobs' own submission has got.

The schedd is real. Its jobs' states and dates are set, so that each figure is exact.
"""

import pytest

from support import ads
from support.analysis import analyze, ours, running
from support.command import assert_figures
from support.daemons import AS_USER, SCHEDD

FULL = running("full", 16, [{}] * 16)
AGES = [100, 400, 700, 1000]
SCHEDDS_RATE = ads.recent(30, 3600)


@pytest.fixture
def submission(queue):
    def submit(ended, ages, waiting, since, **commands):
        """Its first jobs are gone, the next run with these ages, and the rest wait."""
        dates = {"+QDate": f"ServerTime - {since}"}
        cluster = queue.add(ended + len(ages) + waiting, **dates | commands)
        if ended:
            gone = f"ClusterId == {cluster} && ProcId < {ended}"
            queue.tool("rm", "-name", SCHEDD, "-constraint", gone, **AS_USER)
            queue.wait_for_jobs(gone, 0)
        for process, age in enumerate(ages, ended):
            run = {"JobStatus": 2, "JobCurrentStartDate": f"ServerTime - {age}"}
            queue.edit(SCHEDD, f"{cluster}.{process}", run)
        return cluster

    return submit


@pytest.fixture
def answer(start_collector, queue):
    def read(*more, schedd=SCHEDDS_RATE):
        pool = start_collector([*FULL, queue.ad | schedd, ours(1, running=4), *more])
        return analyze(pool)["queue"]["ours"]

    return read


@pytest.mark.parametrize("schedd", [SCHEDDS_RATE, ads.recent(0), ads.recent(9999)])
def test_the_rate_is_its_ended_jobs_over_its_age_whatever_the_schedd_says(
    submission, answer, schedd
):
    submission(12, AGES, 30, since=3600)
    assert_figures(answer(schedd=schedd), {"clear_seconds": 9000, "clear_range_seconds": None})


def test_the_time_before_it_began_does_not_count(submission, answer):
    submission(12, AGES, 30, since=86_400)
    assert answer()["clear_seconds"] == 30 * 1000 * (12 + 4) / 4 / 12


def test_removing_its_end_adds_nothing_to_what_has_ended(queue, submission, answer):
    submission(12, AGES, 90, since=3600)
    queue.tool("rm", "-name", SCHEDD, "-constraint", "ProcId >= 46", **AS_USER)
    assert answer()["clear_seconds"] == 9000


@pytest.mark.parametrize(("status", "ended"), [(1, 10), (4, 12), (5, 10), (7, 10)])
def test_a_job_that_is_still_in_the_queue_has_ended_only_if_it_is_completed(
    queue, submission, answer, status, ended
):
    cluster = submission(10, [1, 1, *AGES], 30, since=3000)
    for process in 10, 11:
        queue.edit(SCHEDD, f"{cluster}.{process}", {"LeaveJobInQueue": True, "JobStatus": status})
    found = answer()
    assert found["clear_seconds"] == found["idle"] * 3000 / ended


PROGRESS = {  # the jobs that have ended, the ages of those that run, and why there is no time
    "none": (
        0,
        AGES,
        "none of the submission's jobs has ended, and 4 have run for 2 to 17 minutes",
    ),
    "one": (1, [60], "only 1 of the submission's jobs has ended, and 1 has run for 1 minute"),
    "two": (2, AGES, "only 2 of the submission's jobs have ended, and 4 have run"),
    "three": (3, AGES, ""),
    "under half of those that run": (3, range(100, 1500, 200), "only 3 of"),
    "half": (4, range(100, 1700, 200), ""),
}


@pytest.mark.parametrize(("ended", "ages", "because"), PROGRESS.values(), ids=PROGRESS)
def test_until_enough_have_ended_it_is_told_how_far_it_has_got(
    submission, answer, ended, ages, because
):
    submission(ended, ages, 30, since=1500)
    found = answer()
    assert bool(found["clear_seconds"]) != bool(because) and because in found["summary"]


@pytest.mark.parametrize(("ended", "is_rough"), [(9, True), (10, False)])
def test_under_ten_ended_jobs_give_a_range(submission, answer, ended, is_rough):
    submission(ended, AGES, 30, since=3000)
    assert bool(answer()["clear_range_seconds"]) == is_rough


@pytest.mark.parametrize(("others", "seconds"), [(2, 3000), (3, 4800)])
def test_two_submissions_add_up_if_they_hold_three_quarters_of_its_running_jobs(
    submission, answer, others, seconds
):
    submission(12, AGES, 30, since=3600)
    submission(24, [150, 300], 10, since=3600)
    submission(99, [50, 550, 850][:others], 0, since=60)
    assert answer()["clear_seconds"] == seconds


def test_jobs_that_run_in_another_pool_take_their_part_of_the_rate(queue, submission, answer):
    cluster = submission(12, [*AGES, 1500, 1500], 30, since=3600)
    for process in 16, 17:
        queue.edit(SCHEDD, f"{cluster}.{process}", {"RemotePool": '"far.test"'})
    assert answer()["clear_seconds"] == 9000 * 6 / 4


def test_each_subgroup_has_its_own(submission, answer):
    submission(12, AGES, 30, since=3600)
    submission(20, [20, 70, 120], 30, since=600, accounting_group="group_sphenix.sim")
    groups = ads.group("group_sphenix", 0, "byquota"), ads.group("group_sphenix.sim", 0, "byquota")
    assert answer(*groups)["clear_seconds"] == 9000


GUARDS = {  # with 40 ended in 1,000 s, the jobs' length is 100 s
    "the median is three lengths old": ([10, 300, 600, 900], ""),
    "it is older": ([10, 301, 600, 900], "have run far longer than those that ended"),
    "they started together": ([100, 105, 110, 900], "3 jobs started together"),
}


@pytest.mark.parametrize(("ages", "because"), GUARDS.values(), ids=GUARDS)
def test_the_ages_must_bear_it_out_with_no_rate_in_any_ad(submission, answer, ages, because):
    submission(40, ages, 30, since=1000)
    found = answer(schedd=ads.recent(0))
    assert bool(found["clear_seconds"]) != bool(because) and because in found["summary"]


def test_jobs_that_are_submitted_alone_keep_their_schedds_rate(submission, answer):
    for age in AGES:
        submission(0, [age], 0, since=3600)
        submission(0, [], 1, since=3600)
    assert answer()["clear_seconds"] == 4 * 3600 / 30
