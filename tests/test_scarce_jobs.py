"""With --analyze, jobs are in line if running jobs make room for them, and are scarce if not."""

import re

import pytest

import pool_reporter
from support import ads
from support.ads import Expr
from support.analysis import (
    analyze,
    each_its_own_kind,
    machine,
    ours,
    running,
    static,
)
from support.command import assert_figures
from support.daemons import SCHEDD

THEIRS = {"AccountingGroup": "group_atlas.u@test"}
GPU_ONLY = Expr("TARGET.RequestGPUs > 0")
SOUTH = {"MY.Requirements": 'Site == "south"'}


def test_three_parents_and_five_kinds(fates_of):
    slots = running("usual", 16, [{"Memory": 1000}] * 16, left={"Memory": 16_000})
    slots += running("gpu", 8, [{"GPUs": 1}], Start=GPU_ONLY)
    slots += running("deep", 2, [{"Memory": 40_000}], Start=Expr("RequestMemory > 32000"))
    cases = {
        "gpu": (5, {"request_gpus": 1}),
        "memory": (3, {"request_memory": 40_000}),
        "short": (150, {}),
        "wide": (2, {"request_cpus": 12}),
        "not yet": (7, {"MY.Requirements": "time() - QDate > 80000"}),
    }
    found, fates = fates_of(slots, cases)
    assert fates == {
        **{"gpu": ("gpus",), "memory": ("memory",), "short": "timed"},
        **{"wide": ("cores",), "not yet": ("requirements", "QDate")},
    }
    assert_figures(found["ours"], {"reason": "pool_full", "clear_seconds": 150 * 36})
    assert (
        found["wait"]["summary"]
        == found["analysis"]["summary"]
        == (
            "167 jobs wait, the oldest for 5 seconds. 150 are in line because the suitable slots"
            " are full. At the recent rate, 150 start in about 1.5 hours. 5 wait for a GPU (no"
            " estimate). 3 wait for memory (no estimate). 2 wait for 12 cores in one slot (no"
            " estimate). 7 cannot start yet (Requirements on QDate)."
        )
    )


SHARES = {  # the owners of the jobs in the south, and of those in the north
    "half of the pool's": ([THEIRS] * 4, [{}] * 4, "timed"),
    "under half": ([THEIRS] * 4, [{}] * 5, ("requirements", "Site")),
    "nine tenths of its group's": ([{}] * 9, [{}] + [THEIRS] * 20, "timed"),
    "under nine tenths": ([{}] * 8, [{}] + [THEIRS] * 20, ("requirements", "Site")),
    "its group runs none": ([THEIRS], [THEIRS] * 2, ("requirements", "Site")),
    "a sample of many": ([THEIRS] * 270, [THEIRS] * 260, "timed"),
    "a sample of too few": ([THEIRS] * 260, [{}] * 280, ("requirements", "Site")),
}


@pytest.mark.parametrize(("south", "north", "fate"), SHARES.values(), ids=SHARES)
def test_how_many_running_jobs_must_make_room(fates_of, south, north, fate):
    slots = running("s", len(south), south, Site="south")
    slots += running("n", len(north), north, Site="north")
    found, fates = fates_of(slots, {"south": (3, SOUTH)})
    assert fates == {"south": fate} and found["ours"]["reason"] == "pool_full"
    assert bool(found["ours"]["clear_seconds"]) == (fate == "timed")


def test_room_is_what_a_job_holds_with_what_is_free_in_its_slot(fates_of):
    fpgas = {"Fpgas": 0, "TotalSlotFpgas": 1, "ChildFpgas": [1, 0, 0]}
    slots = running("a", 7, [{"Cpus": 2, "Disk": 9000}] * 3, left={"Disk": 1000, **fpgas})
    cases = {
        "just": (1, {"request_cpus": 3, "request_memory": 4000, "request_disk": 10_000}),
        "cores": (1, {"request_cpus": 4}),
        "memory": (1, {"request_memory": 4001}),
        "disk": (1, {"request_disk": 10_001}),
        "custom": (1, {"+RequestFpgas": 1, "MY.Requirements": "Fpgas >= RequestFpgas"}),
        "no resource": (1, {"request_cpus": 2, "+RequestHours": 9}),
    }
    assert fates_of(slots, cases)[1] == {
        **{"just": "timed", "cores": ("cores",), "memory": ("memory",), "disk": ("disk",)},
        **{"custom": ("requirements", "Fpgas"), "no resource": "timed"},
    }


