"""Ads that the collector has not heard from lately, and whose clock says so."""

import time

from support import ads
from support.ads import NOW
from support.command import assert_figures
from support.waiting import free, pool_with, waiting


def test_silence_is_by_the_collectors_clock_when_every_ad_is_old(reporter, start_collector):
    old = {"LastHeardFrom": int(time.time()) - 700}
    pool = [free(8) | old, ads.schedd(idle=5) | old, waiting() | old]
    reading = reporter("--collector", start_collector(pool).address, "--print").reading
    expected = {"silent_machines": 1, "cores.unavailable": 8, "warnings": None}
    assert_figures(reading, expected | {"queue.wait.reason": "schedd_silent"})


def test_a_wrong_clock_on_this_host_silences_nothing(reporter, collector):
    reporter.run_first("import time; now = time.time; time.time = lambda: now() + 3600")
    reading = reporter("--collector", collector.address, "--print").reading
    assert_figures(reading, {"silent_machines": 0, "cores.available": 6})


def test_a_machine_is_silent_only_if_every_ad_is(reporter):
    old = {"LastHeardFrom": NOW - 700}
    slots = [free(1) | old, free(2, "slot1@half.test") | old, free(4, "slot2@half.test")]
    assert_figures(reporter.read(pool_with(*slots)), {"silent_machines": 1, "cores.available": 4})


def test_a_silent_slot_is_unavailable_and_not_stranded(read_ads):
    reading = read_ads(pool_with(free(4, Memory=9, LastHeardFrom=NOW - 700)))
    assert_figures(reading, {"cores.stranded": 0, "cores.unavailable": 4})
