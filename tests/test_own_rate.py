"""With --analyze --group, the rate comes from how far the waiting jobs' own submission has got.

The schedd is real. Its jobs' states and dates are set, so that each figure is exact.
"""

import pytest

from support import ads
from support.analysis import analyze, ours, running
from support.command import assert_figures
from support.daemons import AS_USER, SCHEDD

FULL = running("full", 16, [{}] * 16)
AGES = [100, 400, 700, 1200]  # four in 1,200 s, which is 12 in an hour
SCHEDDS_RATE = ads.recent(30, 3600)


@pytest.fixture
def submission(queue):
    def submit(ended, ages, waiting, since, **commands):
        """Its first jobs are gone, the next run with these ages, and the rest wait."""
        dates = {"+QDate": f"ServerTime - {since}"}
        cluster = queue.add(ended + len(ages) + waiting, **dates | commands)
        if ended:
            remove(queue, f"ClusterId == {cluster} && ProcId < {ended}")
        for process, age in enumerate(ages, ended):
            start(queue, f"{cluster}.{process}", age)
        return cluster

    return submit


def start(queue, job, age, first_age=None):
    ages = {"JobCurrentStartDate": age, "JobStartDate": first_age or age}
    queue.edit(SCHEDD, job, {"JobStatus": 2} | {k: f"ServerTime - {v}" for k, v in ages.items()})


def remove(queue, constraint):
    queue.tool("rm", "-name", SCHEDD, "-constraint", constraint, **AS_USER)
    queue.wait_for_jobs(constraint, 0)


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


BOUNDS = {  # ended jobs, the ages of those that run, the cluster's age, and the jobs in an hour
    "it waited long before it began": (12, AGES, 86_400, 12),
    "its first jobs failed at once": (500, AGES, 1300, 12),
    "three give a least rate": (12, [100, 500, 900], 86_400, 12),
    "two do not": (12, [100, 900], 7200, 6),
    "a job that has just started is no sign of speed": (12, [1], 7200, 6),
}


@pytest.mark.parametrize(("ended", "ages", "since", "rate"), BOUNDS.values(), ids=BOUNDS)
def test_the_running_jobs_bound_it(submission, answer, ended, ages, since, rate):
    submission(ended, ages, 30, since)
    assert f"At its submission's rate, 30 start in about {30 / rate:g} hours" in answer()["summary"]


def test_jobs_that_ended_between_those_that_run_raise_the_bound(queue, submission, answer):
    submission(500, [1200, 1, 1, 1, 1, *AGES[:3]], 30, since=1300)
    remove(queue, "ProcId > 500 && ProcId < 505")
    assert answer()["clear_seconds"] == 4500


def test_jobs_that_are_retried_go_by_their_first_starts(queue, submission, answer):
    cluster = submission(12, AGES, 30, since=86_400)
    start(queue, f"{cluster}.12", 100, first_age=2400)
    assert answer()["clear_seconds"] == 18_000


def test_removing_its_end_adds_nothing_to_what_has_ended(queue, submission, answer):
    submission(12, [100, 200], 90, since=3600)
    remove(queue, "ProcId >= 44")
    assert answer()["clear_seconds"] == 9000


@pytest.mark.parametrize("factory", [{}, {"+JobMaterializeNextProcId": 38}], ids=["all", "some"])
def test_jobs_above_the_highest_have_ended_if_that_one_runs(queue, submission, answer, factory):
    cluster = submission(0, [], 44, since=3600, **factory)
    remove(queue, "ProcId >= 32")
    for process in 30, 31:
        start(queue, f"{cluster}.{process}", 10 * process)
    assert answer()["clear_seconds"] == (18_000 if factory else 9000)


def test_jobs_above_those_that_were_released_have_ended(queue, submission, answer):
    cluster = submission(0, [100, 200], 42, since=3600)
    remove(queue, "ProcId >= 20 && ProcId < 32")
    assert answer()["clear_seconds"] == 9000
    remove(queue, "ProcId >= 20")
    because = answer()["no_time_because"]
    assert because.startswith(f"too few jobs of cluster {cluster} on {SCHEDD} are known to have")


