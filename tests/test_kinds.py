"""How --analyze sorts jobs into kinds, which of them it judges, and what a bad job costs."""

import re
from contextlib import suppress

import pytest

import pool_reporter
from support.ads import Expr
from support.analysis import OURS, UNJUDGED, analyze, causes, each_its_own_kind, machine, ours
from support.daemons import SCHEDD, bindings, major_version, wait_for
from support.relay import Relay, cut_after

FITS, TOO_LARGE = ("could_start", None, None), ("no_machine", "memory", 16_000)
BAD = "not_analyzed", "bad_expression", None


@pytest.fixture
def read(start_collector, queue):
    return lambda *more: analyze(start_collector([*(more or machine("a")), queue.ad, ours(1)]))


def kinds(reading):
    return [(row["name"].split()[0], row["jobs"]) for row in reading["queue"]["analysis"]["kinds"]]


def test_an_autocluster_is_one_kind_for_each_account_and_its_oldest_job_stands_for_it(queue, read):
    queue.add(2, waited=5)
    queue.add(3, waited=99)
    queue.add(1, accounting_group_user="another")
    queue.tool("q", "-name", SCHEDD, "-allusers", "-autocluster")
    queue.start("negotiator", "negotiator")
    queue.advertise(machine("shut", Start=False))
    wait_for(lambda: [-1] not in queue.queued("AutoClusterId ?: -1"), "the autoclusters")
    assert kinds(read()) == [("2.0", 5), ("3.0", 1)]


def test_without_an_autocluster_one_job_does_not_speak_for_its_cluster(queue, read):
    queue.add(5, request_cpus="$INT(cores)", cores="$(Process) == 0 ? 99 : 1")
    queue.add(3, request_disk="$INT(disk)", disk="$(Process) == 0 ? 99000000 : 1")
    assert sorted(row[:3] for row in causes(read())) == [
        (1, "no_machine", "cores"),
        (1, "no_machine", "disk"),
        (6, "could_start", None),
    ]


def test_a_job_that_is_parallel_cooling_down_or_retried_leaves_its_kind(queue, read):
    cluster = queue.add(6)
    queue.edit(SCHEDD, f"{cluster}.0", {"WantParallelScheduling": True})
    queue.edit(SCHEDD, f"{cluster}.5", {"NumShadowStarts": 2})
    queue.edit(SCHEDD, f"{cluster}.4", {"JobCoolDownExpiration": "ServerTime + 9"})
    assert [row[::2] for row in causes(read())] == [
        (3, None),
        (1, "not_offered"),
        (1, "deferred"),
        (1, "retried"),
    ]


def test_a_job_that_was_materialized_late_has_waited_only_since(start_collector, queue):
    queue.edit(SCHEDD, queue.add(1, waited=9000), {"JobMaterializeDate": "ServerTime - 70"})
    queue.edit(SCHEDD, queue.add(1, waited=60), {"JobMaterializeDate": "ServerTime - 8000"})
    reading = analyze(start_collector([*machine("a"), queue.ad, ours(1)]), "--detail")
    waits = [row["longest_wait_seconds"] for row in reading["queue"]["analysis"]["kinds"]]
    assert waits == [70, 60] and reading["jobs"]["waiting"]["longest_seconds"] == 70


def test_a_grid_job_waits_for_no_slot(queue, read):
    queue.submit(SCHEDD, universe="grid", grid_resource="batch slurm", **OURS)
    assert read()["queue"]["analysis"]["summary"] == "No job waits for a slot in this pool."


def test_a_thousand_kinds_are_judged_and_a_large_cluster_hides_no_other(queue, read):
    queue.add(1100, waited=99, **each_its_own_kind(64_000))
    queue.add(3, **each_its_own_kind(128))
    reading = read()
    assert causes(reading) == [(997, *TOO_LARGE), (103, *UNJUDGED, None), (3, *FITS)]
    assert " 103 were not analyzed (" in reading["queue"]["ours"]["summary"]
    assert "3 fit a free slot" in reading["queue"]["ours"]["summary"] and "warnings" not in reading


def test_a_schedds_share_goes_by_its_waiting_jobs(start_collector, queue):
    queue.add(30, **each_its_own_kind(64_000))

    def judged(idle_elsewhere):
        demand = queue.ad, ours(30), ours(idle_elsewhere, "elsewhere.test")
        analysis = analyze(start_collector([*machine("a"), *demand]))["queue"]["analysis"]
        return analysis["by_verdict"]["no_machine"]

    assert (judged(1470), judged(10**6)) == (20, 12)


def test_the_bound_is_a_count_that_spares_the_largest_kinds(queue, read, monkeypatch):
    """This policy reads the request, so no kind can use another's answers."""
    policy = Expr("RequestMemory < Limit")
    slots = [ad for n in range(150) for ad in machine(f"m{n}", Start=policy, Limit=n)]
    queue.add(30, waited=99, **each_its_own_kind(1000))
    queue.add(5, request_memory="$INT(m)", m="1 + $(Process)", request_cpus=9)
    refused = "no_machine", "policy", None, "RequestMemory"
    too_wide = 5, "no_machine", "cores", 8
    assert causes(read(*slots)) == [(30, *refused), too_wide]
    monkeypatch.setattr(pool_reporter, "MAX_STEPS", 0)
    assert causes(read(*slots)) == [(18, *UNJUDGED, None), (12, *refused), too_wide]


