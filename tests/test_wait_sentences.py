"""The summary says what the ads show, and no more."""

import json
from pathlib import Path

import pytest

from support import ads
from support.waiting import claimed, free, own_schedd, pool_with, waiting

POOLS = Path(__file__).with_name("pools")


def known(name):
    return next(POOLS.glob(f"*/{name}.ads")).read_text()


ODDITIES = {
    "gpus-all-claimed": "All GPUs are claimed.",
    "claimed-idle": "Claimed cores are idle (4 of 4).",
    "flapping": "Jobs start only to return to the queue (30 times lately).",
    "never-fits": "because some want more cores than the largest slot has (4).",
    "ceiling": "a user is at their ceiling",
    "memory-bound": "(38% of cores claimed, 96% of memory claimed)",
    "shared-schedd-no-ages": "shares a schedd, and the ages of its running jobs are not known",
    "memory-short": "ads do not show (12 free cores); try --analyze. No estimate",
    "claims-reused": "counted. Others keep a slot from job to job, by default for 20 minutes.",
    "only-held": "No job was waiting for a slot in this pool at the last count. 5 jobs are held;",
    "max-idle": "minutes). That is not counting 549 jobs yet to come on the same schedd.",
    "second-negotiator-dead": "One of 2 negotiators has reported no cycle for 7 minutes.",
    "holds-all-runs-nothing": "has reported too few jobs that ended. Some may have started",
    "half-closed": "the pool is full (50% of cores claimed, 50% closed)",
    "no-machines": "because no core is advertised.",
}


@pytest.fixture
def summary(read_ads):
    return lambda pool: read_ads(pool)["queue"]["wait"]["summary"]


def test_groups_that_differ_each_get_their_own_answer(summary):
    assert summary(known("starving")) == (
        "103 jobs wait. 97 of them wait because the pool is full (96% of cores claimed)."
        " At atlas's recent rate, 95 start in about 4 minutes."
        " No estimate for dune's 2 jobs: too few of its jobs started lately."
        " Another 6 jobs wait because they want 8 cores on average, and the largest opening is 2."
    )


@pytest.mark.parametrize(("name", "words"), ODDITIES.items(), ids=ODDITIES)
def test_what_else_the_ads_show_is_mentioned(summary, name, words):
    assert words in summary(known(name))


def test_a_group_under_its_quota_is_compared_with_the_one_furthest_over(read_ads):
    summary = read_ads(known("claims-reused"), "--group", "group_eic")["queue"]["ours"]["summary"]
    assert "group_eic holds 0 of its 4 cores, and group_atlas 16 of its 12." in summary


@pytest.mark.parametrize(("slots", "running"), [(free(8), 0), (claimed(8), 8)])
def test_claims_are_blamed_only_if_it_runs_nothing_in_a_full_pool(summary, slots, running):
    words = summary(pool_with(slots, waiting(running=running)))
    assert "No estimate" in words and "keep a slot" not in words


def test_a_pool_that_is_only_full_has_nothing_else_to_mention(summary):
    slots = claimed(3, GPUs=1), claimed(1, "slot2@h.test", Activity="Idle"), free(0, GPUs=1)
    flow = own_schedd("group_a", 3, 50, 100, RecentJobsShouldRequeue=50)
    assert summary(pool_with(*slots, *flow)) == (
        "50 jobs wait because the pool is full (100% of cores claimed)."
        " At the recent rate, 50 start in about 1 hour."
    )


@pytest.mark.parametrize(("age", "is_said"), [(60, False), (61, True)])
def test_old_counts_are_called_old(summary, age, is_said):
    pool = pool_with(waiting() | {"LastHeardFrom": ads.NOW - age})
    assert ("may have started" in summary(pool)) == is_said


@pytest.mark.parametrize(("age", "is_said"), [(540, False), (541, True)])
def test_a_second_negotiator_is_named_once_it_would_be_down(summary, age, is_said):
    pool = pool_with(ads.negotiator(ads.NOW), ads.negotiator(ads.NOW - age, Name="b"))
    assert ("One of 2 negotiators" in summary(pool)) == is_said


def test_some_jobs_that_fit_no_slot_are_not_counted(summary):
    text = summary(pool_with(waiting(9), waiting(3, "b", cores=9)))
    assert "Another 3 jobs wait because some want more cores than the largest slot has (8)" in text


