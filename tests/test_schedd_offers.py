"""A schedd offers the negotiator only an account's first jobs, so later ones can be behind them."""

import re
import time

import pytest

from support.analysis import analyze, each_its_own_kind, machine, ours, running, static
from support.daemons import SCHEDD

THEIRS = {"AccountingGroup": "group_atlas.u@test"}
SOUTH = {"MY.Requirements": 'Site == "south"'}
LATER = int(time.time()) + 10**8
ROUTED = {"+Managed": '"External"'}
NEW_SCHEDD = {"CondorVersion": "$CondorVersion: 25.11.0 2026-01-01 $"}


BEHIND = {  # the first twenty, the next two, the owner of the running job, and the cure
    "they wait for room": ({"request_cpus": 16}, {}, THEIRS, "give them a higher priority"),
    "so do the next": ({"request_cpus": 16}, {"request_gpus": 1}, THEIRS, None),
    "they are stuck": ({"request_cpus": 64}, {"request_gpus": 1}, THEIRS, "hold or remove those"),
    "a claim is reused": ({"request_cpus": 64}, {}, {}, None),
    "of another account": (
        *({"request_cpus": 64}, {}, {"AccountingGroup": "group_sphenix.another@test"}),
        "hold or remove those",
    ),
}


@pytest.mark.parametrize(("first", "last", "owner", "cure"), BEHIND.values(), ids=BEHIND)
def test_jobs_behind_twenty_others(fates_of, first, last, owner, cure):
    slots = running("a", 16, [owner | {"GPUs": 1}])
    found, fates = fates_of(slots, {"first": (20, first), "last": (2, last)}, NEW_SCHEDD)
    told = re.findall(r"2 are probably stuck behind .*; (.*?)\.", found["ours"]["summary"])
    assert (fates["last"] == ("behind",), told) == (bool(cure), [cure] if cure else [])


@pytest.mark.parametrize(("uploads", "is_behind"), [(15, True), (20, False), (4, False)])
def test_the_schedds_own_number_of_offers_counts(fates_of, uploads, is_behind):
    cases = {"first": (3, {"request_cpus": 64}), "last": (2, {})}
    schedd = NEW_SCHEDD | {"TransferQueueMaxUploading": uploads}
    assert (fates_of(machine("a"), cases, schedd)[1]["last"] == ("behind",)) == is_behind


def claim_aged(seconds, is_static):
    date, owner = int(time.time()) - seconds, {"AccountingGroup": "group_sphenix.someone@test"}
    if is_static:
        return static("a", 1, 1, owner | {"EnteredCurrentState": date}) + machine("b")
    return running("a", 16, [{}], left={"ChildEnteredCurrentState": [date]})


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(("age", "is_behind"), [(600, False), (1200, True)])
def test_a_claim_that_is_too_old_to_pass_on_hides_nothing(fates_of, age, is_behind, is_static):
    cases = {"first": (20, {"request_cpus": 64}), "last": (2, {})}
    fates = fates_of(claim_aged(age, is_static), cases, NEW_SCHEDD)[1]
    assert (fates["last"] == ("behind",)) == is_behind


def test_nor_does_a_claim_of_another_schedd(start_collector, queue):
    queue.add(20, request_cpus=64)
    queue.add(2)
    demand = queue.ad | NEW_SCHEDD, ours(22), ours(0, "far", running=1)
    rows = analyze(start_collector([*claim_aged(5, False), *demand]))["queue"]["analysis"]["causes"]
    assert [row["obstacle"] for row in rows] == ["cores", "behind"]


def test_one_job_that_fits_among_the_twenty_keeps_the_next_from_being_behind(fates_of):
    cases = {"wide": (19, {"request_cpus": 16}), "fits": (1, {}), "last": (2, {"request_cpus": 2})}
    assert fates_of(running("a", 16, [THEIRS]), cases, NEW_SCHEDD)[1]["last"] != ("behind",)