def test_kinds_that_differ_in_size_share_their_evaluations(queue, read, monkeypatch):
    slots = [ad for n in range(150) for ad in machine(f"m{n}", Start=Expr("Nice > N"), N=n)]
    queue.add(
        30, **each_its_own_kind(1000), **{"MY.Requirements": "TARGET.Memory >= RequestMemory"}
    )
    monkeypatch.setattr(pool_reporter, "MAX_STEPS", 0)
    assert causes(read(*slots)) == [(30, "no_machine", "policy", None, "Nice")]


def test_past_the_twelfth_kind_the_verdicts_are_the_same_but_no_slot_is_counted(queue, read):
    slots = machine("full", 8, [{"Cpus": 8}]) + machine("tight", 4, left={"Memory": 1500})
    slots += machine("cores", 9, [{"Cpus": 8, "Memory": 16_000}]) + machine("free", 1)
    slots += machine("memory", 9, [{"Memory": 16_000}], left={"Memory": 1000})
    queue.add(12, waited=99, **each_its_own_kind(64_000))
    queue.add(3, request_cpus=2, request_memory="$INT(m)", m="3000 + $(Process)")
    queue.add(2, request_memory="$INT(m)", m="1900 + $(Process)")
    queue.add(1, request_cpus=9)
    reading = read(*slots)
    assert causes(reading)[1:] == [
        (3, "no_room", "memory", None),
        (2, *FITS),
        (1, "no_room", "cores", None),
    ]
    assert [row["slots"] for row in reading["queue"]["analysis"]["causes"]] == [0, None, None, None]


@pytest.mark.parametrize("odd_one", [1, 10, 99])
def test_past_the_twelfth_kind_one_free_slot_is_found_among_full_ones(queue, read, odd_one):
    slots = [ad for n in range(2, 20) for ad in machine(f"full{n}", n, [{"Cpus": n}])]
    queue.add(13, **each_its_own_kind(128))
    assert [row[:2] for row in causes(read(*slots, *machine("free", odd_one)))] == [(13, FITS[0])]


DEEP = "(" * 260 + "1" + ")" * 260


def bindings_can_read_every_job(pool):
    htcondor = bindings()[0]
    (location,) = htcondor.Collector(pool.address).query(htcondor.AdType.Schedd)
    with suppress(Exception):
        return bool(htcondor.Schedd(location).query())
    return False


@pytest.mark.parametrize("attribute", ["+Note", "MY.RequestMemory"])
def test_an_ad_that_cannot_be_read_costs_only_its_own_verdict(queue, read, attribute):
    if major_version() >= 25:
        pytest.skip("this condor_submit refuses such a job")
    queue.add(20, **each_its_own_kind(64_000))
    queue.add(40, **each_its_own_kind(128) | {attribute: DEEP})
    queue.add(3)
    if bindings_can_read_every_job(queue):
        pytest.skip("these bindings can read it")
    reading = read()
    assert causes(reading) == [(40, *BAD), (20, *TOO_LARGE), (3, *FITS)]
    assert re.search(
        "40 were not .*nested too deep.*job 2.0 on", reading["queue"]["ours"]["summary"]
    )
    assert "warnings" not in reading


def test_a_schedd_that_fails_after_its_list_keeps_its_counts(reporter, start_collector, queue):
    queue.add(3)
    is_down = []

    def spoil(request, sent, piece):
        is_down.extend([True] * (b"strcat" in request))
        return cut_after(0)(request, sent, piece) if is_down else piece

    with Relay(queue.ad["MyAddress"], spoil) as relay:
        schedd = queue.ad | {"MyAddress": f"<{relay.address}>"}
        pool = start_collector([*machine("a"), schedd, ours(3)])
        reading = reporter("--collector", pool.address, "--analyze", "--print").reading
    assert causes(reading) == [(3, *UNJUDGED, None)]
    (warning,) = reading["warnings"]
    assert "the connection was closed" in warning


def never_ends():
    doubling = {f"+A{n}": f"A{n + 1} + A{n + 1}" for n in range(60)}
    return {"MY.Requirements": "A0 > 0", **doubling, "+A60": "Cpus"}


def test_an_expression_that_never_ends_costs_only_its_own_verdict(queue, read, monkeypatch):
    """There are too few workers for the bad cluster, so the others must go first."""
    monkeypatch.setattr(pool_reporter, "MAX_MATCHING_WORKERS", 2)
    queue.add(4, request_memory=64_000)
    queue.add(3, waited=99, **each_its_own_kind(128), **never_ends())
    queue.add(1)
    reading = read()
    assert causes(reading) == [(4, *TOO_LARGE), (2, *BAD), (1, *UNJUDGED, None), (1, *FITS)]
    assert "never ends" in reading["queue"]["ours"]["summary"] and "warnings" not in reading
