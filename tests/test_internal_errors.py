"""A bug in the reporter is called a bug, and is not blamed on the pool."""

import pytest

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
