"""Capacity as real startds advertise it."""

import pytest

pytestmark = pytest.mark.xdist_group("steady")


@pytest.fixture
def reading(pool, reporter):
    return reporter("--collector", pool.address, "--print").reading


def test_cores_are_split_by_what_holds_them(reading):
    assert reading["cores"] == {
        "total": 34,
        "claimed": 12,
        "available": 12,
        "stranded": 3,
        "draining": 3,
        "unavailable": 4,
        "backfill": 2,
        "claimed_fraction": 0.3529,
    }
    assert "warnings" not in reading


def test_each_kind_of_machine_is_counted_once(reading):
    sites = {
        s["name"]: (s["cores"], s["claimed_cores"], s["by_activity"]) for s in reading["sites"]
    }
    assert sites == {
        "gpu1": (8, 3, {"busy": 2, "idle": 1}),
        "backfill1": (8, 4, {"busy": 2, "idle": 2}),
        "drain1": (4, 1, {"retiring": 2}),
        "closed1": (4, 0, {"idle": 1}),
        "static1": (2, 1, {"busy": 1, "idle": 1}),
        "plain1": (4, 2, {"busy": 1, "idle": 1}),
        "starved1": (4, 1, {"busy": 1, "idle": 1}),
    }
    assert reading["machines"] == 7


def test_memory_and_gpus_equal_a_full_scan(pool, reading):
    owned = pool.rows("status", "-constraint", "BackfillSlot =!= true", "-af", "State", "Memory")
    assert reading["memory_mib"] == {
        "total": sum(int(memory) for _, memory in owned),
        "claimed": sum(int(memory) for state, memory in owned if state == "Claimed"),
    }
    assert reading["gpus"] == {"total": 3, "claimed": 1}
