"""The record stays within 64 KiB, whatever the pool."""

import json
import random
from typing import get_args, get_origin, get_type_hints

import pytest

import pool_reporter
from support import ads
from support.ingest import parse_as_jsonb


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
    # A dump has no analysis. Each name in a row is bounded, and each number has at most 20 digits.
    row = dict.fromkeys(pool_reporter.KindRow.__annotations__, "x" * 20)
    row["name"] = "x" * (pool_reporter.MAX_SCHEDD_BYTES + 25)
    row["group"] = "x" * pool_reporter.MAX_SHORT_NAME_BYTES
    row["attributes"] = ["x" * pool_reporter.MAX_ATTRIBUTE_BYTES] * pool_reporter.MAX_ATTRIBUTES
    kinds_and_causes = [row] * 2 * pool_reporter.MAX_KINDS
    analysis = len(json.dumps(kinds_and_causes)) + 2 * pool_reporter.MAX_SENTENCE_BYTES
    padding = sentences * pool_reporter.MAX_SENTENCE_BYTES + room_for_history + analysis
    rows = ingest.reading["sites"], ingest.reading["groups"]
    can_give_way = len(json.dumps([*rows, ingest.reading["queue"]["busiest"]]))
    rough = len(json.dumps({"low": 2**53, "high": 2**53})) - len("null")
    padding += rough * (2 * pool_reporter.MAX_KINDS + ingest.bodies[0].count(b"range_seconds"))
    assert len(ingest.bodies[0]) + padding - can_give_way <= 64 * 1024


def test_the_smallest_sites_give_way_where_the_caps_are_not_enough(read_ads, monkeypatch):
    pool = [ads.slot(f"slot1@n.d{n}", Cpus=n) for n in range(1, 10)]
    monkeypatch.setattr(pool_reporter, "MAX_READING_BYTES", len(json.dumps(read_ads(pool))))
    reading = read_ads(pool)  # larger, by the name of its file
    kept = [site["cores"] for site in reading["sites"]]
    assert (
        0 < reading["sites_other"] == 9 - len(kept) < 9
        and kept == list(range(9, 0, -1))[: len(kept)]
    )


def test_then_the_smallest_groups_do(read_ads, monkeypatch):
    monkeypatch.setattr(pool_reporter, "MAX_READING_BYTES", 0)
    reading = read_ads(ads.small_pool())
    assert [reading[key] for key in ("sites", "groups", "groups_other")] == [[], [], 1]


def collections_in(part, values):
    """Each declared list or dict, with its Figure and its value if the record has one."""
    hints = get_type_hints(part)
    for key, kind, figure in pool_reporter.figures_in(part):
        value = values.get(key)
        outer = [get_origin(hint) or hint for hint in (hints[key], *get_args(hints[key]))]
        if {list, dict} & set(outer):
            yield key, figure, value
        if hasattr(kind, "__total__"):
            for row in (value or [{}]) if list in outer else [value or {}]:
                yield from collections_in(kind, row)


def test_every_list_and_dict_declares_a_cap():
    caps = [(key, figure.cap) for key, figure, _ in collections_in(pool_reporter.Record, {})]
    assert len(caps) >= 15 and [key for key, cap in caps if not cap] == []


@pytest.mark.parametrize("value", [lambda n: f"{n}" + "x" * 300, int], ids=["texts", "numbers"])
def test_each_cap_holds_when_every_attribute_that_is_read_varies(read_ads, value):
    """An attribute that joins a projection is varied here with no change to this test."""
    slot = pool_reporter.SLOT_ATTRIBUTES + pool_reporter.LOAD_ATTRIBUTES
    job = pool_reporter.USAGE_ATTRIBUTES + pool_reporter.QUEUE_ATTRIBUTES
    attributes = {"machine": slot, "job": job} | {
        query.my_type: pool_reporter.attributes_read_by(query.read)
        for query in pool_reporter.QUERIES.values()
    }
    pool = [
        {name: value(n) for name in attributes[ad["MyType"].lower()]} | ad
        for n, ad in enumerate([*ads.hostile_pool("x", 100), *map(ads.idle_job, range(100))])
    ]
    reading = read_ads(ads.as_json(pool), "--detail")
    for key, figure, entries in collections_in(pool_reporter.Reading, reading):
        assert len(entries or ()) <= figure.cap, key
    assert len(json.dumps(reading)) <= 64 * 1024


def test_the_smallest_schedds_give_way_last(read_ads, monkeypatch):
    pool = [ads.slot(), *(ads.schedd(f"s{n}", idle=n) for n in range(40))]
    monkeypatch.setattr(pool_reporter, "MAX_READING_BYTES", len(json.dumps(read_ads(pool))) - 999)
    reading = read_ads(pool)
    rows = reading["queue"]["busiest"]
    assert reading["sites"] == [] and 20 < len(rows) < 40 and rows[0]["name"] == "s39"
