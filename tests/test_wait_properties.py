"""On generated pools, every waiting job gets one reason, whatever the order of the ads."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from support import ads
from support.ads import NOW
from support.command import read_in_process
from support.daemons import bindings

HEARD = st.sampled_from([{"LastHeardFrom": NOW - age} for age in (0, 0, 0, 300, 700)])
COUNT = st.integers(0, 40)
GROUPS = ["lab", "lab.a", "lab.a.x", "Sim", "group_b"]
SCHEDDS = ["s1", "s2", "s3"]


@st.composite
def pools(draw):
    pool = [ads.slot(**ads.busy(Cpus=draw(st.sampled_from([0, 1, 90]))))]
    for number in range(draw(st.integers(0, 3))):
        sizes = {"Cpus": draw(st.integers(0, 8)), "Memory": draw(st.sampled_from([9, 999, 9999]))}
        sizes["Start"] = draw(st.booleans())
        pool.append(ads.slot(f"slot1@n{number}", PartitionableSlot=draw(st.booleans()), **sizes))
    for name in SCHEDDS:
        recent = {"RecentJobsStarted": draw(COUNT), "RecentJobsExited": draw(COUNT)}
        limits = {"ShadowsRunning": draw(COUNT), "MaxJobsRunning": 35, "RecentStatsLifetime": 700}
        pool.append(ads.schedd(name, **recent, **limits))
    pool.append({"MyType": draw(st.sampled_from(["Collector", "DaemonMaster"]))})
    for negotiator in draw(st.sets(st.sampled_from(["n1", "n2"]))):
        age, period = draw(st.sampled_from([0, 500, 900])), draw(st.sampled_from([5, 60]))
        pool.append(ads.negotiator(NOW - age, period, Name=negotiator))
        for name in draw(st.sets(st.sampled_from(["<none>", *GROUPS]))):
            surplus = draw(st.sampled_from(["no", "byquota"]))
            pool.append(ads.group(name, draw(COUNT), surplus, NegotiatorName=negotiator))
    for number in range(draw(st.integers(0, 8))):
        group = draw(st.sampled_from([*GROUPS, "LAB", "GROUP_B", "group_B", "secret"]))
        sizes = draw(COUNT), draw(COUNT), draw(st.sampled_from([1, 1, 8]))
        pool.append(
            ads.submitter(f"{group}.secret{number}@x", *sizes, draw(st.sampled_from(SCHEDDS)))
        )
    return [ad | draw(HEARD) for ad in pool]


def test_the_reasons_add_up_in_any_order(tmp_path):
    bindings()  # loaded here, the workers inherit them
    dump, reasons_seen = tmp_path / "pool.ads", set()

    def read(pool):
        dump.write_text(ads.as_long(pool))
        return read_in_process("--ads", str(dump))

    @settings(max_examples=80)
    @given(pools(), st.randoms(use_true_random=False))
    def check(pool, random):
        reading = read(pool)
        wait = reading["queue"]["wait"]
        assert wait["jobs"] == sum(ad.get("IdleJobs", 0) for ad in pool)
        assert (
            wait["jobs"]
            == sum(wait["by_reason"].values())
            == sum(g["jobs"] for g in wait["groups"])
        )
        assert wait["by_reason"].get(wait["reason"], 0) == max(wait["by_reason"].values())
        assert "warnings" not in reading and "secret" not in json.dumps(reading)
        assert read(random.sample(pool, len(pool))) == reading
        reasons_seen.update(reason for reason, jobs in wait["by_reason"].items() if jobs)

    check()
    assert len(reasons_seen) == 8