def test_the_obstacle_is_what_it_lacks_and_not_what_is_short_at_the_moment(fates_of):
    slots = running("a", 16, [{}] * 16, Arch="X86_64", Start=Expr("Project =!= 1"))
    slots += running("b", 8, [{}] * 7 + [{"GPUs": 1}], Arch="aarch64")
    cases = {
        "a GPU that few hold": (1, {"request_gpus": 1}),
        "and cores that none frees": (1, {"request_gpus": 1, "request_cpus": 4}),
        "an architecture": (1, {"MY.Requirements": 'Arch == "aarch64"'}),
        "a policy": (1, {"+Project": 1}),
    }
    assert list(fates_of(slots, cases)[1].values()) == [
        *(("gpus",), ("gpus",), ("requirements", "Arch"), ("policy", "Project"))
    ]


def test_jobs_on_a_closed_slot_make_no_room(fates_of):
    slots = running("a", 9, [{}] * 9, Draining=True) + running("b", 2, [{}] * 2)
    found, fates = fates_of(slots, {"plain": (3, {})})
    assert fates == {"plain": ("policy",)} and found["ours"]["clear_seconds"] is None


@pytest.mark.parametrize(
    ("owner", "fate"),
    [({"AccountingGroup": "group_sphenix.other@test"}, "timed"), (THEIRS, ("cores",))],
)
def test_wide_jobs_on_static_slots_of_their_own_keep_their_time(fates_of, owner, fate):
    slots = static("wide", 2, 8, owner) + static("narrow", 30, 1, THEIRS) + machine("free", 7)
    assert fates_of(slots, {"wide": (3, {"request_cpus": 8})})[1] == {"wide": fate}


def test_a_job_with_no_group_is_known_by_its_user(start_pool, queue):
    queue.submit(SCHEDD, 3, **{"MY.Requirements": 'Site == "south"'})
    ((user,), *_) = queue.rows("q", "-name", SCHEDD, "-allusers", "-af", "User")
    slots = machine("s", 2, [{"RemoteUser": user}] * 2, lists=True, Site="south")
    slots += running("n", 9, [{}] * 9)
    pool = start_pool([*slots, queue.ad, ads.submitter(user, 2, 3, at=SCHEDD)])
    assert analyze(pool, group=user.partition("@")[0])["queue"]["ours"]["clear_seconds"] == 108


@pytest.mark.parametrize(("others", "seconds"), [(2, 60), (3, 360)])
def test_only_jobs_that_the_whole_pool_makes_room_for_get_its_rate(fates_of, others, seconds):
    slots = running("s", 2, [{}] * 2, Site="south") + running("n", others, [THEIRS] * others)
    slots += [ads.group("group_sphenix", 99), ads.schedd("far", 3, **ads.recent(9000, 3600))]
    slots += [ours(0, "far", "group_atlas", running=3)]
    assert fates_of(slots, {"south": (10, SOUTH)})[0]["ours"]["clear_seconds"] == seconds


@pytest.mark.parametrize("listed", [0, 7])
def test_where_parents_list_too_few_jobs_a_kind_is_taken_to_be_in_line(fates_of, listed):
    slots = machine("a", 8, [{}] * 8) + (running("b", listed, [{}] * listed) if listed else [])
    found, fates = fates_of(slots, {"wide": (3, {"request_cpus": 4})})
    assert fates == {"wide": "timed"} and "At the recent rate" in found["ours"]["summary"]


