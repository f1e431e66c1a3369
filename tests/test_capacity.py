"""How full the pool is, from a collector and from a dump alike."""

import functools
import json
from pathlib import Path

import pytest

from support import ads
from support.ads import Expr
from support.command import figures_of
from support.daemons import bindings
from support.relay import Relay

POOLS = Path(__file__).with_name("pools")
EXPECTED = json.loads((POOLS / "expected.json").read_text())


@pytest.fixture
def read_both_ways(reporter, start_collector):
    def read(pool, *arguments):
        live = reporter("--collector", start_collector(pool).address, "--print", *arguments).reading
        assert figures_of(live) == figures_of(reporter.read(pool, *arguments))
        return live

    return read


def assert_figures(reading, expected):
    found = {path: functools.reduce(dict.get, path.split("."), reading) for path in expected}
    assert found == expected


@pytest.mark.parametrize("name", EXPECTED)
def test_a_known_pool_from_a_dump(reporter, name):
    assert_figures(reporter("--ads", POOLS / name, "--print").reading, EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_known_pool_from_a_collector(reporter, start_collector, name):
    collector = start_collector(list(bindings()[1].parseAds((POOLS / name).read_text())))
    assert_figures(reporter("--collector", collector.address, "--print").reading, EXPECTED[name])


def test_fullness_chooses_what_the_top_level_share_is_of(reporter):
    pool = (POOLS / "half-empty.ads").read_text()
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
    assert figures_of(live) == figures_of(saved)
    assert live["sites"][0]["name"] == "z\\xfcrich"
    assert live["warnings"] == ["1 value in slot ads could not be read: CloudSite (1)"]


def test_an_integer_too_large_for_a_classad_is_not_read_as_zero(reporter):
    reading = reporter.read([ads.slot(Memory=10**30), ads.schedd()])
    assert reading["memory_mib"]["total"] is None


def test_a_start_expression_is_not_evaluated(read_both_ways):
    pool = [ads.slot("a@h.test", Start=Expr("TARGET.Big =?= true")), ads.slot(Start=False, Cpus=2)]
    assert_figures(read_both_ways(pool), {"cores.available": 1, "cores.unavailable": 2})


def test_an_offline_slot_is_unavailable(reporter):
    assert reporter.read([ads.slot(Offline=True)])["cores"]["unavailable"] == 1


@pytest.mark.parametrize("host", ["node1.example.org", "odd name"])
@pytest.mark.parametrize("lost", ["TotalSlotCpus", "TotalSlotMemory", "NumDynamicSlots"])
def test_children_are_fetched_when_their_parent_cannot_speak_for_them(read_both_ways, host, lost):
    parent, *children = ads.machine(host, 8, [{"Cpus": 2}, {}])
    reading = read_both_ways([ads.without(parent, lost), *children])
    assert_figures(reading, {"slots.claimed": 2, "cores.claimed": 3, "memory_mib.claimed": 4000})


def test_cloned_machines_that_share_a_name_are_not_counted_twice(reporter):
    first = ads.machine("clone.test", 4, [{}, {}])
    second = ads.machine("clone.test", 4, [{}, {"Activity": "Idle"}])
    reading = reporter.read(first + second, "--fullness", "cores")
    assert_figures(reading, {"slots.total": 6, "cores.total": 8, "claimed_fraction": 0.5})


def test_busy_children_are_not_downloaded(reporter, start_collector):
    def bytes_for(children):
        with Relay(start_collector(ads.machine("h.test", 999, [{}] * children)).address) as relay:
            reading = reporter("--collector", relay.address, "--print").reading
        assert reading["slots"]["claimed"] == children
        return relay.bytes_relayed

    assert bytes_for(500) < bytes_for(1) + 500
