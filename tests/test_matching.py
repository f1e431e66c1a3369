"""The verdicts of --analyze, for a real schedd's jobs and made-up slots."""

import time

import pytest

from support import ads, shapes
from support.ads import Expr
from support.analysis import analyze, submit_cases, verdicts
from support.daemons import SCHEDD

COULD_START, UNJUDGED = ("could_start", None), ("not_analyzed", None)


def machine(name, cores=8, children=(), **attributes):
    """A parent and its children, which only a job that names the machine can match."""
    return ads.machine(f"{name}.test", cores, children, **shapes.PLAIN_POLICY | attributes)


def on(name, also="true", **commands):
    return {"MY.Requirements": f'TARGET.Machine == "{name}.test" && {also}', **commands}


@pytest.fixture
def check(start_collector):
    def run(slots, cases):
        pool = start_collector(slots)
        pool.start_schedd()
        clusters = submit_cases(pool, cases)
        reading = analyze(pool)
        assert verdicts(reading, clusters) == {name: case[1:] for name, case in cases.items()}
        return reading

    return run


def test_only_what_the_negotiator_would_add_is_skipped(check):
    slots = machine("group", Start=Expr('SubmitterGroup == "group_sphenix"'))
    slots += machine("prio", Start=Expr("TARGET.SubmittorPrio < 600"))
    slots += machine("map", Start=Expr('userMap("allowed", Owner) == "yes"'))
    slots += machine("shut", Start=False) + machine("open")
    cases = {
        "the slot's group": (on("group"), *COULD_START),
        "the slot's priority": (on("prio"), *COULD_START),
        "the slot's map": (on("map"), *COULD_START),
        "the job is still judged": (on("group", "TARGET.Rare"), "no_machine", "requirements"),
        "the job's priority": (
            on("open", "SubmitterUserPrio < 600", request_memory=16000),
            *COULD_START,
        ),
        "the slot is still judged": (
            {"MY.Requirements": "SubmitterUserPrio < 600", "request_cpus": 9},
            *("no_machine", "policy"),
        ),
    }
    check([*slots, *machine("large", 9, Start=False)], cases)


def test_what_a_slots_own_jobs_change_is_not_held_against_the_job(check):
    slots = machine("few", 8, [{}], Start=Expr("NumDynamicSlots < 1"))
    slots += machine("empty", 8, Start=Expr("NumDynamicSlots > 5"))
    slots += machine("rest", 8, [{"Cpus": 6}], Start=Expr("Cpus < 8 || RequestCpus == 8"))
    slots += [ads.slot("slot1@matched.test", State="Matched", Requirements=False)]
    cases = {
        "a limit on jobs": (on("few"), "no_room", "policy"),
        "only the rest of a machine": (on("rest"), *COULD_START),
        "just matched": (on("matched"), "no_room", "cores"),
        "refused though empty": (on("empty"), "no_machine", "policy"),
    }
    check(slots, cases)


def test_a_job_that_wants_a_quiet_machine_may_get_one(check):
    job = on("a", "TARGET.TotalLoadAvg < 1")
    check(machine("a", 8, [{}], TotalLoadAvg=9.0), {"quiet": (job, "no_room", "requirements")})


def test_silent_offline_and_dynamic_slots_take_no_job(check):
    slots = machine("silent", LastHeardFrom=int(time.time()) - 700) + machine("off", Offline=True)
    slots += [ads.slot("slot1_1@child.test", DynamicSlot=True), *machine("open")]
    cases = {name: (on(name), "no_machine", "requirements") for name in ("silent", "off", "child")}
    check(slots, cases | {"open": (on("open"), *COULD_START)})


def test_sizes_at_their_edges_and_the_slots_that_are_counted(check):
    slots = machine("a", 8, [{"Cpus": 2, "Memory": 4000}]) + machine("b", 8)
    slots += [ads.slot(f"slot{n}@static.test", Cpus=6, Memory=12000) for n in range(3)]
    anywhere = {"MY.Requirements": True}
    cases = {
        "just fits now": (anywhere | {"request_cpus": 6, "request_memory": 12000}, *COULD_START),
        "fits the empty one": (anywhere | {"request_memory": 12001}, *COULD_START),
        "just fits if empty": (on("a", request_cpus=8, request_memory=16000), "no_room", "cores"),
        "one more": (anywhere | {"request_memory": 16001}, "no_machine", "memory"),
        "all that is left": (on("a", request_memory="TARGET.Memory"), *COULD_START),
    }
    rows = sorted(check(slots, cases)["queue"]["analysis"]["kinds"], key=lambda row: row["name"])
    counts = [(row["slots"], row["slots_with_room"]) for row in rows]
    assert counts == [(5, 5), (2, 1), (1, 0), (0, 0), (1, 1)]
    assert [row["memory_mib"] for row in rows] == [12000, 12001, 16000, 16001, None]


def test_an_odd_job_is_not_analyzed_and_costs_nothing_else(check):
    cases = {
        "an error": ({"MY.Requirements": '"a" + 1 > 0'}, *UNJUDGED),
        "a new function": ({"MY.Requirements": "notYetInvented(Cpus)"}, *UNJUDGED),
        "a circle": ({"MY.Requirements": "A", "+A": "B", "+B": "A"}, *UNJUDGED),
        "words for a size": (on("a", **{"MY.RequestMemory": '"lots"'}), *UNJUDGED),
        "a negative size": (on("a", **{"MY.RequestDisk": -1}), *UNJUDGED),
        "odd names": (
            on("a", "('a b' ?: TARGET.No.Such ?: true)", **{"+Note": '"Zü\\\\"x"'}),
            *COULD_START,
        ),
        "plain": (on("a"), *COULD_START),
    }
    analysis = check(machine("a"), cases)["queue"]["analysis"]
    assert "5 jobs were not analyzed" in analysis["summary"]
    assert analysis["kinds"][0]["slots"] is None


def test_an_odd_slot_costs_no_other_slot(start_collector):
    slots = machine("bytes", Requirements=b"Z\xfcrich") + machine("a")
    slots += [ads.slot("slot1@odd.test", Cpus=Expr("Cpus"), Memory="much", State=7)]
    cases = {name: (on(name),) for name in ("a", "odd", "bytes")}
    pool = start_collector(slots)
    pool.start_schedd()
    clusters = submit_cases(pool, cases)
    found = verdicts(ads.without(analyze(pool), "warnings"), clusters)
    assert found == {"a": COULD_START, "odd": ("no_room", "cores"), "bytes": UNJUDGED}


def test_a_parallel_job_is_not_analyzed(start_collector):
    pool = start_collector(machine("a"))
    pool.start_schedd()
    clusters = submit_cases(pool, {"plain": (on("a"),)})
    clusters["parallel"] = pool.submit(SCHEDD, universe="parallel", machine_count=99, **on("a"))
    found = verdicts(analyze(pool, group=None), clusters)
    assert found == {"plain": COULD_START, "parallel": UNJUDGED}


def test_with_no_current_slot_no_job_is_blamed(check):
    check(machine("a", Offline=True), {"plain": (on("a"), *UNJUDGED)})
