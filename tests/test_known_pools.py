"""Small pools with known figures, from a dump and from a collector."""

import json
import time
from pathlib import Path

import pytest

from support.command import assert_figures
from support.daemons import bindings

EXPECTED = {
    listing.with_name(name): figures
    for listing in sorted(Path(__file__).parent.glob("pools/*/expected.json"))
    for name, figures in json.loads(listing.read_text()).items()
}
WITH_JOBS = [path for path in EXPECTED if "JobStatus" in path.read_text()]
DATES = ("LastHeardFrom", "LastUpdate", "LastNegotiationCycleEnd0")


def name_of(path):
    return path.stem


@pytest.mark.parametrize("path", EXPECTED, ids=name_of)
def test_from_a_dump(reporter, path):
    for detail in [["--detail"]] if path in WITH_JOBS else [[], ["--detail"]]:
        assert_figures(reporter("--ads", path, "--print", *detail).reading, EXPECTED[path])


@pytest.mark.parametrize("path", [path for path in EXPECTED if path not in WITH_JOBS], ids=name_of)
def test_from_a_collector(reporter, start_collector, path):
    pool = list(bindings()[1].parseAds(path.read_text()))
    age = int(time.time()) - max(ad.get("LastHeardFrom", 0) for ad in pool)
    for ad in pool:
        ad.update({name: ad[name] + age for name in DATES if name in ad and "LastHeardFrom" in ad})
    reading = reporter("--collector", start_collector(pool).address, "--print").reading
    assert_figures(reading, EXPECTED[path])
