"""With --analyze, the group's counts, reason and time go by the jobs that its schedds list."""

import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool_reporter
from support import ads
from support.ads import Expr
from support.analysis import analyze, each_its_own_kind, machine, ours, running, static
from support.command import assert_figures, read_in_process
from support.daemons import SCHEDD
from support.metrics import series_of

FULL = running("full", 16, [{}] * 16, left={"Memory": 9000})
LATER = int(time.time()) + 10**8
NEVER = {
    "too many cores": {"request_cpus": 32},
    "too much memory": each_its_own_kind(99_000),
    "requirements": {"MY.Requirements": "HAS_TYPO", "request_cpus": 4},
    "deferred": {"deferral_time": LATER},
    "for the dedicated scheduler": {"+WantParallelScheduling": True},
    "a request in quotes": {"request_disk": '"2 GB"'},
    "at a limit": {"+LastRejMatchReason": '"concurrency limit db reached "'},
    "too wide": {"request_cpus": 12},
}


def times(queue):
    rows = queue["ours"], queue["wait"], queue["wait"]["groups"][0], queue["busiest"][0]
    return [row["clear_seconds"] for row in rows]


def test_three_fates_and_one_time_in_under_sixty_words(reporter, start_pool, queue):
    queue.add(149, waited=70)
    queue.add(43, request_cpus=32)
    queue.add(27, request_cpus=12)
    schedd = queue.ad | ads.recent(2235, 3600) | {"TotalRunningJobs": 16}
    submitter = ours(219, running=16) | {"WeightedIdleJobs": 149 + 43 * 32 + 27 * 12}
    arguments = "--collector", start_pool([*FULL, schedd, submitter]).address, "--print"
    plain = reporter(*arguments, "--group", "group_sphenix").record
    record = reporter(*arguments, "--group", "group_sphenix", "--analyze").record
    found = record["reading"]["queue"]
    assert found["ours"]["summary"] == (
        "group_sphenix: 219 jobs wait, the oldest for 1 minute. 149 are in line because the pool is"
        " full (100% of cores claimed). At the recent rate, 149 start in about 4 minutes. 27"
        " wait for 12 cores in one slot (no estimate). 43"
        " cannot start: no suitable slot here now has over 16 cores (job 2.0 on submit1.test)."
    )
    assert len(found["ours"]["summary"].split()) < 60
    assert times(found) == [240] * 4 and min(times(plain["reading"]["queue"])) > 2000
    for view in pool_reporter.as_text, pool_reporter.as_svg:
        assert set(re.findall(r"about\s+(\d+)", view(record))) == {"4"}

    def counts(record):
        series = series_of(pool_reporter.as_prometheus(record), "bnl-scdf")
        return {k: v for k, v in series.items() if k.startswith("wait") and "seconds" not in k}

    assert counts(record) == counts(plain)
    ungrouped = reporter(*arguments, "--analyze").reading["queue"]["analysis"]["summary"]
    assert found["ours"]["summary"] == f"group_sphenix: {ungrouped}"


def test_jobs_that_can_never_start_do_not_move_the_time(start_collector, queue):
    """The Submitter ad counts them, as a real one would."""
    queue.add(10, waited=99)
    queue.run(2)
    pool, seen = start_collector([*FULL, queue.ad]), set()

    @settings(max_examples=25)
    @given(st.sampled_from(list(NEVER)), st.integers(1, 150))
    def check(fault, count):
        queue.add(count, **NEVER[fault])
        cores = [cores for (cores,) in queue.queued("JobStatus == 1 ? RequestCpus : 0") if cores]
        pool.advertise([ours(len(cores), running=2) | {"WeightedIdleJobs": sum(cores)}])
        found = analyze(pool)["queue"]
        assert times(found) == [360] * 4 and found["ours"]["reason"] == "pool_full"
        assert "10 are in line" in found["analysis"]["summary"]
        plain = read_in_process("--collector", pool.address)["queue"]["wait"]
        assert all(found["wait"][key] == plain[key] for key in ("jobs", "by_reason", "reason"))
        seen.add(fault)

    check()
    assert seen == set(NEVER)


@pytest.mark.parametrize(
    ("fault", "reason"), [("too many cores", "too_large"), ("deferred", "not_matched")]
)
def test_a_group_with_no_job_in_line_has_no_time_anywhere(start_pool, queue, fault, reason):
    queue.add(10, **NEVER[fault])
    found = analyze(start_pool([*FULL, queue.ad, ours(10, running=2)]))["queue"]
    assert times(found) == [None] * 4 and found["wait"]["reason"] == "pool_full"
    assert_figures(
        found["ours"], {"reason": reason, "no_time_because": "none of its jobs is in line"}
    )
    assert found["wait"]["groups"][0]["no_time_because"] == found["ours"]["no_time_because"]
    assert not any("recent rate" in found[key]["summary"] for key in ("wait", "ours", "analysis"))


def test_jobs_that_the_submitter_ads_do_not_show_yet_are_in_line(start_pool, queue):
    queue.add(4)
    queue.add(6, accounting_group_user="newcomer")
    reading = analyze(start_pool([*FULL, queue.ad, ours(1, running=2)]))
    assert times(reading["queue"]) == [360] * 4 and "newcomer" not in str(reading)


