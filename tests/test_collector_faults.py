"""A collector that fails is reported, with the real reason, and on time."""

import re

import pytest

from support import ads
from support.command import assert_figures, impatient_config
from support.daemons import BASE_CONFIG
from support.relay import Relay, cut_halfway, drip, silent_to, slow_to_answer
from support.waiting import free, waiting

MANY_SLOTS = [ads.slot(f"slot{n}@node1.example.org") for n in range(500)]


@pytest.fixture
def delivered_error(reporter, ingest):
    def run(address, timeout=None):
        result = reporter("--collector", address, timeout=timeout)
        error = ingest.reading["error"]
        assert ingest.reading == {"collector": address, "error": error}
        assert error.startswith("startd query failed: ")
        assert result.status == 0
        assert result.stdout == f"reported, with an error in the reading: {error}\n"
        return error

    return run


def test_a_closed_port(delivered_error, closed_address):
    assert "connection refused" in delivered_error(closed_address)


def test_a_frozen_collector(delivered_error, collector):
    with collector.frozen():
        assert "timed out" in delivered_error(collector.address, timeout=3)


def test_a_dripping_reply(delivered_error, start_collector):
    with Relay(start_collector(MANY_SLOTS).address, drip) as relay:
        assert "timed out" in delivered_error(relay.address, timeout=3)


def test_only_our_own_time_out_ends_a_slow_query(reporter, collector):
    with Relay(collector.address, slow_to_answer(1.3, b"Machine")) as relay:
        result = reporter(
            "--collector", relay.address, "--print", "--strict", env=impatient_config()
        )
    assert (result.status, result.reading["slots"]["total"]) == (0, 5)


def test_a_reply_cut_halfway(delivered_error, start_collector):
    with Relay(start_collector(MANY_SLOTS).address, cut_halfway) as relay:
        assert "closed before the reply was complete" in delivered_error(relay.address)


def test_reading_is_denied(delivered_error, start_collector):
    assert "ALLOW_READ" in delivered_error(start_collector(DENY_READ="127.0.0.1").address)


def test_authentication_is_required(delivered_error, start_collector):
    collector = start_collector(
        SEC_READ_AUTHENTICATION="REQUIRED", SEC_READ_AUTHENTICATION_METHODS="PASSWORD, IDTOKENS"
    )
    assert "not authenticated" in delivered_error(collector.address)


def test_the_cure_for_a_pool_that_takes_anonymous_readers_works(reporter, start_collector):
    collector = start_collector(
        [ads.slot()],
        SEC_READ_AUTHENTICATION="REQUIRED",
        SEC_READ_AUTHENTICATION_METHODS="ANONYMOUS, FS",
    )
    arguments = "--collector", collector.address, "--print"
    stranger = {
        "CONDOR_CONFIG": reporter.save(
            BASE_CONFIG.read_text() + "SEC_CLIENT_AUTHENTICATION_METHODS = CLAIMTOBE\n", "config"
        )
    }
    error = reporter(*arguments, env=stranger).reading["error"]
    key, value = re.search(r"ANONYMOUS to (\w+), as in (\S+)", error).groups()
    reporter.save(f"{key}={value.replace('FS,', '')}\n", ".swf-pool-reporter.env")
    assert reporter(*arguments, env=stranger).reading["slots"]["total"] == 1


def test_an_empty_collector_is_no_error_but_is_not_passed_off_as_well(reporter, start_collector):
    result = reporter("--collector", start_collector().address, "--print", "--strict")
    assert result.status == 3 and "no slots are advertised" in result.stderr
    assert result.reading["claimed_fraction"] is None
    assert result.reading["warnings"] == ["no slots are advertised", "no schedds are advertised"]


def test_slots_stand_when_silence_follows(reporter, ingest, collector):
    with Relay(collector.address, silent_to(b"TotalIdleJobs")) as relay:
        result = reporter("--collector", relay.address, "--strict", "--detail", timeout=3)
    assert result.status == 3 and "schedd_error" in result.stderr
    assert ingest.reading["slots"]["total"] == 5
    assert "timed out" in ingest.reading["schedd_error"]
    assert not {"error", "queue", "groups", "jobs"} & set(ingest.reading)