def test_a_job_that_must_wait_for_tomorrow_has_no_time_whatever_runs(fates_of):
    later = {"MY.Requirements": "time() - QDate > 80000"}
    found, fates = fates_of(machine("a", 2, [{}] * 2), {"later": (3, later)})
    assert (
        fates == {"later": ("requirements", "QDate")} and found["ours"]["reason"] == "not_matched"
    )


def test_rows_with_and_without_a_time_are_not_merged(reporter, start_pool, queue):
    queue.add(3, request_cpus=2)
    queue.add(2, request_cpus=3)
    pool = start_pool([*running("a", 8, [{"Cpus": 2}] * 4), queue.ad, ours(5, running=2)])
    record = reporter("--collector", pool.address, "--analyze", "--print").record
    rows = record["reading"]["queue"]["analysis"]["causes"]
    assert [(row["jobs"], row["clear_seconds"]) for row in rows] == [(3, 216), (2, None)]
    text = " ".join(pool_reporter.as_text(record).split())
    assert re.search(r"3 wait for room: cores; about 4 minutes .* 2 wait for room: cores \(", text)


def test_idle_cores_on_a_gpu_node_do_not_keep_the_pool_from_being_full(fates_of):
    slots = running("a", 16, [{}] * 15) + machine("gpu", 64, Start=GPU_ONLY)
    found, _ = fates_of(slots, {"short": (20, {})})
    assert (found["wait"]["reason"], found["ours"]["reason"]) == ("not_matched", "pool_full")
    assert "They are in line because the suitable slots are full" in found["ours"]["summary"]
    assert found["ours"]["clear_seconds"] == 720


def test_jobs_that_fit_have_a_time_if_the_free_cores_are_too_few(fates_of):
    slots = running("a", 16, [{}] * 8) + machine("gpu", 64, Start=GPU_ONLY)
    summary = fates_of(slots, {"short": (20, {})})[0]["ours"]["summary"]
    assert "They fit a free slot, and have not been matched. At the recent rate" in summary


def test_a_job_that_fits_the_one_free_gpu_is_not_told_that_the_pool_is_full(fates_of):
    slots = running("a", 99, [{}] * 99) + machine("gpu", 1, left={"GPUs": 1}, Start=GPU_ONLY)
    found = fates_of(slots, {"gpu": (1, {"request_gpus": 1})})[0]["ours"]
    assert_figures(found, {"reason": "not_matched", "clear_seconds": None})
    assert found["summary"].endswith(" It fits a free slot, and has not been matched. 2 jobs run.")


def test_nor_are_those_whose_group_has_slots_of_its_own(fates_of):
    slots = running("a", 99, [THEIRS] * 99) + running("s", 3, [{}] * 2, Site="south")
    slots += [ours(500, "far", "group_atlas")]
    assert fates_of(slots, {"south": (5, SOUTH)})[0]["ours"]["reason"] == "not_matched"


