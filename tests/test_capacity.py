"""How full the pool is, from a collector and from a dump alike."""

import time
from pathlib import Path

import pytest

from support import ads
from support.command import assert_figures
from support.relay import Relay
from support.waiting import free


def test_the_top_level_share_is_of_cores_unless_slots_are_asked_for(reporter):
    pool = (Path(__file__).parent / "pools/capacity/half-empty.ads").read_text()
    by_cores, by_slots = reporter.read(pool), reporter.read(pool, "--fullness", "slots")
    assert (by_slots["claimed_fraction"], by_slots["claimed_fraction_of"]) == (0.9412, "slots")
    assert (by_cores["claimed_fraction"], by_cores["claimed_fraction_of"]) == (0.5, "cores")


def test_static_slots_that_are_alike_are_each_counted(read_both_ways):
    pool = [ads.slot(f"slot{n}@h.test", Cpus=2, Start=n > 2) for n in range(10)]
    expected = {"slots.total": 10, "cores.available": 14, "cores.unavailable": 6}
    assert_figures(read_both_ways(pool), expected | {"memory_mib.total": 20_000})


@pytest.mark.parametrize(
    "lost", ["TotalSlotCpus", "TotalSlotMemory", "TotalSlotDisk", "TotalSlotGPUs"]
)
def test_a_list_stands_in_for_a_total_that_a_parent_lacks(reporter, start_collector, lost):
    parent, *_ = ads.machine("h.test", 8, [{"Cpus": 2, "GPUs": 1}, {}], lists=True)
    collector = start_collector([ads.without(parent, lost), ads.schedd()])
    reading = reporter("--collector", collector.address, "--print").reading
    claimed = [reading[key]["claimed"] for key in ("cores", "memory_mib", "disk_kib", "gpus")]
    assert claimed == [3, 4000, 2_000_000, 1] and "warnings" not in reading


def test_an_old_ad_of_a_dynamic_slot_does_not_move_the_total(read_both_ways):
    pool = ads.machine("h.test", 8, [{"Cpus": 8}])
    ended = pool[1] | {"Name": "slot1_2@h.test", "Cpus": 1, "Activity": "Idle"}
    assert_figures(read_both_ways([*pool, ended]), {"cores.total": 8, "slots.total": 2})


def test_static_slots_from_before_a_restart_are_dropped_but_other_startds_stay(read_both_ways):
    old = [ads.slot(f"slot{n}@h.test", DaemonStartTime=100) for n in range(2, 9)]
    pilot = ads.slot("slot1@pilot@h.test", DaemonStartTime=50, Cpus=3)
    reading = read_both_ways([*ads.machine("h.test", 8, DaemonStartTime=200), *old, pilot])
    assert_figures(reading, {"cores.total": 11, "slots.total": 2})


def test_a_name_does_not_make_a_slot_dynamic(read_both_ways):
    pool = [*ads.machine("h.test", 4, [{}]), ads.slot("slot1_9@h.test", Cpus=2)]
    assert_figures(read_both_ways(pool), {"cores.total": 6, "cores.claimed": 1})


def test_a_dump_of_dynamic_slots_alone_counts_them(reporter):
    assert reporter.read(ads.machine("h.test", 8, [{}, {"Cpus": 2}])[1:])["cores"]["claimed"] == 3


@pytest.mark.parametrize("host", ["node1.example.org", "odd name"])
@pytest.mark.parametrize("lost", ["TotalSlotCpus", "TotalSlotMemory", "NumDynamicSlots"])
def test_children_are_fetched_when_their_parent_cannot_speak_for_them(read_both_ways, host, lost):
    parent, *children = ads.machine(host, 8, [{"Cpus": 2}, {}])
    reading = read_both_ways([ads.without(parent, lost), *children])
    assert_figures(reading, {"slots.claimed": 2, "cores.claimed": 3, "memory_mib.claimed": 4000})


def test_cloned_machines_that_share_a_name_are_not_counted_twice(reporter):
    first = ads.machine("clone.test", 4, [{}, {}], DaemonStartTime=100)
    second = ads.machine("clone.test", 4, [{}, {"Activity": "Idle"}], DaemonStartTime=200)
    reading = reporter.read(first + second)
    assert_figures(reading, {"slots.total": 6, "cores.total": 8, "claimed_fraction": 0.5})


def test_busy_children_are_not_downloaded(reporter, start_collector):
    def bytes_for(children):
        with Relay(start_collector(ads.machine("h.test", 999, [{}] * children)).address) as relay:
            reading = reporter("--collector", relay.address, "--print").reading
        assert reading["slots"]["claimed"] == children
        return relay.bytes_relayed

    assert bytes_for(500) < bytes_for(1) + 500


def test_a_static_slot_is_one_opening_and_a_partitionable_slot_several(read_both_ways):
    static = [ads.slot(f"slot{n}@h.test", Cpus=4) for n in (1, 2)]
    pool = [
        free(9, Memory=700),
        free(9, "slot1@b.test", Memory=900),
        free(64, "slot1@c.test", Memory=1),
    ]
    assert read_both_ways([*pool, *static])["openings"] == {
        "largest_cores": 9,
        "largest_memory_mib": 900,
        "jobs_by_cores": {"1": 20, "2": 10, "4": 6, "8": 2, "16": 0, "32": 0},
    }


def test_thousands_of_parents_in_one_startd_cost_no_more_each_than_hundreds(read_ads):
    """Each dynamic slot is named so that only its number leads to its parent."""

    def read(parents):
        pool = []
        for n in range(1, parents + 1):
            parent, child = ads.machine("h.test", 2, [{"Activity": "Idle"}], prefix=f"slot{n}")
            pool += [parent, child | {"Name": f"data{n}_1@h.test"}]
        text, before = ads.as_long(pool), time.process_time()  # the summary is made in this process
        return read_ads(text), (time.process_time() - before) / parents

    (_, few), (reading, many) = read(400), read(4000)
    assert many < 4 * few
    assert reading["sites"][0]["by_activity"] == {"idle": 8000}
    assert_figures(reading, {"slots.total": 8000, "cores.claimed": 4000})
