"""Small pools with known figures, from a dump and from a collector."""

import json
import time
from pathlib import Path

import pytest

from support.command import assert_figures, read_in_process
from support.daemons import bindings

EXPECTED = {
    listing.with_name(name): figures
    for listing in sorted(Path(__file__).parent.glob("pools/*/expected.json"))
    for name, figures in json.loads(listing.read_text()).items()
}
WITH_JOBS = [path for path in EXPECTED if "JobStatus" in path.read_text()]
DATES = """
    LastHeardFrom LastUpdate LastNegotiationCycleEnd0 JobStart DaemonStartTime MonitorSelfTime
""".split()


def name_of(path):
    return path.stem


def with_slack(key, value, elapsed):
    """The jobs of a live pool grow older while the test runs."""
    if key.endswith("age_seconds"):
        return [value[0], value[1] + elapsed + 1]
    moves = key.endswith(("clear_seconds", "starts_per_hour")) and isinstance(value, int)
    return [value * 0.85, value * 1.15] if moves else value


@pytest.mark.parametrize("path", EXPECTED, ids=name_of)
def test_from_a_dump(read_ads, path):
    for detail in [["--detail"]] if path in WITH_JOBS else [[], ["--detail"]]:
        assert_figures(read_ads(path.read_bytes(), *detail), EXPECTED[path])


@pytest.mark.parametrize("path", [path for path in EXPECTED if path not in WITH_JOBS], ids=name_of)
def test_from_a_collector(start_collector, path):
    pool, collector = list(bindings()[1].parseAds(path.read_text())), start_collector()
    for ad in pool:  # or the real collector's own ad would show a restart, once it is there
        if ad["MyType"] == "Collector" and "UpdatesHistory" not in ad:
            ad.update(collector.wait_for_own_ad())
    began = int(time.time())
    age = began - max(ad.get("LastHeardFrom", 0) for ad in pool)
    for ad in pool:
        ad.update({name: ad[name] + age for name in DATES if name in ad and "LastHeardFrom" in ad})
    collector.advertise(pool)
    reading = read_in_process("--collector", collector.address)
    elapsed = time.time() - began
    assert_figures(reading, {k: with_slack(k, v, elapsed) for k, v in EXPECTED[path].items()})
