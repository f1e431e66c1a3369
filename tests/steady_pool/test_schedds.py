"""Groups and --detail, from real schedds with real jobs."""

import pytest

from steady_pool.conftest import SCHEDD, SECOND_SCHEDD

pytestmark = pytest.mark.xdist_group("steady")


@pytest.fixture
def reading(pool):
    return pool.detail


def nonzero(counts):
    return {name: count for name, count in counts.items() if count}


def test_groups_show_demand_and_no_user(reading):
    assert {group.pop("name"): list(group.values()) for group in reading["groups"]} == {
        # held, idle, idle_cores, running, running_cores
        "group_atlas": [0, 3, 6, 2, 3],
        "group_sphenix": [0, 0, 0, 1, 4],
        "other": [1, 2, 2, 5, 7],
    }
    assert reading["queue"]["idle_cores"] == 8
    assert "prod" not in str(reading)


def test_jobs_are_counted_with_their_requests_and_waits(reading):
    jobs = reading["jobs"]
    assert (jobs["schedds_asked"], jobs["schedds_answered"]) == (2, 2)
    assert nonzero(jobs["by_status"]) == {"idle": 5, "running": 9, "held": 1}
    assert jobs["requested"] == {
        "idle": {"cores": 8, "memory_mib": 5 * 1024, "disk_kib": 5 * 1024},
        "running": {"cores": 14, "memory_mib": 8 * 1024, "disk_kib": 8 * 1024},  # one needs no slot
    }
    assert jobs["waiting"]["buckets"][0] == {"name": "10m", "jobs": 5}
    assert 0 < jobs["waiting"]["longest_seconds"] < 600
    assert "warnings" not in reading


def test_the_job_that_burns_cpu_shows_beside_those_that_sleep(reading):
    efficiency = reading["jobs"]["efficiency"]
    single, multi = efficiency["single_core"][0], efficiency["multi_core"][0]
    assert (single["jobs"], multi["jobs"]) == (4, 4)  # the scheduler job holds no slot
    assert 2 <= single["cpu_seconds"] <= 4
    assert single["efficiency"] > multi["efficiency"] == 0


def test_only_the_job_with_a_factor_is_weighted(reading):
    assert (reading["jobs"]["hs06"]["jobs"], reading["jobs"]["hs06"]["cores"]) == (1, 25)
    assert "network" not in reading["jobs"]


def test_ended_jobs_come_from_the_history(reading):
    ended = reading["jobs"]["ended"]
    assert [ended[ending]["jobs"] for ending in ("completed", "failed", "removed")] == [1, 1, 1]
    assert (ended["schedds_answered"], ended["capped"]) == (2, False)


def test_a_dump_with_condor_q_appended_gives_the_same_jobs(pool, reporter, reading):
    for form in ("-long", "-json", "-xml"):
        dump = pool.tool("status", "-any", form) + pool.tool("q", "-global", "-allusers", form)
        saved = reporter.read(dump, "--detail")
        for key in ("by_status", "requested"):
            assert saved["jobs"][key] == reading["jobs"][key]
        assert saved["jobs"]["efficiency"]["overall"]["jobs"] == 8
        assert "warnings" not in saved


def test_a_frozen_schedd_costs_only_its_own_figures(pool, reporter, ingest):
    with pool.frozen(SECOND_SCHEDD):
        result = reporter("--collector", pool.address, "--detail", "--strict", timeout=6)
    reading = ingest.reading
    assert result.status == 3
    assert (reading["jobs"]["schedds_asked"], reading["jobs"]["schedds_answered"]) == (2, 1)
    assert nonzero(reading["jobs"]["by_status"]) == {"idle": 3, "running": 8, "held": 1}
    assert reading["queue"]["idle"] == 5
    (warning,) = reading["warnings"]
    assert SECOND_SCHEDD in warning and "timed out" in warning and SCHEDD not in warning