def test_a_row_its_sentence_and_ours_give_one_cause_for_having_no_time(read_ads):
    full = ads.as_long([claimed(999)])
    for group, cause in ("cms", "only its subgroups run jobs"), ("dune", "at their ceiling"):
        queue = read_ads(known("row-and-sentence") + "\n" + full, "--group", group)["queue"]
        (row,) = (row for row in queue["wait"]["groups"] if row["name"] == group)
        assert queue["ours"]["no_time_because"] == row["no_time_because"]
        assert cause in row["no_time_because"] and cause in queue["ours"]["summary"]


def test_a_group_that_runs_only_parallel_jobs_runs_something(summary):
    parallel = ads.without(waiting(0, "DedicatedScheduler", running=4), "WeightedRunningJobs")
    assert "too few jobs that ended" in summary(pool_with(claimed(4), parallel, waiting()))


def test_long_names_cost_whole_sentences_but_never_the_time(read_ads):
    names = ["group_x." + letter * 300 for letter in "abcd"]
    pool = [claimed(99), *(ads.group(name, 0, "byquota") for name in names)]
    pool += [ads.negotiator(ads.NOW), ads.negotiator(ads.NOW - 600, Name="b")]
    for name, idle in zip(names, (90, 80, 70)):
        pool += own_schedd(name, 9, idle, 100 * (idle > 80), CurbMatchmaking=idle != 70)
    pool += [waiting(60, f"{names[3]}.u", at=names[3]) | {"LastHeardFrom": ads.NOW - 700}]
    pool[-2] |= {"HeldJobs": 10**9}
    text = read_ads(pool_with(*pool), "--group", "group_x")["queue"]["ours"]["summary"]
    assert text.endswith(".") and 500 < len(json.dumps(text)) <= 602
    assert "start in about 54 minutes" in text


@pytest.mark.parametrize("path", sorted(POOLS.glob("*/*.ads")), ids=lambda p: p.stem)
def test_the_answer_is_short_and_has_the_time(read_ads, path):
    wait = read_ads(path.read_bytes(), "--detail").get("queue", {}).get("wait", {})
    reasons = sum(map(bool, wait.get("by_reason", {}).values()))
    assert len(wait["summary"].split()) < (60 if reasons < 2 else 80)
    times = [row["clear_seconds"] for row in wait.get("groups", [])]
    assert ("recent rate," in wait["summary"]) == any(times) and "should" not in wait["summary"]


def test_asides_give_way_to_keep_the_answer_under_sixty_words(summary):
    def words(held):
        flow = own_schedd("group_a", 3, 50, 100, JobsUnmaterialized=9, RecentJobsShouldRequeue=51)
        old = waiting(name="group_a.v", at="group_a") | {"LastHeardFrom": ads.NOW - 99}
        slots = claimed(3), free(0)
        return summary(pool_with(*slots, *flow, old | {"HeldJobs": held}))

    assert "may have started" in words(0)
    assert "1 job is held" in words(1) and "may have started" not in words(1)
    assert max(len(words(held).split()) for held in (0, 1)) < 60


@pytest.mark.parametrize("idle", [0, 5])
def test_jobs_yet_to_be_materialized_are_told_with_or_without_a_time(read_ads, idle):
    pool = own_schedd("group_a", 2, idle, 0, JobsUnmaterialized=98) + own_schedd("group_b", 1, 0, 0)
    for group, is_told in ("group_a", True), ("group_b", False):
        queue = read_ads(pool_with(*pool), "--group", group)["queue"]
        assert ("98 jobs yet to come" in queue["ours"]["summary"]) == is_told
        assert "98 jobs yet to come" in queue["wait"]["summary"]


@pytest.mark.parametrize("cores", [9, 99])
def test_one_job_is_not_called_they(summary, cores):
    text = summary(pool_with(free(8), claimed(16), waiting(1, cores=cores)))
    assert text.startswith("1 job waits because it wants") and "they" not in text


def test_the_sentence_names_the_schedd_or_the_group_with_most_jobs(summary):
    curbed = [ads.schedd(name, CurbMatchmaking=True) for name in "ab"]
    text = summary(pool_with(*curbed, waiting(1, at="a"), waiting(2, at="b")))
    assert "schedd b, like 1 other, is at its limit" in text
    text = summary(pool_with(*map(ads.group, "ab"), waiting(1, "a.u"), waiting(2, "b.u")))
    assert "(b holds 0 of its 0 cores)" in text


def test_a_group_is_told_that_even_new_counts_are_the_collectors(read_ads):
    queue = read_ads(pool_with(claimed(1)), "--group", "user")["queue"]
    assert (
        "were counted" in queue["ours"]["summary"]
        and "were counted" not in queue["wait"]["summary"]
    )