@pytest.mark.parametrize(("status", "ended"), [(1, 10), (4, 12), (5, 10), (7, 10)])
def test_a_job_that_is_still_in_the_queue_has_ended_only_if_it_is_completed(
    queue, submission, answer, status, ended
):
    cluster = submission(10, [1, 1, 100, 400], 30, since=3000)
    for process in 10, 11:
        queue.edit(SCHEDD, f"{cluster}.{process}", {"LeaveJobInQueue": True, "JobStatus": status})
    found = answer()
    assert found["clear_seconds"] == found["idle"] * 3000 / ended


PROGRESS = {  # the jobs that have ended, the ages of those that run, and why there is no time
    "none": (0, AGES, f"no job of cluster 1 on {SCHEDD} has ended, and 4 have run for 2 to 20 min"),
    "one": (1, [60], f"only 1 job of cluster 1 on {SCHEDD} has ended, and 1 has run for 1 minute"),
    "two": (2, AGES, f"only 2 jobs of cluster 1 on {SCHEDD} have ended, and 4 have run"),
    "three": (3, AGES, ""),
    "under half of those that run": (3, range(100, 1500, 200), "only 3 jobs of"),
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
    cluster = submission(12, [*AGES, 1500, 1800], 30, since=3600)
    for process in 16, 17:
        queue.edit(SCHEDD, f"{cluster}.{process}", {"RemotePool": '"far.test"'})
    assert answer()["clear_seconds"] == 9000 * 6 / 4


def test_each_subgroup_has_its_own(submission, answer):
    submission(12, AGES, 30, since=3600)
    submission(20, [20, 70, 120], 30, since=600, accounting_group="group_sphenix.sim")
    groups = ads.group("group_sphenix", 0, "byquota"), ads.group("group_sphenix.sim", 0, "byquota")
    assert answer(*groups)["clear_seconds"] == 9000


def test_it_starts_one_job_for_each_that_ends_whatever_its_schedd_does(submission, answer):
    """Its one-core jobs run on four-core claims, and the schedd has four starts for each exit."""
    submission(12, AGES, 30, since=3600, **{"+MachineAttrSlotWeight0": 4})
    assert answer(schedd=SCHEDDS_RATE | {"RecentJobsStarted": 120})["clear_seconds"] == 9000


GUARDS = {  # with 40 ended in 1,000 s, the jobs' length is 100 s
    "the median is three lengths old": ([10, 300, 600, 900], ""),
    "it is older": ([10, 301, 600, 900], "have run far longer than those that ended"),
    "they started together": ([100, 105, 110, 900], "3 jobs started together"),
}


@pytest.mark.parametrize(("ages", "because"), GUARDS.values(), ids=GUARDS)
def test_the_ages_must_bear_it_out_with_no_rate_in_any_ad(queue, submission, answer, ages, because):
    cluster = submission(0, ages[:3], 71, since=1000)
    remove(queue, "ProcId >= 3 && ProcId < 43")
    start(queue, f"{cluster}.43", ages[3])
    found = answer(schedd=ads.recent(0))
    assert bool(found["clear_seconds"]) != bool(because) and because in found["summary"]


def test_jobs_that_started_together_before_its_schedds_window_keep_that_rate(submission, answer):
    submission(0, [4000] * 4, 0, since=9000)
    submission(0, [], 9, since=60)
    assert answer(schedd=ads.recent(4, 3600))["clear_seconds"] == 8100


@pytest.mark.parametrize(
    ("later", "stuck", "has_time"), [(4, 0, False), (5, 0, True), (4, 9, False)]
)
def test_a_new_cluster_with_under_half_of_the_line_keeps_its_schedds_rate(
    queue, submission, answer, later, stuck, has_time
):
    submission(0, AGES, 4, since=3600)
    submission(0, [], later, since=3600)
    if stuck:
        queue.add(stuck, request_cpus=99)
    summary = answer()["summary"]
    assert ("At the recent rate, 9 start in about 18 minutes" in summary) == has_time
    assert ("no job of cluster 1 " in summary) != has_time


def test_the_cluster_that_is_named_is_the_one_furthest_behind(submission, answer):
    submission(1, [50, 90], 9, since=3600)
    submission(0, AGES, 9, since=3600)
    assert answer()["no_time_because"].startswith("no job of cluster 2 ")


def test_jobs_that_are_submitted_alone_keep_their_schedds_rate(submission, answer):
    for age in AGES:
        submission(0, [age], 0, since=3600)
        submission(0, [], 1, since=3600)
    assert answer()["clear_seconds"] == 4 * 3600 / 30