def test_the_queue_stands_when_only_the_submitters_fail(reporter, collector):
    with Relay(collector.address, silent_to(b"WeightedIdleJobs")) as relay:
        reading = reporter("--collector", relay.address, "--print", timeout=3).reading
    assert reading["queue"]["idle"] == 7
    assert "groups" not in reading and "idle_cores" not in reading["queue"]
    assert "submitter query failed" in reading["warnings"][0]
    assert_figures(reading, {"queue.wait.reason": "unknown", "queue.wait.jobs": None})


def test_free_cores_are_unknown_when_the_query_for_closed_slots_fails(reporter, collector):
    with Relay(collector.address, silent_to(b"Healthy")) as relay:
        reading = reporter("--collector", relay.address, "--print", timeout=3).reading
    unknown = dict.fromkeys(["cores.available", "openings", "queue.wait.jobs"])
    assert_figures(reading, unknown | {"cores.claimed": 4, "queue.idle": 7})
    assert "slots that take no job" in reading["warnings"][0]


def test_collectors_are_tried_in_the_order_given(reporter, collector, start_collector):
    other = start_collector([ads.slot(), ads.schedd()])
    for first, second in ((collector, other), (other, collector)):
        reading = reporter("--collector", f"{first.address}, {second.address}", "--print").reading
        assert reading["collector"] == first.address and "warnings" not in reading


def test_dead_empty_and_frozen_collectors_are_passed_over(
    reporter, collector, start_collector, closed_address
):
    empty, frozen = start_collector(), start_collector()
    listed = [closed_address, empty.address, frozen.address, collector.address]
    with frozen.frozen():
        reading = reporter("--collector", ",".join(listed), "--print", timeout=5).reading
    assert (reading["collector"], reading["slots"]["total"]) == (collector.address, 5)
    assert len(reading["warnings"]) == 3
    for warning, address, why in zip(
        reading["warnings"], listed, ("refused", "empty", "timed out")
    ):
        assert address in warning and why in warning


def test_an_empty_collector_is_believed_when_no_other_answers(
    reporter, start_collector, closed_address
):
    empty = start_collector()
    reading = reporter("--collector", f"{empty.address},{closed_address}", "--print").reading
    assert (reading["collector"], reading["slots"]["total"]) == (empty.address, 0)


def test_warnings_are_capped_and_the_rest_counted(reporter, collector, closed_address):
    listed = ",".join([closed_address] * 10 + [collector.address])
    warnings = reporter("--collector", listed, "--print").reading["warnings"]
    assert (len(warnings), warnings[-1]) == (8, "3 more warnings are left out")


@pytest.mark.parametrize(
    ("asked_for", "warning", "reason"),
    [(b"SubtreeQuota", "accounting", "not_matched"), (b"CycleEnd0", "negotiator", "quota")],
)
def test_a_query_that_hangs_gives_no_reason_and_costs_nothing_else(
    reporter, start_collector, asked_for, warning, reason
):
    schedd = ads.schedd(idle=5, **start_collector().start_schedd())
    collector = start_collector([free(8), schedd, waiting(name="lab.u"), ads.group("lab", 0)])
    with Relay(collector.address, silent_to(asked_for)) as relay:
        reading = reporter("--collector", relay.address, "--print", "--detail", timeout=5).reading
    assert_figures(reading, {"queue.wait.reason": reason, "jobs.schedds_answered": 1})
    (given,) = reading["warnings"]
    assert given.startswith(f"{warning} query failed") and "timed out" in given


def test_a_clock_query_that_hangs_is_given_up_early_with_a_warning(reporter, collector):
    with Relay(collector.address, silent_to(b"time() <")) as relay:
        reading = reporter("--collector", relay.address, "--print", timeout=30).reading
    assert (
        reading["collect_seconds"] < reporter.timeout / 6 and reading["queue"]["wait"]["jobs"] == 7
    )
    (warning,) = reading["warnings"]
    assert "clock" in warning and "timed out" in warning
