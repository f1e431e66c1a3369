"""--analyze on real startds. Each verdict is then held to what the emptied pool does."""

import re
from contextlib import suppress

import pytest

import pool_reporter
from support.analysis import (
    OURS,
    THEIRS,
    analyze,
    causes,
    each_its_own_kind,
    submit_cases,
    verdicts,
    wait_for_idle_jobs,
)
from support.daemons import NODE, SCHEDD, wait_for

GPUS = """#!/bin/sh
echo 'DetectedGPUs="GPU-a, GPU-b"'
echo 'GPU_a=[ id="GPU-a"; Capability=8.0 ]'
echo 'GPU_b=[ id="GPU-b"; Capability=6.0 ]'
"""
NO_LEFTOVERS = {"CLAIM_PARTITIONABLE_LEFTOVERS": False, "CLAIM_WORKLIFE": 0}


def slot_type(number, resources, partitionable=True, **knobs):
    knobs = {f"SLOT_TYPE_{number}_{name}": value for name, value in knobs.items()}
    return knobs | {
        f"SLOT_TYPE_{number}": resources,
        f"NUM_SLOTS_TYPE_{number}": 1,
        f"SLOT_TYPE_{number}_PARTITIONABLE": partitionable,
    }


@pytest.fixture
def start_busy_pool(start_collector):
    def start(their_jobs, **startd):
        pool = start_collector()
        inventory = pool.folder / "gpus.sh"
        inventory.write_text(GPUS)
        inventory.chmod(0o755)
        pool.start(
            "startd", NODE, MACHINE_RESOURCE_INVENTORY_GPUs=inventory, **NO_LEFTOVERS, **startd
        )
        pool.start_schedd(**NO_LEFTOVERS, MAX_CONCURRENT_UPLOADS_PER_USER=0)
        for commands in their_jobs:
            pool.submit(SCHEDD, **THEIRS, **commands)
        pool.start("negotiator", "negotiator", NONE_LIMIT=0)
        pool.wait_for_slots('Activity == "Busy"', len(their_jobs))
        return pool

    return start


def assert_verdicts_come_true(pool, cases):
    clusters = submit_cases(pool, cases, executable="/bin/true")
    expected = {name: tuple(verdict) for name, (_, *verdict) in cases.items()}
    # A parent's ad can lag, and only the negotiator can tell of a concurrency limit.
    with suppress(TimeoutError):
        wait_for(lambda: verdicts(analyze(pool), clusters) == expected, "the verdicts")
    assert verdicts(analyze(pool), clusters) == expected

    pool.tool("rm", "-name", SCHEDD, "-constraint", 'AcctGroup == "group_atlas"')
    stuck = [name for name, verdict in expected.items() if verdict[0] != "no_room"]
    left = sorted([int(clusters[name]), 1, 0] for name in stuck)

    def queue():
        return sorted(pool.queued("ClusterId", "JobStatus", "NumJobStarts ?: 0"))

    wait_for(lambda: len(queue()) <= len(left), "the jobs that only lacked room")
    pool.wait_for_slots('State != "Unclaimed" || NumDynamicSlots > 0', 0)
    pool.wait_for_cycles(2)
    assert queue() == left


NOT_BANNED = "TARGET.Banned =!= true"
THREE_SLOTS = {
    **{"NUM_CPUS": 14, "MEMORY": 20000, "START": NOT_BANNED},
    **slot_type(1, "cpus=8, memory=16000, gpus=0"),
    **slot_type(2, "cpus=4, memory=2000, gpus=2", START=f"{NOT_BANNED} && RequestGPUs > 0"),
    **slot_type(3, "cpus=2, memory=2000, gpus=0", partitionable=False),
}


def test_every_cause_of_a_real_queue_is_named(reporter, start_busy_pool):
    pool = start_busy_pool([], **THREE_SLOTS)
    typo = {"requirements": 'OpSys == "LINUX" && HAS_SINGULARTY'}
    limited = {"request_memory": "TARGET.TotalMemory / 4", "concurrency_limits": "none"}
    limited["priority"] = 1  # or on 25.x they would be called behind the others
    for count, commands in (
        (61, each_its_own_kind(64_000)),
        (37, each_its_own_kind(128) | typo),
        (23, each_its_own_kind(128) | {"+Banned": True}),
        (7, {"deferral_time": 2**31 - 1000}),
        (5, limited),
        (2, {"request_cpus": 9}),
    ):
        pool.submit(SCHEDD, count, **OURS, **commands)
    wait_for_idle_jobs(pool, 135)
    pool.wait_for_slots("true", 3)
    wait_for(lambda: "concurrency_limit" in str(causes(analyze(pool))), "the negotiator's answer")
    record = reporter("--collector", pool.address, "--analyze", "--strict", "--print").record
    assert causes(record["reading"]) == [
        (61, "no_machine", "memory", 16000),
        (37, "no_machine", "requirements", None, "HAS_SINGULARTY"),
        (23, "no_machine", "policy", None, "Banned"),
        (7, "not_analyzed", "deferred", None),
        (5, "could_start", "concurrency_limit", None),
        (2, "no_machine", "cores", 8),
    ]
    analysis = record["reading"]["queue"]["analysis"]
    assert list(analysis["by_verdict"].values()) == [5, 123, 0, 7]  # in the order of their names
    text, picture = (
        " ".join(v(record).split()) for v in (pool_reporter.as_text, pool_reporter.as_svg)
    )
    for named in "16,000 MiB", "HAS_SINGULARTY", "Banned", "8 cores":
        assert named in analysis["summary"] and text.count(named) >= 2 and named in picture


