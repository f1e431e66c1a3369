"""--print prometheus, and what Prometheus's own tools make of it."""

import re
import subprocess
import time

import pytest

from support import ads
from support.command import PROJECT
from support.host import FOREVER
from support.metrics import series_of
from support.relay import Relay, silent_to

AWKWARD = 'Zürich "a\\b"\n\x1b'
JOBS = [
    ads.idle_job(700),
    ads.running_job(100, 50, NetworkIn=2, NetworkOut=1, MachineAttrScalingFactorHEPSPEC060=10),
]


@pytest.fixture
def metrics(reporter):
    def run(pool, *arguments):
        path = reporter.save(ads.as_json(pool))
        return reporter("--ads", path, "--pool", "lab", "--print", "prometheus", *arguments).stdout

    return run


def test_the_figures_are_the_records_in_base_units(metrics):
    series = series_of(metrics(ads.small_pool() + JOBS, "--detail"))
    expected = {
        "up": 1,
        "part_up queue": 1,
        "warnings": 0,
        "slots claimed": 3,
        "slots_claimed_ratio": 0.6,
        "cores available": 6,
        "cores_claimed_ratio": 0.4,
        "memory_claimed_bytes": 6000 * 2**20,
        "disk_bytes": 5_000_000 * 1024,
        "site_slots example.org busy": 3,
        "queue_jobs idle": 7,
        "schedd_jobs submit1.example.org held": 1,
        "group_idle_cores group_atlas": 7,
        "requested_memory_bytes idle": 2000 * 2**20,
        "waiting_jobs 1h": 1,
        "running_efficiency_ratio single_core 10m": 0.5,
        "network_input_bytes": 2_000_000,
        "hs06_cpu_seconds": 500,
    }
    assert {key: series.get(key) for key in expected} == expected
    assert abs(series["reading_timestamp_seconds"] - time.time()) < FOREVER


def test_what_is_unknown_has_no_series(metrics):
    series = series_of(metrics([ads.without(ads.slot(), "Memory"), *JOBS], "--detail"))
    unknown = {"memory_bytes", "load_per_claimed_core", "running_efficiency_ratio multi_core 10m"}
    assert "disk_bytes" in series and not unknown & set(series)


def test_an_unread_pool_says_only_that_it_is_down(reporter, closed_address):
    text = reporter("--collector", closed_address, "--print", "prometheus").stdout
    series = series_of(text, "bnl-scdf")
    assert series.pop("reading_timestamp_seconds") > 0
    parts = ("part_up slots", "part_up queue", "part_up groups")
    assert series == dict.fromkeys(("up", "warnings", *parts), 0)


def test_a_part_that_failed_is_down_and_has_no_series(reporter, collector):
    with Relay(collector.address, silent_to(b"TotalIdleJobs")) as relay:
        text = reporter("--collector", relay.address, "--print", "prometheus", timeout=3).stdout
    series = series_of(text, "bnl-scdf")
    assert (series["up"], series["part_up slots"], series["part_up queue"]) == (1, 1, 0)
    assert "queue_jobs idle" not in series


def test_the_number_of_series_does_not_grow_with_the_pool(metrics):
    def count(size):
        pool = [ads.slot(f"s@node.d{n}", State=f"s{n}", Activity=f"a{n}") for n in range(size)]
        pool += [ads.schedd(f"s{n}") for n in range(size)]
        pool += [ads.submitter(f"group_{n}.user@x", idle=1) for n in range(size)]
        return len(series_of(metrics(pool + JOBS * size, "--detail")))

    assert count(50) == count(500)


def test_awkward_and_repeated_names_pass_promtool(metrics, prometheus):
    pool = [ads.slot(CloudSite=AWKWARD), ads.schedd(AWKWARD, idle=1)]
    pool += [ads.schedd(AWKWARD, idle=2, MyAddress="<127.0.0.2:9>")]
    text = metrics(pool + JOBS, "--detail")
    assert series_of(text)['schedd_jobs Zürich "a\\b"\\n\\x1b idle'] == 3
    command = [prometheus["promtool"], "check", "metrics"]
    checked = subprocess.run(command, input=text.encode(), capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_no_help_text_leans_on_its_neighbours():
    page = (PROJECT / "docs/record.md").read_text()
    helps = re.findall(r"(?m)^\|.*\| (.*) \| `.*` \|$", page)
    leaning = r"(?i)^(its|their|that|those|these)\b|\b(its|those|these|this)\b"
    assert len(helps) > 80 and [text for text in helps if re.search(leaning, text)] == []


def test_the_texts_follow_their_constants(reporter):
    reporter.run_first(
        "pool_reporter.SILENT_AFTER_SECONDS = 777; pool_reporter.STALLED_BELOW_EFFICIENCY = 0.25"
    )
    arguments = "--ads", reporter.save([ads.slot(), ads.running_job(9, 9)]), "--detail", "--print"
    metrics, text = (reporter(*arguments, view).stdout for view in ("prometheus", "text"))
    assert "no ad for 777 s" in metrics and "below 25%" in metrics and "below 25%" in text