FAULTS = {
    "quota": ([ads.group("group_sphenix", 2)], {}, "because a group is at its quota"),
    "schedd_limit": ([], {"CurbMatchmaking": True}, "at its limit of running jobs"),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_is_still_the_reason_of_jobs_with_no_time(fates_of, reason):
    more, schedd, words = FAULTS[reason]
    slots = running("a", 8, [{}] * 8) + more
    found = fates_of(slots, {"wide": (3, {"request_cpus": 4})}, schedd)[0]["ours"]
    assert_figures(found, {"reason": reason, "clear_seconds": None})
    assert words in found["summary"] and "few running jobs" in found["no_time_because"]


def test_but_not_of_jobs_that_no_slot_would_take(fates_of):
    slots = running("a", 8, [{}] * 8)
    found = fates_of(slots, {"wide": (3, {"request_cpus": 9})}, {"CurbMatchmaking": True})[0]
    assert found["ours"]["reason"] == "too_large"


def test_each_summary_has_each_reason(start_pool, queue):
    queue.add(9)
    queue.add(3, accounting_group="group_atlas")
    demand = ours(9, running=2), ours(3, name="group_atlas", running=2), ads.group("group_atlas", 2)
    found = analyze(start_pool([*running("a", 4, [{}] * 4), queue.ad, *demand]), group=None)
    assert found["queue"]["wait"]["summary"] == (summary := found["queue"]["analysis"]["summary"])
    assert re.search("9 are in line because the pool is full.* 3 are .* at its quota", summary)


FAST_GPU = {
    **{"request_gpus": 1, "require_gpus": "Capability >= 8"},
    "MY.Requirements": "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs",
}
GPU_SENTENCES = {
    "no kind is asked for": ([{"request_gpus": 2}], "They are in line for a GPU."),
    "the free one is of another kind": ([FAST_GPU], "They are in line for a suitable GPU."),
    "all lack one": ([{"request_gpus": 2}, FAST_GPU], "for a GPU. At the recent rate, 4"),
}


@pytest.mark.parametrize(("jobs", "words"), GPU_SENTENCES.values(), ids=GPU_SENTENCES)
def test_the_sentence_about_gpus(fates_of, jobs, words):
    left = {"GPUs": 1, "AvailableGPUs": Expr("{GPUs_slow}"), "AssignedGPUs": "fast,slow"}
    left |= {"GPUs_fast": Expr("[Capability = 8]"), "GPUs_slow": Expr("[Capability = 6]")}
    cases = {number: (2, job) for number, job in enumerate(jobs)}
    assert words in fates_of(running("a", 8, [{"GPUs": 1}], left=left), cases)[0]["ours"]["summary"]


@pytest.mark.parametrize("gpus", [0, 1])
def test_claimed_gpus_are_mentioned_only_if_a_job_may_want_one(fates_of, gpus):
    found, _ = fates_of(running("a", 1, [{"GPUs": 1}]), {"job": (2, {"request_gpus": gpus})})
    assert ("All GPUs are claimed" in found["ours"]["summary"]) == bool(gpus)


def test_jobs_whose_schedd_cannot_be_read_are_not_said_to_be_in_line(
    start_collector, closed_address
):
    dead = ads.schedd(SCHEDD, idle=3, MyAddress=f"<{closed_address}>")
    summary = analyze(start_collector([*machine("a"), dead, ours(3)]))["queue"]["ours"]["summary"]
    assert "could not be read, and may be down" in summary
    assert not re.search("in line|do not show|--analyze", summary)


@pytest.mark.parametrize(("judged", "jobs_in_line"), [([99_000], 0), ([99_000, 1], 2)])
def test_unjudged_jobs_are_in_line_unless_no_judged_one_of_their_cluster_is(
    start_pool, queue, monkeypatch, judged, jobs_in_line
):
    sizes = ", ".join(map(str, [*judged, 2]))
    queue.add(len(judged) + 1, sizes=sizes, request_memory="$CHOICE(Process, sizes)")
    monkeypatch.setattr(pool_reporter, "MAX_JUDGED_KINDS", len(judged))
    pool = start_pool([*running("a", 2, [{}] * 2), queue.ad, ours(9, running=2)])
    rows = analyze(pool)["queue"]["analysis"]["causes"]
    assert sum(row["jobs"] for row in rows if row["clear_seconds"]) == jobs_in_line


def test_looking_for_room_counts_in_the_bound(fates_of, monkeypatch):
    """The first slot decides the verdict, and the policy of each other reads the request."""
    policy = Expr("RequestMemory < Limit")
    slots = [
        ad for n in range(100) for ad in running(f"m{n}", 1, [{}], Start=policy, Limit=9000 + n)
    ]
    monkeypatch.setattr(pool_reporter, "MAX_STEPS", 0)
    monkeypatch.setattr(pool_reporter, "MAX_KINDS", 2)
    found, _ = fates_of(slots, {"each": (5, each_its_own_kind(128))})
    assert_figures(found["analysis"]["by_verdict"], {"no_room": 2, "not_analyzed": 3})


def test_a_slot_that_would_take_the_job_only_tomorrow_makes_no_room(fates_of):
    slots = running("s", 1, [{}], Site="south") + running("n", 4, [{}] * 4, Site="north")
    job = {"MY.Requirements": 'Site == "south" || time() - QDate > 80000'}
    assert fates_of(slots, {"south": (3, job)})[1] == {"south": ("requirements", "Site")}


def test_free_cores_with_too_little_memory_are_not_open(fates_of):
    slots = running("a", 16, [{}] * 15) + running("b", 64, [{}], left={"Memory": 600})
    slots += machine("gpu", 64, Start=GPU_ONLY)
    assert fates_of(slots, {"short": (20, {})})[0]["ours"]["reason"] == "pool_full"


def test_a_time_does_not_cover_the_jobs_that_wait_for_another_reason(fates_of):
    slots = [*running("a", 2, [{}] * 2), ads.user("group_sphenix.capped@test", 0, used=0)]
    slots += [ads.submitter("group_sphenix.capped@test", idle=3, at=SCHEDD)]
    cases = {"most": (9, {}), "capped": (3, {"accounting_group_user": "capped"})}
    assert fates_of(slots, cases)[1] == {"most": "timed", "capped": ("ceiling",)}


def test_a_resource_that_most_suitable_jobs_free_is_not_the_obstacle(fates_of):
    slots = running("s", 4, [{"Memory": 100}] * 2 + [{}] * 2, Site="south")
    slots += running("n", 9, [{}] * 9)
    assert fates_of(slots, {"south": (3, SOUTH)})[1] == {"south": ("requirements", "Site")}


def test_wide_jobs_that_running_jobs_make_room_for_have_a_time_though_cores_are_free(fates_of):
    found, fates = fates_of(running("a", 16, [{"Cpus": 6}] * 2), {"wide": (3, {"request_cpus": 6})})
    assert (fates, found["ours"]["reason"]) == ({"wide": "timed"}, "too_large")


def test_the_jobs_of_parents_that_are_alike_each_count(fates_of):
    slots = [ad for n in range(3) for ad in running(f"s{n}", 2, [THEIRS] * 2, Site="south")]
    slots += running("n", 5, [{}] * 5)
    assert fates_of(slots, {"south": (3, SOUTH)})[1] == {"south": "timed"}


def test_requirements_that_cannot_be_evaluated_do_not_take_the_blame_from_a_size(fates_of):
    job = {"request_cpus": 9, "MY.Requirements": "onlyTheDaemonsHaveThis(Cpus)"}
    assert fates_of(machine("a"), {"wide": (1, job)})[1] == {"wide": ("cores",)}


def test_an_account_that_runs_only_gpu_jobs_is_not_told_that_the_pool_is_full(fates_of):
    slots = running("a", 99, [THEIRS] * 99) + running("gpu", 3, [{"GPUs": 1}] * 2, Start=GPU_ONLY)
    found, fates = fates_of(slots, {"gpu": (5, {"request_gpus": 1})})
    summary = found["ours"]["summary"]
    assert fates == {"gpu": "timed"} and found["analysis"]["causes"][0]["obstacle"] == "gpus"
    assert "They are in line for a GPU." in summary and "full" not in summary


@pytest.mark.parametrize(
    ("more", "words"),
    [([ads.group("group_sphenix", 2)], "quota"), ([], "wait for room")],
    ids=["quota", "full"],
)
def test_the_row_of_jobs_that_fit_says_what_holds_them_back(
    reporter, start_pool, queue, more, words
):
    queue.add(9)
    pool = start_pool([*running("a", 99, [{}] * 98), *more, queue.ad, ours(9, running=2)])
    text = reporter("--collector", pool.address, "--analyze", "--print", "text").stdout
    assert re.search(f"\n +9  {words}; about", text) and "free slot" not in text


def test_a_need_is_told_beside_a_quota(fates_of):
    slots = [*running("a", 9, [{}] * 8 + [{"GPUs": 1}]), ads.group("group_sphenix", 2)]
    summary = fates_of(slots, {"gpu": (3, {"request_gpus": 1})})[0]["ours"]["summary"]
    assert re.search(
        "They wait because a group is at its quota.* 3 jobs also wait for a GPU", summary
    )


@pytest.mark.parametrize(("machines", "reason"), [(1, "pool_full"), (5, "not_matched")])
def test_the_free_cores_of_machines_that_are_alike_each_count(fates_of, machines, reason):
    slots = [ad for n in range(machines) for ad in machine(f"free{n}", 2)]
    found, _ = fates_of(slots + running("a", 40, [{}] * 40), {"short": (20, {})})
    assert found["ours"]["reason"] == reason


def test_a_job_on_a_slot_without_a_custom_resource_makes_no_room(fates_of):
    fpgas = {"Fpgas": 0, "TotalSlotFpgas": 1, "ChildFpgas": [1]}
    slots = running("a", 1, [{}], left=fpgas) + running("b", 9, [{}] * 9)
    assert fates_of(slots, {"fpga": (1, {"+RequestFpgas": 1})})[1] == {
        "fpga": ("requirements", "Fpgas")
    }


def test_a_rough_time_has_its_range_in_every_row(fates_of):
    found, _ = fates_of(running("a", 2, [{}] * 2), {"short": (9, {})}, ads.recent(9, 3600))
    rows = found["ours"], *found["analysis"]["causes"], *found["analysis"]["kinds"]
    assert [row["clear_range_seconds"] for row in rows] == [{"low": 1200, "high": 10_800}] * 3


@pytest.mark.parametrize("state", [{"Start": False}, {"Draining": True}], ids=["shut", "draining"])
def test_closed_slots_are_the_reason_where_they_are_the_sentence(fates_of, state):
    slots = running("a", 8, [{}] * 8, Site="north") + machine("s", 2, Site="south", **state)
    found = fates_of(slots, {"south": (3, SOUTH)})[0]["ours"]
    assert found["reason"] == "machines_closed" and "closed" in found["summary"]


@pytest.mark.parametrize("machines", [50, 99, 100, 101, 200])
@pytest.mark.parametrize("place", [0, 3])
def test_the_sample_does_not_fall_into_step_with_like_machines(fates_of, machines, place):
    children = [{"GPUs": int(n == place)} for n in range(4)]
    parents = [running(f"m{n}", 4, children)[0] for n in range(machines)]
    fates = fates_of(parents, {"gpu": (3, {"request_gpus": 1}), "plain": (3, {})})[1]
    assert fates == {"gpu": ("gpus",), "plain": "timed"}


def test_nor_with_machines_that_alternate_and_it_is_the_same_each_time(start_pool, queue):
    queue.add(3, **{"MY.Requirements": 'regexp("-0", Machine)'})
    parents = [running(f"m{n:03}-{n % 4}", 1, [{}])[0] for n in range(400)]
    pool = start_pool([*parents, queue.ad, ours(3, running=2)])
    first, second = (analyze(pool)["queue"]["analysis"]["causes"] for _ in range(2))
    assert first == second and first[0]["clear_seconds"] is None


@pytest.mark.parametrize(("holding", "fate"), [(24, ("gpus",)), (26, "timed")])
@pytest.mark.parametrize("machines", [7, 20, 33])
def test_the_sample_has_each_size_in_proportion(fates_of, machines, holding, fate):
    children = [{"GPUs": int(n * holding % 50 < holding)} for n in range(50)]
    parents = [running(f"m{n}", 50, children)[0] for n in range(machines)]
    assert fates_of(parents, {"gpu": (3, {"request_gpus": 1})})[1] == {"gpu": fate}


def test_a_data_slot_is_no_running_job(fates_of):
    data = {"Cpus": 0, "Memory": 0}
    assert fates_of(running("a", 2, [{}, {}, *[data] * 5]), {"job": (3, {})})[1] == {"job": "timed"}