def test_sizes_requirements_a_policy_and_a_limit(start_busy_pool):
    theirs = [{"request_memory": 6000}] * 2 + [{"request_gpus": 1, "request_memory": 128}] * 2
    pool = start_busy_pool(theirs, **THREE_SLOTS)
    cases = {
        "6 GB": ({"request_memory": 6000}, "no_room", "memory"),
        "8 cores": ({"request_cpus": 8}, "no_room", "cores"),
        "a GPU": ({"request_gpus": 1}, "no_room", "gpus"),
        "64 GB": ({"request_memory": 64000}, "no_machine", "memory"),
        "9 cores": ({"request_cpus": 9}, "no_machine", "cores"),
        "ARM": ({"requirements": 'Arch == "aarch64"'}, "no_machine", "requirements"),
        "banned": ({"+Banned": True}, "no_machine", "policy"),
        "limited": ({"concurrency_limits": "none"}, "could_start", "concurrency_limit"),
        "a petabyte": ({"request_disk": 2**40}, "no_machine", "disk"),
        "a GPU and 5 cores": ({"request_gpus": 1, "request_cpus": 5}, "no_machine", "cores"),
        "a whole machine": ({"requirements": "TARGET.Cpus == 8"}, "no_room", "requirements"),
    }
    assert_verdicts_come_true(pool, cases)


def test_gpus_by_their_properties_and_a_resource_of_the_site(start_busy_pool):
    fast = {"request_gpus": 1, "require_gpus": "Capability >= 8"}
    pool = start_busy_pool(
        [fast, {"request_fpgas": 2}], NUM_CPUS=8, MEMORY=16000, MACHINE_RESOURCE_Fpgas=2
    )
    cases = {
        "the GPU in use": (fast, "no_room", "requirements"),
        "no such GPU": (fast | {"require_gpus": "Capability >= 9"}, "no_machine", "requirements"),
        "an FPGA": ({"request_fpgas": 1}, "no_room", "requirements"),
        "an FPGA, by hand": ({"+RequestFpgas": 1, "MY.Requirements": True}, "no_room", "policy"),
        "three FPGAs": ({"request_fpgas": 3}, "no_machine", "requirements"),
    }
    assert_verdicts_come_true(pool, cases)


def test_the_answer_where_the_free_gpu_is_of_another_kind(start_busy_pool):
    fast = {"request_gpus": 1, "require_gpus": "Capability >= 8"}
    pool = start_busy_pool([fast], NUM_CPUS=8, MEMORY=16000)
    pool.submit(SCHEDD, **OURS, **fast)
    words = "in line for a suitable GPU"
    wait_for(lambda: words in analyze(pool)["queue"]["ours"]["summary"], words)
    assert causes(analyze(pool)) == [
        (1, "no_room", "requirements", None, "AvailableGPUs", "Capability")
    ]


def test_gpu_properties_are_judged_when_no_gpu_is_in_use(start_busy_pool):
    pool = start_busy_pool([{"request_cpus": 8}], NUM_CPUS=8, MEMORY=16000)
    cases = {
        "there": ({"request_gpus": 1, "require_gpus": "Capability >= 8"}, "no_room", "cores"),
        "not": (
            {"request_gpus": 1, "require_gpus": "Capability >= 9"},
            "no_machine",
            "requirements",
        ),
    }
    assert_verdicts_come_true(pool, cases)


def test_static_slots_whose_policies_depend_on_the_group_and_on_their_state(start_busy_pool):
    by_group = 'regexp("^group_", SubmitterGroup ?: RemoteGroup)'  # the second, at the claim
    pool = start_busy_pool(
        [{"requirements": f"SlotID == {n}"} for n in (1, 2)],
        NUM_CPUS=4,
        MEMORY=4000,
        **slot_type(1, "cpus=2, gpus=1", False, START=by_group),
        **slot_type(2, "cpus=2, gpus=1", False, START='Activity == "Idle"'),
    )
    cases = {
        "by group": ({"requirements": "SlotID == 1"}, "no_room", "cores"),
        "by state": ({"requirements": "SlotID == 2"}, "no_room", "cores"),
        "two slots' cores": ({"request_cpus": 3}, "no_machine", "cores"),
        "no such slot": ({"requirements": "SlotID == 3"}, "no_machine", "requirements"),
    }
    assert_verdicts_come_true(pool, cases)


def test_a_machine_that_is_draining_is_not_held_against_the_job(start_busy_pool):
    pool = start_busy_pool([{}], NUM_CPUS=8, MEMORY=16000, MAXJOBRETIREMENTTIME=3600)
    pool.tool("drain", "-graceful", "-resume-on-completion", f"slot1@{NODE}")
    pool.wait_for_slots("Draining", 2)
    assert_verdicts_come_true(pool, {"plain": ({}, "no_room", "policy")})


def test_the_answer_where_jobs_could_start_but_for_a_quota(start_node):
    quota = {"GROUP_QUOTA_group_sphenix": 2, "GROUP_ACCEPT_SURPLUS": False}
    pool = start_node(negotiator=quota, schedd=NO_LEFTOVERS, **NO_LEFTOVERS)
    pool.submit(SCHEDD, 5, **OURS)
    words = "3 jobs wait, the oldest for .* They are in line because a group is at its quota"
    wait_for(lambda: re.search(words, analyze(pool)["queue"]["ours"]["summary"]), words)
    assert analyze(pool)["queue"]["ours"]["summary"].count("at its quota") == 1
