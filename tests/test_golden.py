"""The whole record and every view of one pool, and each metric as worked out from that pool."""

import time
from pathlib import Path

import pytest

import pool_reporter
from support.command import Reporter
from support.golden import golden_collector
from support.metrics import series_of

GOLDEN = Path(__file__).with_name("golden")
pytestmark = pytest.mark.xdist_group("golden")
MIB, KIB = 2**20, 2**10


@pytest.fixture(scope="module")
def record(condor, tmp_path_factory):
    reporter = Reporter(tmp_path_factory.mktemp("golden"))
    began = int(time.time())
    with golden_collector(condor) as collector:
        arguments = "--collector", collector.address, "--pool", "lab", "--detail", "--print"
        record = reporter(*arguments, "--group", "group_atlas").record
    elapsed = time.time() - began
    # What differs from run to run.
    record["collected_at"] = "2027-01-15T08:00:00Z"
    record["reading"] |= {"collector": "cm.test", "collect_seconds": 1.25}
    assert 45 <= record["reading"]["negotiator"]["cycle_age_seconds"] < 45 + elapsed
    record["reading"]["negotiator"]["cycle_age_seconds"] = 45
    assert 200 <= record["reading"]["queue"]["wait"]["age_seconds"] < 200 + elapsed
    record["reading"]["queue"]["wait"]["age_seconds"] = 200
    return record


def as_sorted_metrics(record):
    """Their order has no meaning."""
    return "\n".join(sorted(pool_reporter.as_prometheus(record).splitlines()))


