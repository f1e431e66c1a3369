"""No number in an ad can end the run, swell the record, or pass for a right one."""

import json

import pytest

from support import ads
from support.ads import NOW, Expr
from support.command import assert_figures
from support.waiting import own_schedd, pool_with, young_jobs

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
    assert reading["warnings"] == [
        "13 values in slot ads could not be read: Cpus (13); one such slot is slot0@odd.test"
    ]


@pytest.mark.parametrize("name", ["Disk", "Memory"])
def test_a_parent_below_zero_has_none_left_but_another_slot_is_odd(read_both_ways, name):
    pool = [*ads.machine("h.test", 4, [{}], left={name: -423}), ads.schedd()]
    assert_figures(read_both_ways(pool), {"warnings": None, "cores.stranded": 3})
    (warning,) = read_both_ways([ads.slot(**{name: -423}), ads.schedd()])["warnings"]
    assert f"{name} (1)" in warning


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


def test_an_integer_too_large_for_a_classad_is_not_read_as_zero(reporter):
    reading = reporter.read([ads.slot(Memory=10**30), ads.schedd()])
    assert reading["memory_mib"]["total"] is None


def full_pool():
    """Every rule about waits has something to work on."""
    return pool_with(
        *ads.machine("h.test", 8, [{}] * 8, SlotWeight=Expr("Cpus"))[:2],
        *young_jobs("a", 1, 200, 400, 600),
        *own_schedd("a", running=8, idle=50, per_hour=60, ShadowsRunning=8, MaxJobsRunning=99),
        ads.submitter("b.u@x", running=3, idle=4, at="a"),
        ads.group("a", 20, "byquota"),
        ads.group("b", 9),
        ads.user("a.u@x", 99, 8),
        ads.negotiator(NOW - 30),
    )


@pytest.mark.parametrize("extreme", [0, 1e-305, 1e-15, 0.0001, 0.5, 2**53])
def test_an_extreme_value_in_any_attribute_gives_a_small_record(read_ads, extreme):
    pool = full_pool()
    assert read_ads(pool)["queue"]["wait"]["clear_seconds"]
    numbers = {(ad["MyType"], k) for ad in pool for k, v in ad.items() if type(v) in (int, float)}
    for my_type, name in sorted(numbers):
        changed = [ad | {name: extreme} if ad["MyType"] == my_type else ad for ad in pool]
        record = json.dumps(read_ads(changed))
        assert max(map(len, record.split())) < 40 and "internal" not in record, name


def test_a_fraction_of_a_job_cannot_be_read(read_ads):
    pool = pool_with(ads.submitter("a@x", idle=0.0001), ads.schedd(idle=5, **ads.recent(1e-305)))
    reading = read_ads(pool)
    assert_figures(reading, {"queue.wait.jobs": None, "queue.wait.starts_per_hour": None})
    assert reading["warnings"] == ["1 value in submitter ads could not be read: IdleJobs (1)"]
