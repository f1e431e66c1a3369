"""A bug in the reporter is called a bug, and is not blamed on the pool."""

import pytest

from support.analysis import ours, running
from support.command import TOKEN

WITH_A_BUG = """
def bug(*arguments):
    raise KeyError("alice", "{token}")
pool_reporter.{function} = bug
"""


def plant_bug(reporter, function):
    reporter.run_first(WITH_A_BUG.format(function=function, token=TOKEN))


@pytest.mark.parametrize("function", ["domain_of", "summarise_queue"], ids=["worker", "summary"])
def test_a_bug_in_the_reading_is_delivered_and_traced(reporter, ingest, collector, function):
    plant_bug(reporter, function)
    result = reporter("--collector", collector.address, "--strict", "--quiet")
    assert result.status == 4
    assert "in bug" in result.stderr and "KeyError: ('alice', '[token]')" in result.stderr
    assert ingest.reading["error"].startswith("internal error (KeyError)")
    assert b"alice" not in ingest.bodies[0] and b"query failed" not in ingest.bodies[0]


def test_the_token_of_the_settings_file_is_hidden_when_nothing_is_posted(reporter, dump):
    reporter.save(f"SWF_REPORT_TOKEN={TOKEN}\n", ".swf-pool-reporter.env")
    plant_bug(reporter, "domain_of")
    result = reporter(*dump, "--print")
    assert result.status == 4 and "[token]" in result.stderr and "internal error" in result.stdout


@pytest.mark.parametrize("function", ["post", "trust_stores"], ids=["main process", "worker"])
def test_a_bug_in_the_delivery_exits_4_too(reporter, ingest, dump, function):
    plant_bug(reporter, function)
    result = reporter(*dump)
    assert result.status == 4 and "internal error" in result.stderr


def test_a_bug_in_a_view_does_not_stop_the_post(reporter, ingest, dump):
    plant_bug(reporter, "derive_metrics")
    assert reporter(*dump, "--textfile", "pool.prom").status == 4
    assert ingest.reading["slots"]["total"] == 5


IN_THE_MATCHING = """
    Matcher.with_room Matcher.stop_at Matcher.work_out PoolToMatch.sample JobToMatch.request
    expressions_of own_names
""".split()


@pytest.mark.parametrize("function", IN_THE_MATCHING)
def test_a_bug_in_the_matching_is_no_verdict(reporter, start_collector, queue, function):
    queue.add(1)
    queue.add(1, **{"MY.Requirements": False})
    pool = start_collector([*running("a", 2, [{}]), queue.ad, ours(2)])
    reporter.run_first(f"pool_reporter.{function} = lambda *_: max([])")
    result = reporter("--collector", pool.address, "--analyze", "--print")
    assert result.status == 4 and "internal error (ValueError)" in result.stdout