def test_one_running_job_that_makes_room_is_enough_to_pass_on_a_claim(fates_of):
    slots = running("a", 16, [{}], Site="south") + running("b", 16, [{}], Site="north")
    cases = {"first": (20, {"request_cpus": 64}), "last": (2, SOUTH)}
    assert fates_of(slots, cases, NEW_SCHEDD)[1]["last"] != ("behind",)


AT_A_LIMIT = {"+LastRejMatchReason": '"concurrency limit db reached "'}
STUCK = {"request_memory": 99_000}


FIRST_TWENTY_FIRST = {"priority": "$INT(p)", "p": "$(Process) < 20 ? 5 : -5"}


FIRST_JOBS = {
    "twenty": ("25.11.0", [(20, STUCK)], {}, True),
    "a later release": ("26.0.0", [(20, STUCK)], {}, True),
    "an earlier one": ("25.10.1", [(20, STUCK)], {}, False),
    "nineteen": ("25.11.0", [(19, STUCK)], {}, False),
    "of twenty sizes": ("25.11.0", [(20, each_its_own_kind(99_000))], {}, True),
    "of each fault": ("25.11.0", [(10, {"deferral_time": LATER}), (10, AT_A_LIMIT)], {}, True),
    "one fits": ("25.11.0", [(19, STUCK), (1, {"request_cpus": 2}), (9, STUCK)], {}, False),
    "not offered": ("25.11.0", [(19, STUCK), (9, ROUTED)], {}, False),
    "routed among them": ("25.11.0", [(9, ROUTED), (20, STUCK)], {}, True),
    "cooling down": ("25.11.0", [(25, {"+JobCoolDownExpiration": LATER})], {}, False),
    "a higher priority": ("25.11.0", [(25, STUCK)], {"priority": 5}, False),
    "another account": ("25.11.0", [(25, STUCK)], {"accounting_group_user": "x"}, False),
    "once rejected": ("25.11.0", [(25, STUCK)], {"+LastRejMatchReason": '"no match found "'}, True),
    "a lesser priority": ("25.11.0", [(25, STUCK)], {"+PostJobPrio1": -5}, True),
    "a greater one": ("25.11.0", [(25, STUCK)], {"+PreJobPrio2": 1}, False),
    "its last jobs come later": ("25.11.0", [(25, STUCK | FIRST_TWENTY_FIRST)], {}, True),
    "stuck ones come later": ("25.11.0", [(20, {"request_cpus": 2}), (20, STUCK)], {}, False),
}


def test_the_job_that_is_named_is_one_to_remove_and_not_one_that_is_behind(start_pool, queue):
    queue.add(20, **STUCK)
    queue.add(30)
    schedd = queue.ad | NEW_SCHEDD
    found = analyze(start_pool([*machine("a"), schedd, ours(50, running=2)]))["queue"]
    assert re.findall(r"\(job (\S+)", found["ours"]["summary"]) == ["1.0"]
    assert "30 are probably" in found["ours"]["summary"] and found["ours"]["clear_seconds"] is None


def test_jobs_behind_twenty_that_cannot_start(start_collector, queue):
    """Each case is a group of its own. The version is made up; a real one is tried elsewhere."""
    pool, found = start_collector(machine("a")), {}
    for number, (case, (version, first, last, _)) in enumerate(FIRST_JOBS.items()):
        group = {"accounting_group": f"group_{number}"}
        for count, commands in first:
            queue.add(count, **commands, **group)
        cluster = queue.add(2, **last, **group)
        schedd = queue.ad | {"CondorVersion": f"$CondorVersion: {version} 2026-01-01 $"}
        pool.advertise([schedd, ours(9, name=f"group_{number}", running=2)])
        reading = analyze(pool, group=f"group_{number}")
        rows = reading["queue"]["analysis"]["kinds"]
        (row,) = (row for row in rows if row["name"] == f"{cluster}.0 on {SCHEDD}")
        found[case], answer = row["obstacle"] == "behind", reading["queue"]["ours"]
        assert bool(re.search("2 are probably .*hold or remove", answer["summary"])) == found[case]
        assert ("fit a free slot" not in answer["summary"]) == found[case]
    assert found == {case: is_behind for case, (*_, is_behind) in FIRST_JOBS.items()}
