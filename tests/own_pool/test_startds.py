"""What goes wrong on a real startd. Each test has a pool of its own, since it changes it."""

import signal

import pytest

from support.command import assert_figures
from support.daemons import NODE, SCHEDD, wait_for

CAPACITY = ("slots", "cores", "memory_mib", "gpus", "sites", "machines")


@pytest.fixture
def start_busy_node(start_node):
    def start(jobs, request=(), **knobs):
        pool = start_node(**knobs)
        pool.submit(SCHEDD, jobs, **dict(request))
        pool.wait_for_slots('Activity == "Busy"', jobs)
        pool.wait_for_slots(f"NumDynamicSlots == {jobs}", 1)
        return pool

    return start


@pytest.fixture
def one_reading(reporter):
    def read(pool):
        plain = reporter("--collector", pool.address, "--print").reading
        detailed = reporter("--collector", pool.address, "--print", "--detail").reading
        saved = reporter.read(pool.tool("status", "-any", "-long"))
        for key in CAPACITY:
            assert plain[key] == detailed[key] == saved[key]
        # A slot's disk is a share of what is free, and is rounded anew at each update.
        assert plain["disk_kib"]["claimed"] == pytest.approx(saved["disk_kib"]["claimed"], abs=8)
        assert "warnings" not in plain
        return plain

    return read


def test_a_startd_that_is_shutting_down_takes_no_job(start_busy_node, one_reading):
    pool = start_busy_node(2, MAXJOBRETIREMENTTIME=3600)
    pool.daemons[NODE].send_signal(signal.SIGTERM)
    pool.wait_for_slots('unparse(Requirements) == "false"', 3)
    expected = {"cores.claimed": 2, "cores.available": 0, "cores.unavailable": 6}
    assert_figures(one_reading(pool), expected)


def test_offline_gpus_and_a_filled_disk_are_not_claimed(start_busy_node, one_reading):
    knobs = {"MACHINE_RESOURCE_GPUs": "a b c d", "STARTD_RECOMPUTE_DISK_FREE": True}
    pool = start_busy_node(1, {"request_gpus": 1}, **knobs)
    (pool.folder / NODE / "execute/filler").write_bytes(b"x" * 30_000_000)
    pool.reconfigure(NODE, OFFLINE_MACHINE_RESOURCE_GPUs="c d")
    pool.wait_for_slots("GPUs == 1 && TotalSlotGPUs == 4", 1)
    ((disk,),) = pool.rows("status", "-constraint", "DynamicSlot", "-af", "Disk")
    expected = {
        "gpus.total": 2,
        "gpus.claimed": 1,
        "disk_kib.claimed": [int(disk) - 8, int(disk) + 8],
    }
    assert_figures(one_reading(pool), expected)


def test_dynamic_slots_from_before_a_restart_are_not_counted(start_busy_node, one_reading):
    pool = start_busy_node(3)
    pool.kill("negotiator")
    pool.kill(SCHEDD)
    pool.kill(NODE)
    pool.start("startd", "restarted", NETWORK_HOSTNAME=NODE, NUM_CPUS=8, MEMORY=16000)
    wait_for(lambda: ["0"] in pool.rows("status", "-af", "NumDynamicSlots"), "the new parent")
    assert len(pool.rows("status", "-af", "Name")) == 4
    assert_figures(one_reading(pool), {"cores.total": 8, "cores.claimed": 0, "slots.total": 1})


def test_a_parent_whose_name_ends_like_a_dynamic_slots(start_busy_node, one_reading, reporter):
    knobs = {"SLOT_TYPE_1": "100%", "NUM_SLOTS_TYPE_1": 1, "SLOT_TYPE_1_PARTITIONABLE": True}
    pool = start_busy_node(2, SLOT_TYPE_1_NAME_PREFIX="gpu_", **knobs)
    assert [f"gpu_1@{NODE}"] in pool.rows("status", "-af", "Name")
    assert_figures(one_reading(pool), {"cores.total": 8, "cores.claimed": 2})
    load = reporter("--collector", pool.address, "--print", "--detail").reading["load"]
    assert load["mean_per_claimed_core"] is not None


def test_a_node_that_its_own_attribute_switches_off(start_busy_node, one_reading):
    switches = {"STARTD_ATTRS": "NodeIsHealthy StartJobs", "NodeIsHealthy": True, "StartJobs": True}
    start = "NodeIsHealthy =?= true && StartJobs =?= true && TARGET.RequestCpus =?= 1"
    pool = start_busy_node(2, START=start, **switches)
    assert_figures(one_reading(pool), {"cores.available": 6, "cores.unavailable": 0})
    pool.reconfigure(NODE, StartJobs=False)
    pool.wait_for_slots("PartitionableSlot && StartJobs =?= false", 1)
    assert_figures(one_reading(pool), {"cores.available": 0, "cores.unavailable": 6})
