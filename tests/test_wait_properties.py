"""On generated pools, every waiting job gets one reason, whatever the order of the ads."""

import json
from functools import partial
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from support import ads
from support.ads import NOW
from support.command import read_in_process

GROUPS = ["lab", "lab.a", "lab.a.x", "Sim", "group_b"]
SCHEDDS = ["s1", "s2", "s3"]


def generated_pool(random):
    """Drawn evenly, since Hypothesis's own draws favour small values and miss some reasons."""
    pick, count = random.choice, partial(random.randrange, 40)
    pool = [ads.slot(**ads.busy(Cpus=pick([1, 90]))), {"MyType": pick(["Collector", "Other"])}]
    for number in range(pick([0, 1, 3])):
        sizes = {"Cpus": pick([2, 8]), "Memory": pick([9, 999, 9999]), "Start": pick([True, False])}
        pool.append(ads.slot(f"slot1@n{number}", PartitionableSlot=pick([True, False]), **sizes))
    for name in SCHEDDS:
        recent = {"RecentJobsStarted": count(), "RecentJobsExited": count()}
        limits = {"ShadowsRunning": count(), "MaxJobsRunning": 35, "RecentStatsLifetime": 700}
        pool.append(ads.schedd(name, **recent, **limits))
    for negotiator in pick([[], ["n1"], ["n1", "n2"]]):
        failed = {"LastNegotiationCycleSubmittersFailed0": "lab.secret0@x, secret.secret1@x"}
        pool.append(
            ads.negotiator(NOW - pick([0, 0, 500, 900]), pick([5, 60]), Name=negotiator, **failed)
        )
        pool.append(
            ads.user("secret.secret2@x", ceiling=count(), used=count())
            | {"NegotiatorName": negotiator}
        )
        for name in random.sample(["<none>", *GROUPS], pick([0, 3, 6])):
            pool.append(
                ads.group(name, count(), pick(["no", "byquota"]), NegotiatorName=negotiator)
            )
    for number in range(pick([0, 3, 8])):
        name = pick([*GROUPS, "LAB", "GROUP_B", "group_B", "secret"]) + f".secret{number}@x"
        pool.append(ads.submitter(name, pick([0, 5, 30]), count(), pick([1, 1, 8]), pick(SCHEDDS)))
        for job in range(pick([0, 4])):
            started = ads.busy(AccountingGroup=name, JobStart=NOW - count())
            pool.append(ads.slot(f"slot{job}@busy{number}", **started))
    return [ad | {"LastHeardFrom": NOW - pick([0, 0, 0, 300, 700])} for ad in pool]


def test_the_reasons_add_up_in_any_order(tmp_path):
    dump, reasons_seen = tmp_path / "pool.ads", set()

    def read(pool):
        dump.write_text(ads.as_long(pool))
        return read_in_process("--ads", str(dump), "--group", "other")

    @settings(max_examples=120)
    @given(st.integers().map(Random))
    def check(random):
        pool = generated_pool(random)
        reading = read(pool)
        wait = reading["queue"]["wait"]
        heard = {ad["Name"]: ad["LastHeardFrom"] for ad in pool if ad["MyType"] == "Scheduler"}
        submitters = [ad for ad in pool if ad["MyType"] == "Submitter"]
        current = [ad for ad in submitters if heard[ad["ScheddName"]] - ad["LastHeardFrom"] <= 360]
        assert wait["jobs"] == sum(ad["IdleJobs"] for ad in current)
        assert all(
            g["running_cores"] and g["starts_per_hour"]
            for g in wait["groups"]
            if g["clear_seconds"]
        )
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
    assert len(reasons_seen) == 9
