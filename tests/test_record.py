"""The record's keys, their rules, and its bounds."""

import json
import random
import re

import pytest

import pool_reporter
from support import ads
from support.ingest import parse_as_jsonb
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
    assert reading["claimed_fraction"] == 0.6
    assert reading["machine_domains"] == {"example.org": 5}
    counts = {"running": 3, "idle": 7, "held": 1}
    busiest = [
        {"name": "submit1.example.org", "starts_per_hour": None, "clear_seconds": None, **counts}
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


def test_rows_are_capped_with_ties_by_name_and_the_rest_counted(reporter):
    names = [f"{n:02}" for n in range(50)]
    pool = [ads.slot(f"slot1@node.d{n}") for n in names] + [ads.slot("slot2@node.d49")]
    pool += [ads.schedd(f"s{n}", idle=1) for n in names]
    pool += [ads.submitter(f"group_{n}.user@x", idle=1) for n in names]
    random.Random(1).shuffle(pool)
    reading = reporter.read(pool)
    largest = ["d49"] + [f"d{n}" for n in names[:23]]
    assert set(reading["machine_domains"]) == set(largest)
    assert [site["name"] for site in reading["sites"]] == largest
    assert [row["name"] for row in reading["groups"]] == [f"group_{n}" for n in names[:24]]
    assert [row["name"] for row in reading["queue"]["busiest"]] == [f"s{n}" for n in names[:40]]
    assert [reading[f"{key}_other"] for key in ("machine_domains", "sites", "groups")] == [26] * 3
    assert reading["queue"]["idle"] == reading["queue"]["idle_cores"] == 50


def test_a_site_is_named_by_cloudsite_then_glidein_site_then_domain(reporter):
    pool = [
        ads.slot("s@a.example.org", Cpus=3, CloudSite="Cloud", GLIDEIN_Site="Glide"),
        ads.slot("s@b.example.org", Cpus=2, GLIDEIN_Site="Glide"),
        *ads.machine("c.example.org", 1, [{}]),
    ]
    sites = reporter.read(pool)["sites"]
    assert [site["name"] for site in sites] == ["cloud", "glide", "example.org"]
    assert sites[2]["by_activity"] == {"busy": 1}  # the parent has no core left


def test_groups_add_up_over_schedds_and_hide_users(reporter):
    pool = [
        ads.submitter("group_a.first@x", running=1, idle=2, cores=8),
        ads.submitter("group_a.sub.second@x", running=1, at="submit2.example.org"),
        ads.submitter("group_gone.third@x"),
        ads.submitter("group_fourth@example.org", idle=1),
        ads.submitter("fifth.sixth@example.org", idle=1),
    ]
    groups = reporter.read(pool)["groups"]
    assert [(g["name"], g["running_cores"], g["idle_cores"]) for g in groups] == [
        ("group_a", 9, 16),
        ("other", 0, 2),
    ]


def test_groups_that_no_accounting_ad_knows_are_matched_in_any_case(read_both_ways):
    names = ["group_ATLAS.a", "GROUP_atlas.b.c", "cms.first.last", "CMS.sub.x", "cms", "lhcb.y"]
    pool = [ads.slot(), *(ads.submitter(f"{name}@x.org", running=1) for name in names)]
    pool += [ads.group("Cms"), ads.group("Cms.sub"), ads.group("lhcb", IsAccountingGroup=False)]
    groups = read_both_ways(pool)["groups"]
    assert {g["name"]: g["running"] for g in groups} == {"group_ATLAS": 2, "Cms": 2, "other": 2}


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


def assert_small_and_valid(ingest, count):
    (body,) = ingest.bodies
    reading = parse_as_jsonb(body)["reading"]
    assert len(body) <= 64 * 1024
    assert sum(reading["slots"]["by_state"].values()) == reading["slots"]["total"] == 2 * count
    assert reading["queue"]["schedds"] == count


def test_a_hostile_pool_gives_a_small_valid_record(reporter, ingest, start_collector):
    pool = [ad for ad in ads.hostile_pool('\x1b\t"\U0001f600', 2000) if ad["MyType"] != "Job"]
    assert reporter("--collector", start_collector(pool).address).status == 0
    assert_small_and_valid(ingest, 2000)
    assert ingest.reading["sites_other"] > 1900 and ingest.reading["groups_other"] == 1976


@pytest.mark.parametrize("letter", ["\0\n\\", "\udcff", "\ud800"], ids=ascii)
def test_so_does_text_that_only_a_dump_can_hold(reporter, ingest, letter):
    path = reporter.save(ads.as_json(ads.hostile_pool(letter, 100)))
    assert reporter("--ads", path, "--detail").status == 0
    assert_small_and_valid(ingest, 100)


def test_the_worst_case_fits_with_every_warning_at_full_length(reporter, ingest):
    reporter(
        "--ads",
        reporter.save(ads.as_json(ads.hostile_pool("x", 400))),
        "--detail",
        "--group",
        "group_1" + "x" * 300,
    )
    sentences = pool_reporter.MAX_WARNINGS + 1  # and `collector`
    room_for_history = 1024
    assert ingest.reading["queue"]["ours"]["clear_seconds"]
    assert ingest.reading["sites"][0]["by_activity"]["other"]
    padding = sentences * pool_reporter.MAX_SENTENCE_BYTES + room_for_history
    assert len(ingest.bodies[0]) + padding <= 64 * 1024
