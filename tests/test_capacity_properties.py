"""On generated pools, the quick reading equals a full scan of every ad."""

import io
import json
from collections import Counter
from contextlib import redirect_stdout

from hypothesis import given, settings
from hypothesis import strategies as st

import pool_reporter
from support import ads
from support.command import figures_of
from support.daemons import Pool, bindings

ACTIVITY = st.sampled_from(
    [{}] * 5
    + [{"Activity": activity} for activity in ("Idle", "Retiring", "Suspended")]
    + [{"State": "Preempting", "Activity": "Vacating"}, {"State": "Unclaimed", "Activity": "Idle"}]
)
SIZE = st.fixed_dictionaries(
    {
        "Cpus": st.integers(1, 8),
        "Memory": st.integers(1, 9000),
        "Disk": st.integers(1, 10**7),
        "GPUs": st.integers(0, 2),
        "CondorLoadAvg": st.sampled_from([0.0, 0.49, 0.5, 1.0, 8.0]),
        "EnteredCurrentActivity": st.sampled_from([ads.NOW - age for age in (0, 119, 120, 9000)]),
    }
)
CHILDREN = st.lists(st.builds(lambda size, activity: size | activity, SIZE, ACTIVITY), max_size=6)
LEFT = st.fixed_dictionaries(
    {},
    optional={
        "Memory": st.sampled_from([0, 511, 512]),
        "Disk": st.just(0),
        "GPUs": st.just(1),
        "State": st.sampled_from(["Drained", "Owner"]),
        "Draining": st.booleans(),
        "Start": st.booleans(),
    },
)


@st.composite
def machines(draw, number):
    host = f"node{number}.{draw(st.sampled_from(['a.org', 'b.org']))}"
    shared = {"LastHeardFrom": ads.NOW, "TotalCondorLoadAvg": draw(st.integers(0, 9)) / 2}
    if draw(st.booleans()):
        shared["CloudSite"] = draw(st.sampled_from(["North", "South"]))
    children = draw(CHILDREN)
    if draw(st.integers(0, 4)) == 0:
        static = enumerate(children, 1)
        return [ads.slot(f"slot{n}@{host}", **ads.busy(**shared) | slot) for n, slot in static]
    shared["PslotRollupInformation"] = draw(st.sampled_from([True, True, True, False, None]))
    cores = sum(child["Cpus"] for child in children) + draw(st.integers(0, 8))
    slots = ads.machine(host, cores, children, left=draw(LEFT), **shared)
    if draw(st.integers(0, 3)) == 0:
        slots += ads.machine(host, 64, draw(CHILDREN), "slot2", BackfillSlot=True, **shared)
    return slots


POOLS = st.integers(1, 6).flatmap(lambda count: st.tuples(*map(machines, range(count))))


def use_of(slot):
    starved = slot.get("PartitionableSlot") and (slot["Memory"] < 512 or slot["Disk"] == 0)
    rules = {
        "backfill": slot.get("BackfillSlot"),
        "claimed": slot["State"] == "Claimed",
        "draining": slot["State"] == "Drained" or slot.get("Draining"),
        "unavailable": slot["State"] != "Unclaimed" or slot.get("Start") is False,
        "stranded": starved,
        "available": True,
    }
    return next(use for use, fits in rules.items() if fits)


def assert_equals_a_full_scan(reading, slots):
    def amount(name, *uses):
        return sum(slot.get(name, 0) for slot in slots if use_of(slot) in uses)

    uses = ("claimed", "available", "stranded", "draining", "unavailable")
    cores = reading["cores"]
    assert [cores[use] for use in uses] == [amount("Cpus", use) for use in uses]
    assert cores["total"] == sum(cores[use] for use in uses)
    backfill = [s for s in slots if use_of(s) == "backfill" and s["State"] == "Claimed"]
    assert cores["backfill"] == sum(slot["Cpus"] for slot in backfill)
    for key, name in (("memory_mib", "Memory"), ("disk_kib", "Disk"), ("gpus", "GPUs")):
        assert reading[key] == {"total": amount(name, *uses), "claimed": amount(name, "claimed")}
    assert reading["slots"]["by_state"] == Counter(slot["State"].lower() for slot in slots)
    assert reading["machines"] == len({slot["Machine"] for slot in slots})
    assert reading["machine_domains"] == Counter(s["Machine"].partition(".")[2] for s in slots)
    activities = sum((Counter(site["by_activity"]) for site in reading["sites"]), Counter())
    assert activities == Counter(slot["Activity"].lower() for slot in slots if slot["Cpus"])
    assert reading["warnings"] == ["no schedds are advertised"]


def count_underused(slots):
    busy = [slot for slot in slots if slot["Activity"] == "Busy"]
    settled = [slot for slot in busy if ads.NOW - slot["EnteredCurrentActivity"] >= 120]
    return sum(slot["CondorLoadAvg"] < slot["Cpus"] / 2 for slot in settled)


def read(*source):
    """In this process, because a hundred interpreters would take too long to start."""
    with redirect_stdout(io.StringIO()) as output:
        assert pool_reporter.main([*source, "--env", "/dev/null", "--print"]) == 0
    assert len(output.getvalue()) <= 64 * 1024
    return figures_of(json.loads(output.getvalue())["reading"])


def test_the_quick_reading_equals_a_full_scan_in_any_order(condor, tmp_path):
    bindings()  # loaded here, the children inherit them with the test pool's configuration
    dump = tmp_path / "pool.ads"

    @settings(max_examples=50)
    @given(POOLS.filter(any), st.randoms(use_true_random=False))
    def check(pool, random):
        slots = [slot for machine in pool for slot in machine]
        dump.write_text(ads.as_long(random.sample(slots, len(slots))))
        with Pool(condor) as collector:
            collector.advertise(slots)
            quick = read("--collector", collector.address)
            detailed = read("--collector", collector.address, "--detail")
        assert_equals_a_full_scan(quick, slots)
        assert detailed["load"]["underused_slots"] == count_underused(slots)
        assert read("--ads", str(dump)) == quick
        assert read("--ads", str(dump), "--detail")["load"] == detailed["load"]

    check()
