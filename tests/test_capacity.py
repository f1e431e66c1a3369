"""How full the pool is, from a collector and from a dump alike."""

from pathlib import Path

import pytest

from support import ads
from support.ads import Expr
from support.command import assert_figures
from support.relay import Relay
from support.waiting import free


def test_fullness_chooses_what_the_top_level_share_is_of(reporter):
    pool = (Path(__file__).parent / "pools/capacity/half-empty.ads").read_text()
    by_slots, by_cores = reporter.read(pool), reporter.read(pool, "--fullness", "cores")
    assert (by_slots["claimed_fraction"], by_slots["claimed_fraction_of"]) == (0.9412, "slots")
    assert (by_cores["claimed_fraction"], by_cores["claimed_fraction_of"]) == (0.5, "cores")


ODD_NUMBERS = [
    *map(Expr, ["undefined", "error", "1 / 0", "NoSuchAttribute + 1", "{ 1, 2 }"]),
    *map(Expr, ['real("NaN")', 'real("INF")', "1e300", "[ a = 1 ]"]),
    -4,
    True,
    "8",
]


def test_an_odd_number_adds_nothing_and_is_counted(read_both_ways):
    odd_numbers = [*ODD_NUMBERS, Expr("Cpus + 1")]
    pool = [ads.slot(f"slot{n}@odd.test", Cpus=odd) for n, odd in enumerate(odd_numbers)]
    pool += [ads.slot(Cpus=Expr("Half * 2"), Half=Expr("1 + 1")), ads.schedd()]
    reading = read_both_ways(pool)
    assert (reading["slots"]["total"], reading["cores"]["total"]) == (len(odd_numbers) + 1, 4)
    assert reading["warnings"] == ["13 values in slot ads could not be read: Cpus (13)"]


def test_every_attribute_survives_every_odd_value(read_both_ways):
    usual = [ads.machine("h.test", 4)[0], ads.schedd(), ads.submitter("group_a.b@c", idle=1)]
    optional = ["CloudSite", "BackfillSlot", "Draining", "Start", "JobsUnmaterialized"]
    pool = [
        ad | {name: odd, "Name": f"group_{name}.{n}@h.test"}
        for ad in usual
        for name in {*ad, *optional} - {"MyType", "Name", "MyAddress", "ScheddName"}
        for n, odd in enumerate(ODD_NUMBERS)
    ]
    reading = read_both_ways(pool)
    assert reading["slots"]["total"] == sum(ad["MyType"] == "Machine" for ad in pool)
    assert len(reading["warnings"]) == 3


def test_text_that_is_not_utf8_is_kept_escaped_and_counted(reporter, start_collector):
    collector = start_collector([ads.slot(CloudSite=b"Z\xfcrich"), ads.schedd()])
    live = reporter("--collector", collector.address, "--print").reading
    saved = reporter.read([ads.slot(CloudSite="Z\udcfcrich"), ads.schedd()])
    assert (live["sites"], live["warnings"]) == (saved["sites"], saved["warnings"])
    assert live["sites"][0]["name"] == "z\\xfcrich"
    assert live["warnings"] == ["1 value in slot ads could not be read: CloudSite (1)"]


def test_an_integer_too_large_for_a_classad_is_not_read_as_zero(reporter):
    reading = reporter.read([ads.slot(Memory=10**30), ads.schedd()])
    assert reading["memory_mib"]["total"] is None


def test_a_start_expression_is_not_evaluated(read_both_ways):
    pool = [ads.slot("a@h.test", Start=Expr("TARGET.Big =?= true")), ads.slot(Start=False, Cpus=2)]
    assert_figures(read_both_ways(pool), {"cores.available": 1, "cores.unavailable": 2})


CLOSED = [
    {"Requirements": False},
    {"Requirements": "Could not clean up"},
    {"Requirements": Expr("false && RunningCOD")},
    {"Start": 'Directly attached to schedd "submit1"'},
    {"Start": Expr("(false)")},
    {"Start": Expr("error")},
    {"Start": 0},
    {"Healthy": False},
    {"Healthy": Expr("min({ DiskIsWell, 1 })"), "DiskIsWell": Expr("Disk < 5")},
]
OPEN = [
    {"Start": Expr("false || TARGET.Big"), "Requirements": Expr("START && Limits")},
    {"Start": Expr('"a" == TARGET.Project || TARGET.Site == "b"')},
    {"Start": Expr("0 < TARGET.RequestGPUs")},
    {"Start": Expr("time() < 5")},
    {"Healthy": Expr("min({ true, 1 })")},
    {"Healthy": Expr("NotYetProbed")},
]


def test_a_slot_that_takes_no_job_is_unavailable(read_both_ways):
    """Each slot has its own power of two, so that the sum says which slots are in it."""
    pool = [ads.slot(f"slot{n}@h.test", Cpus=2**n, **ad) for n, ad in enumerate(CLOSED + OPEN)]
    reading = read_both_ways([*pool, ads.schedd()])
    assert reading["cores"]["unavailable"] == 2 ** len(CLOSED) - 1
    assert reading["cores"]["total"] == 2 ** len(pool) - 1 and "warnings" not in reading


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


def test_an_offline_slot_is_unavailable(reporter):
    assert reporter.read([ads.slot(Offline=True)])["cores"]["unavailable"] == 1


@pytest.mark.parametrize("host", ["node1.example.org", "odd name"])
@pytest.mark.parametrize("lost", ["TotalSlotCpus", "TotalSlotMemory", "NumDynamicSlots"])
def test_children_are_fetched_when_their_parent_cannot_speak_for_them(read_both_ways, host, lost):
    parent, *children = ads.machine(host, 8, [{"Cpus": 2}, {}])
    reading = read_both_ways([ads.without(parent, lost), *children])
    assert_figures(reading, {"slots.claimed": 2, "cores.claimed": 3, "memory_mib.claimed": 4000})


def test_cloned_machines_that_share_a_name_are_not_counted_twice(reporter):
    first = ads.machine("clone.test", 4, [{}, {}], DaemonStartTime=100)
    second = ads.machine("clone.test", 4, [{}, {"Activity": "Idle"}], DaemonStartTime=200)
    reading = reporter.read(first + second, "--fullness", "cores")
    assert_figures(reading, {"slots.total": 6, "cores.total": 8, "claimed_fraction": 0.5})


def test_busy_children_are_not_downloaded(reporter, start_collector):
    def bytes_for(children):
        with Relay(start_collector(ads.machine("h.test", 999, [{}] * children)).address) as relay:
            reading = reporter("--collector", relay.address, "--print").reading
        assert reading["slots"]["claimed"] == children
        return relay.bytes_relayed

    assert bytes_for(500) < bytes_for(1) + 500


def test_a_long_start_expression_is_not_downloaded(reporter, start_collector):
    def bytes_for(start):
        pool = ads.machine("h.test", 4, [{}], Start=Expr(start), Requirements=Expr("START"))
        with Relay(start_collector(pool).address) as relay:
            assert (
                reporter("--collector", relay.address, "--print").reading["cores"]["available"] == 3
            )
        return relay.bytes_relayed

    assert bytes_for(" && ".join(["TARGET.Wanted"] * 200)) < bytes_for("true") + 500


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