def test_the_line_is_weighed_by_its_cores(start_pool, queue):
    queue.add(5, request_cpus=2)
    slots = running("full", 16, [{"Cpus": 2}] * 8)
    found = analyze(start_pool([*slots, queue.ad, ours(5, running=2)]))["queue"]
    assert times(found) == [360] * 4


def test_a_schedd_with_one_ad_for_all_its_users_has_one_line(start_pool, queue):
    queue.add(10)
    everyone = ads.submitter("AllSubmittersAt@x", running=2, idle=99, at=SCHEDD)
    pool = start_pool([*FULL, queue.ad, everyone, ads.group("group_sphenix", 0, "byquota")])
    found = analyze(pool, group=None)["queue"]
    assert found["wait"]["clear_seconds"] == 360 and "6 minutes" in found["analysis"]["summary"]


def test_other_groups_on_the_schedd_keep_their_times(start_pool, queue):
    queue.add(3, request_cpus=99)
    pool = start_pool([*FULL, queue.ad, ours(3), ours(10, name="group_atlas", running=2)])
    assert_figures(analyze(pool), {"queue.wait.groups.group_atlas.clear_seconds": 360})


def test_the_table_has_the_paragraphs_count_and_leaves_a_vague_reason_to_it(
    reporter, start_collector, queue
):
    queue.add(3)
    demand = queue.ad, ours(7, cores=33), ours(1, name="group_atlas", cores=33)
    arguments = "--collector", start_collector([*ROOM, *demand]).address, "--analyze"
    text = reporter(*arguments, "--group", "group_sphenix", "--print", "text").stdout
    assert re.search(
        r"(?s)\* group_sphenix +3 jobs +no estimate.*\n  group_atlas +1 job +too l", text
    )


def test_where_weight_is_not_cores_the_line_is_weighed_as_the_running_jobs(start_pool, queue):
    queue.add(10)
    queue.add(5, **NEVER["too much memory"])
    slots = [slot | {"SlotWeight": Expr("Memory")} for slot in FULL]
    submitter = ours(15, running=2, cores=2000) | {"WeightedIdleJobs": 10**6}
    assert times(analyze(start_pool([*slots, queue.ad, submitter]))["queue"]) == [360] * 4


def test_there_a_running_job_with_no_weight_of_its_own_weighs_as_its_ad_says(
    start_collector, queue
):
    queue.run(2, request_cpus=3)
    queue.run(1, request_cpus=5, **{"+MachineAttrSlotWeight0": 700})
    slots = [slot | {"SlotWeight": Expr("Memory")} for slot in FULL]
    pool = start_collector([*slots, queue.ad, ours(0, running=4, cores=2000)])
    assert analyze(pool)["queue"]["ours"]["running_cores"] == 2 * 2000 + 700


def test_a_job_weighs_no_more_than_the_static_slots_that_take_it(start_pool, queue):
    queue.add(10, request_cpus=4)
    slots = static("a", 2, 1, {"AccountingGroup": "group_sphenix.someone@test"}, policy="true")
    assert times(analyze(start_pool([*slots, queue.ad, ours(10, running=2)]))["queue"]) == [360] * 4


ROOM = machine("room", 8, [{"Cpus": 4, "Memory": 14_000}], left={"Memory": 2000}) + machine(
    "free", 2
)
GUESSES = {
    "a match": ([{}], "not_matched", "It fits a free slot, and has not been matched."),
    "memory": ([{"request_memory": 6000}], "pool_full", "It is in line for memory."),
    "cores": ([{"request_cpus": 8}], "too_large", "It is in line for 8 cores in one slot."),
    "mixed": ([{"request_memory": 6000}] * 2 + [{}], "pool_full", "1 fits a free"),
    "not the mean size": ([{}] * 2 + [{"request_cpus": 99}], "not_matched", "2 fit a free slot"),
}


@pytest.mark.parametrize(("jobs", "reason", "words"), GUESSES.values(), ids=GUESSES)
def test_a_guess_gives_way_to_the_matching(start_collector, queue, jobs, reason, words):
    for commands in jobs:
        queue.add(1, waited=9000, **commands)
    found = analyze(start_collector([*ROOM, queue.ad, ours(3, cores=33)]))["queue"]
    assert (found["wait"]["reason"], found["ours"]["reason"]) == ("too_large", reason)
    assert words in found["ours"]["summary"]
    assert not re.search("logs|do not show|--analyze|on average", found["ours"]["summary"])


def test_jobs_that_are_not_judged_go_by_the_collectors_rules(start_pool, queue):
    queue.add(3, request_cpus=6, **{"MY.Requirements": "error"})
    found = analyze(start_pool([*ROOM, queue.ad, ours(3, running=2)]))["queue"]["ours"]
    assert_figures(found, {"reason": "too_large", "no_time_because": "it needs a larger opening"})
    assert "They wait because they want 6 cores" in found["summary"]


def test_a_cause_that_the_collector_shows_stands(start_collector, queue):
    queue.add(3)
    pool = start_collector([*ROOM, queue.ad | {"CurbMatchmaking": True}, ours(3)])
    found = analyze(pool)["queue"]["ours"]
    assert found["reason"] == "schedd_limit" and "free slot" not in found["summary"]