VIEWS = {
    "record.json": pool_reporter.as_json,
    "view.txt": pool_reporter.as_text,
    "picture.svg": pool_reporter.as_svg,
    "metrics.txt": as_sorted_metrics,
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_equals_its_golden_file(record, assert_file_holds, name):
    assert_file_holds(GOLDEN / name, VIEWS[name](record) + "\n")


def spread(name, labels, values):
    return {f"{name} {label}": value for label, value in zip(labels.split(), values)}


def status_metrics():
    return {
        "up": 1,
        **spread("part_up", "slots queue groups jobs history", [1, 1, 1, 0, 0]),
        "reading_timestamp_seconds": 1_800_000_000,
        "reading_duration_seconds": 1.25,
        "warnings": 1,
        **spread("rows_left_out", "domains sites groups schedds", [11, 8, 16, 3]),
        **spread("rows_left_out", "wait_groups hold_reasons", [40 - 12, 0]),
    }


def capacity_metrics():
    claimed_cores = 7 * 4 + 6 * 2 + 4 * 1 + 3 + 11
    claimed_memory = 7 * 8000 + 6 * 3000 + 4 * 1000 + 5000 + 40_000
    claimed_disk = 7 * 100_000 + 6 * 50_000 + 4 * 10_000 + 7000 + 900
    found = {
        **spread("slots", "claimed unclaimed drained owner", [20, 3 + 3 + 33, 1, 1]),
        "slots_claimed_ratio": round(20 / 61, 4),
        **spread("cores", "claimed available stranded", [claimed_cores, 17 + 33, 13]),
        **spread("cores", "draining unavailable", [19, 23]),
        "cores_claimed_ratio": round(claimed_cores / (64 + 24 + 19 + 23 + 33), 4),
        "backfill_cores": 10,
        "machines": 4 + 3 + 33,
        "memory_bytes": (claimed_memory + 17 * 2000 + 100 + 38 * 2000) * MIB,
        "memory_claimed_bytes": claimed_memory * MIB,
        "disk_bytes": (claimed_disk + 40 * 1_000_000) * KIB,
        "disk_claimed_bytes": claimed_disk * KIB,
        "gpus": 7 * 3 + 5,
        "gpus_claimed": 7 * 3,
        **spread("domain_slots", "north.org south.org", [19 + 2 + 2, 2 + 3]),
        **{f"domain_slots d{n:02}.org": 1 for n in range(22)},
        "underused_slots": 6,
        "unmeasured_slots": 4,
        "load_per_claimed_core": (28.6 + 22.4) / (claimed_cores + 10),
    }
    sites = {  # machines, cores, claimed cores, and slots by activity
        "north": (2, 64 + 24, claimed_cores, {"busy": 19, "idle": 4}),
        "south.org": (2 + 3, 19 + 23, 0, {"retiring": 1, "idle": 1}),
        "cloud": (4, 4, 0, {"idle": 4}),
        **{f"d{n:02}.org": (1, 1, 0, {"idle": 1}) for n in range(21)},
    }
    for site, (machines, cores, claimed, activities) in sites.items():
        found[f"site_machines {site}"] = machines
        found[f"site_cores {site}"] = cores
        found[f"site_claimed_cores {site}"] = claimed
        found |= spread(f"site_slots {site}", " ".join(activities), activities.values())
    return found


def demand_metrics():
    statuses = "running idle held"
    found = {
        "schedds": 43,
        **spread("queue_jobs", statuses, [310 + 61, 520 + 83 + 41, 37 + 14]),
        "queue_jobs unmaterialized": 990,
        "queue_idle_cores": 150 * 8 + 90 * 2 + 38,
    }
    schedds = {"big.test": (310, 520, 37), "dead.test": (61, 83, 14)}
    for schedd, jobs in (schedds | {f"small{n:02}.test": (0, 1, 0) for n in range(38)}).items():
        found |= spread(f"schedd_jobs {schedd}", statuses, jobs)
    groups = {"group_atlas": (70, 150, 29, 8), "group_cms": (55, 90, 12, 2)}
    groups |= {f"group_g{n:02}": (0, 1, 0, 1) for n in range(22)}
    for group, (running, idle, held, cores) in groups.items():
        found |= spread(f"group_jobs {group}", statuses, [running, idle, held])
        found[f"group_running_cores {group}"] = running * cores
        found[f"group_idle_cores {group}"] = idle * cores
    return found


def wait_metrics():
    reasons = "schedd_limit quota not_matched schedd_silent negotiator_down pool_full"
    atlas_rate, cms_rate = 240 * 70 / 310, 72 * 55 / 61  # both schedds run jobs elsewhere too
    times = [round(150 * 3600 / atlas_rate), round(90 * 3600 / cms_rate)]
    found = {
        "wait_jobs": 90 + 150 + 38,
        **spread(
            "wait_reason_jobs",
            f"{reasons} machines_closed too_large negotiation_failed",
            [90, 150, 38] + [0] * 6,
        ),
        **spread("schedd_starts_per_hour", "big.test dead.test", [80 * 3, 24 * 3]),
        **spread("schedd_clear_seconds", "big.test dead.test", times),
        **spread("wait_group_clear_seconds", "group_atlas group_cms", times),
        "wait_group_starts_per_hour group_atlas": round(atlas_rate, 3),
        "wait_group_starts_per_hour group_cms": round(cms_rate, 3),
        "wait_age_seconds": 200,
        "wait_weight_is_cores": 1,
        **{
            f"ours_jobs group_atlas {k}": n
            for k, n in {"running": 70, "idle": 150, "held": 29}.items()
        },
        "ours_running_cores group_atlas": 70 * 8,
        "ours_quota_cores group_atlas": 565,
        "ours_clear_seconds group_atlas": times[0],
        "wait_starts_per_hour": 240 + 72,
        "wait_group_quota_cores group_atlas": 565,
        "opening_cores": 17,
        "opening_bytes": 17 * 2000 * MIB,
        **spread("opening_jobs", "1 2 4 8 16 32", [17 + 33, 8, 4, 2, 1, 0]),
        "negotiator_cycle_age_seconds": 45,
        "negotiator_cycle_seconds": 9,
        "silent_machines": 3,
        "no_room_jobs": 2,
        "concurrency_limit_jobs": 0,
        "held_jobs SubmittedOnHold": 30,
    }
    groups = {"group_atlas": (150, 70 * 8), "group_cms": (90, 55 * 2)}
    for group, (jobs, cores) in (groups | {f"group_g{n:02}": (1, 0) for n in range(10)}).items():
        found |= {f"wait_group_jobs {group}": jobs, f"wait_group_running_cores {group}": cores}
    return found


def job_metrics():
    other_statuses = "removed completed transferring_output suspended blocked preparing unknown"
    found = {
        "schedds_asked": 43,
        "schedds_answered": 42,
        **spread("jobs", f"running idle held {other_statuses}", [20, 27, 30] + [0] * 9),
        **spread("requested_cores", "running idle", [5 + 7 + 8 * 4, 25 * 2 + 2 * 32]),
        **spread("requested_memory_bytes", "running idle", [20 * 128 * MIB, 27 * 128 * MIB]),
        **spread("requested_disk_bytes", "running idle", [20 * 1000 * KIB, 27 * 1000 * KIB]),
        **spread("waiting_jobs", "10m 1h 4h 12h 1d 3d longer", [0, 25, 0, 0, 0, 2, 0]),
        "unsized_jobs": 0,
        "longest_wait_seconds": 90_000,
        "cpu_efficiency_ratio": round((1800 + 6300 + 1_440_000) / (36_000 + 8400 + 1_600_000), 4),
        "stalled_jobs": 5,
        "network_jobs": 7,
        "network_input_bytes": 7 * 11e6,
        "network_output_bytes": 7 * 4e6,
        "hs06_jobs": 8,
        "hs06_cores": 8 * 4 * 12.5,
        "hs06_wall_seconds": 8 * 4 * 12.5 * 50_000,
        "hs06_cpu_seconds": 8 * 12.5 * 180_000,
        **spread("ended_jobs", "completed failed removed", [15, 18, 22]),
        **spread("ended_core_seconds", "completed failed removed", [15 * 200, 18 * 70, 22 * 200]),
        **spread("ended_cpu_seconds", "completed failed removed", [15 * 170, 18 * 30, 22 * 60]),
    }
    running = {  # jobs, and the core seconds and CPU seconds of each
        "single_core 4h": (5, 7200, 360),
        "single_core 1h": (7, 1200, 900),
        "multi_core 1d": (8, 4 * 50_000, 180_000),
    }
    for size in ("single_core", "multi_core"):
        for row in (f"{size} {wall}" for wall in "10m 1h 4h 12h 1d 3d longer".split()):
            jobs, core_seconds, cpu_seconds = running.get(row, (0, 0, 0))
            found[f"running_jobs {row}"] = jobs
            found[f"running_core_seconds {row}"] = jobs * core_seconds
            found[f"running_cpu_seconds {row}"] = jobs * cpu_seconds
            if jobs:
                found[f"running_efficiency_ratio {row}"] = cpu_seconds / core_seconds
    return found


def test_every_metric_has_the_value_that_the_pool_gives_it(record):
    expected = status_metrics() | capacity_metrics() | demand_metrics() | job_metrics()
    expected |= wait_metrics()
    assert series_of(pool_reporter.as_prometheus(record)) == expected


def test_the_time_to_clear_has_a_metric_too(reporter):
    """The golden pool has room, so none of its jobs waits for a full pool."""
    path = Path(__file__).with_name("pools") / "groups/own-schedds.ads"
    series = series_of(reporter("--ads", path, "--pool", "lab", "--print", "prometheus").stdout)
    assert series["wait_clear_seconds"] == 12_000
