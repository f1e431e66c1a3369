"""The record's keys and their rules."""

import json
import re

import pytest

import pool_reporter
from support import ads
from support.metrics import series_of


def test_the_old_keys_keep_their_names_and_meanings(reporter, collector):
    result = reporter("--collector", collector.address, "--print")
    record, reading = result.record, result.reading
    assert result.stdout == json.dumps(record, indent=2, sort_keys=True) + "\n"
    assert set(record) == {"pool", "collected_at", "reporter_version", "reading"}
    assert (record["pool"], record["reporter_version"]) == ("bnl-scdf", pool_reporter.__version__)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", record["collected_at"])
    assert reading["collector"] == collector.address
    assert reading["slots"] == {
        "total": 5,
        "claimed": 3,
        "unclaimed": 2,
        "by_state": {"claimed": 3, "unclaimed": 2},
    }
    assert (reading["cores"]["total"], reading["cores"]["claimed"]) == (10, 4)
    assert reading["claimed_fraction"] == 0.4
    assert reading["machine_domains"] == {"example.org": 5}
    counts = {"running": 3, "idle": 7, "held": 1}
    busiest = [
        {"name": "submit1.example.org", **counts}
        | dict.fromkeys(["starts_per_hour", "clear_seconds", "clear_range_seconds"])
    ]
    assert reading["queue"].items() >= {"schedds": 1, "busiest": busiest, **counts}.items()
    assert reading["collect_seconds"] >= 0
    assert not {"error", "schedd_error", "warnings", "machine_domains_other"} & set(reading)
    assert not {"load", "jobs"} & set(reading)


def test_domains_follow_the_monitors_rule(reporter):
    machines = ["a@b@ Node1.Example.ORG ", "compute34", "compute7", "1234", "x.y.z", ""]
    reading = reporter.read([ads.slot(f"s{n}", Machine=m) for n, m in enumerate(machines)])
    assert reading["machine_domains"] == {
        "example.org": 1,
        "compute": 2,
        "1234": 1,
        "y.z": 1,
        "": 1,
    }


def test_the_longest_dns_name_stays_whole(reporter):
    domain = ".".join(["d" * 63] * 3 + ["d" * 61])
    reading = reporter.read([ads.slot(f"slot1@n.{domain}"), ads.schedd(domain)])
    assert list(reading["machine_domains"]) == [reading["queue"]["busiest"][0]["name"]] == [domain]


def test_a_site_is_named_by_cloudsite_then_glidein_site_then_domain(reporter):
    pool = [
        ads.slot("s@a.example.org", Cpus=3, CloudSite="Cloud", GLIDEIN_Site="Glide"),
        ads.slot("s@b.example.org", Cpus=2, GLIDEIN_Site="Glide"),
        *ads.machine("c.example.org", 1, [{}]),
    ]
    sites = reporter.read(pool)["sites"]
    assert [site["name"] for site in sites] == ["cloud", "glide", "example.org"]
    assert sites[2]["by_activity"] == {"busy": 1}  # the parent has no core left


@pytest.mark.parametrize("schedds", [[], [ads.schedd(idle="x")]], ids=["none", "unreadable"])
def test_a_queue_that_no_schedd_gives_is_unknown(reporter, schedds):
    arguments = "--ads", reporter.save([ads.slot(), *schedds]), "--pool", "lab"
    queue = reporter(*arguments, "--print").reading["queue"]
    assert (queue["idle"], queue["idle_cores"]) == (0, None)
    assert "slots claimed, queue unknown" in reporter(*arguments, "--no-post").stdout
    series = series_of(reporter(*arguments, "--print", "prometheus").stdout)
    assert series["part_up queue"] == 0 and not {"queue_jobs idle", "queue_idle_cores"} & set(
        series
    )


def test_what_is_unknown_is_null(reporter):
    pool = [
        ads.without(ads.slot(), "Memory", "State"),
        ads.schedd(idle=4, TotalHeldJobs="x"),
        ads.without(ads.submitter("group_a.user@x", idle=4), "WeightedIdleJobs"),
    ]
    reading = reporter.read(pool)
    assert reading["memory_mib"] == {"total": None, "claimed": 0}  # no slot is claimed
    assert reading["groups"][0]["idle_cores"] is None
    assert reading["slots"]["by_state"] == {"unknown": 1}
    assert reading["queue"]["idle_cores"] is reading["queue"]["busiest"][0]["held"] is None
