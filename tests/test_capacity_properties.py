"""On generated pools, the plain run, --detail and a dump all equal a scan of the true slots."""

import time
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from support import ads
from support.command import read_in_process as read
from support.daemons import Pool

NOW = int(time.time()) + 10**6  # so that no ad falls silent, by a real collector's clock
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
        "EnteredCurrentActivity": st.sampled_from([NOW - age for age in (0, 119, 120, 9000)]),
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
        "Start": st.sampled_from([True, False, "Directly attached"]),
        "Requirements": st.booleans(),
        "Healthy": st.sampled_from([True, False, 0, 1]),
    },
)


def rarely(draw):
    return draw(st.integers(0, 3)) == 0


def add_faults(draw, slots):
    """Change a machine as real ones change, and return the old ads that the collector keeps."""
    parent, *children = slots
    if "ChildGPUs" in parent:
        parent["TotalSlotGPUs"] += draw(st.sampled_from([0, 0, 2]))  # taken offline
        parent["TotalSlotDisk"] += draw(st.sampled_from([0, 0, 5000]))  # filled by something else
    if children and rarely(draw):
        children[0]["Name"] = "data1_1@" + parent["Machine"]
    if children and rarely(draw):
        broken = children[-1]
        broken |= {"State": "Unclaimed", "Activity": "Idle", "SlotBrokenReason": "Hung"}
        for name in ("Cpus", "Memory", "GPUs"):
            broken |= {f"TotalSlot{name}": broken[name], name: 0}
            parent.get(f"Child{name}", [0])[-1] = 0
    if "ChildGPUs" in parent and rarely(draw):
        del parent["TotalSlot" + draw(st.sampled_from(["Cpus", "Memory", "Disk", "GPUs"]))]
    prefix, old = (
        parent["Name"].partition("@")[0],
        {"DaemonStartTime": NOW - 1000, "LastHeardFrom": NOW},
    )
    before_restart = [{}] * len(children) + (draw(CHILDREN) if rarely(draw) else [])
    return ads.machine(parent["Machine"], 64, before_restart, prefix, **old)[len(slots) :]


@st.composite
def machines(draw, number):
    """The slots of one machine, and its old ads."""
    host = f"node{number}.{draw(st.sampled_from(['a.org', 'b.org']))}"
    shared = {"LastHeardFrom": NOW, "TotalCondorLoadAvg": draw(st.integers(0, 9)) / 2}
    shared["DaemonStartTime"] = NOW - 1
    if draw(st.booleans()):
        shared["CloudSite"] = draw(st.sampled_from(["North", "South"]))
    children = draw(CHILDREN)
    if rarely(draw):
        static = enumerate(children * draw(st.integers(1, 2)), 1)
        return [ads.slot(f"slot{n}@{host}", **ads.busy(**shared) | slot) for n, slot in static], []
    rolls_up = shared["PslotRollupInformation"] = draw(st.sampled_from([True] * 4 + [False, None]))
    cores = sum(child["Cpus"] for child in children) + draw(st.integers(0, 8))
    prefix, lists = draw(st.sampled_from(["slot1", "gpu_1"])), rolls_up and not rarely(draw)
    slots = ads.machine(host, cores, children, prefix, draw(LEFT), lists, **shared)
    old_ads = add_faults(draw, slots)
    if rarely(draw):
        slots += ads.machine(host, 64, draw(CHILDREN), "slot2", BackfillSlot=True, **shared)
    return slots, old_ads


POOLS = st.integers(1, 6).flatmap(lambda count: st.tuples(*map(machines, range(count))))


def use_of(slot):
    starved = slot.get("PartitionableSlot") and (slot["Memory"] < 512 or slot["Disk"] == 0)
    closed = not all(
        slot.get(name, True) in (True, 1) for name in ("Start", "Requirements", "Healthy")
    )
    rules = {
        "backfill": slot.get("BackfillSlot"),
        "claimed": slot["State"] == "Claimed",
        "draining": slot["State"] == "Drained" or slot.get("Draining"),
        "unavailable": slot["State"] != "Unclaimed" or closed,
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
    settled = [slot for slot in busy if NOW - slot["EnteredCurrentActivity"] >= 120]
    return sum(slot["CondorLoadAvg"] < slot["Cpus"] / 2 for slot in settled)


def test_the_quick_reading_equals_a_full_scan_in_any_order(condor, tmp_path):
    dump = tmp_path / "pool.ads"

    @settings(max_examples=70)
    @given(POOLS.filter(lambda pool: pool[0][0]), st.randoms(use_true_random=False))
    def check(pool, random):
        slots = [slot for current, _ in pool for slot in current]
        every_ad = slots + [slot for _, old_ads in pool for slot in old_ads]
        dump.write_text(ads.as_long(random.sample(every_ad, len(every_ad))))
        with Pool(condor) as collector:
            collector.advertise(every_ad)
            quick = read("--collector", collector.address)
            detailed = read("--collector", collector.address, "--detail")
        assert_equals_a_full_scan(quick, slots)
        assert detailed["load"]["underused_slots"] == count_underused(slots)
        assert read("--ads", str(dump)) == quick == ads.without(detailed, "load", "jobs")
        assert read("--ads", str(dump), "--detail") == ads.without(detailed, "jobs")

    check()
