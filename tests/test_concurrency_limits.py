"""A refusal at a concurrency limit holds for the jobs that wait, whichever job carries it."""

import time

import pytest

from support.analysis import analyze, machine, ours, running

ROOM = [*running("a", 4, [{}] * 4), *machine("b", 64)]
DB = {"concurrency_limits": "db"}


def refused(ago, reason="concurrency limit db reached "):
    return {"+LastRejMatchReason": f'"{reason}"', "+LastRejMatchTime": int(time.time()) - ago}


@pytest.fixture
def rows(start_collector, queue):
    def read(running, group="group_sphenix"):
        reading = analyze(start_collector([*ROOM, queue.ad, ours(9, running=running)]), group=group)
        causes = reading["queue"]["analysis"]["causes"]
        return [(row["jobs"], row["obstacle"], bool(row["clear_seconds"])) for row in causes]

    return read


@pytest.mark.parametrize("group", ["group_sphenix", None])
def test_a_running_job_of_another_cluster_can_carry_it(queue, rows, group):
    queue.run(4, **DB, **refused(60))
    queue.add(9, waited=600, **DB)
    queue.add(3, waited=600, request_memory=512)
    assert rows(4, group) == [(9, "concurrency_limit", True), (3, None, True)]


def test_but_not_from_before_these_jobs_waited(queue, rows):
    queue.run(4, **DB, **refused(9000))
    queue.add(9, **DB)
    assert rows(4) == [(9, None, False)]


def test_a_newer_refusal_of_another_kind_ends_it(queue, rows):
    queue.run(4, **DB, **refused(60))
    queue.add(9, waited=600, **DB, **refused(30, "no match found "))
    assert rows(4) == [(9, None, False)]


@pytest.mark.parametrize(("holders", "has_time"), [(0, False), (1, False), (2, True)])
def test_there_is_a_time_only_if_half_of_the_running_jobs_hold_the_limit(
    queue, rows, holders, has_time
):
    queue.run(4 - holders)
    if holders:
        queue.run(holders, **DB)
    queue.add(9, **DB, **refused(0))
    assert rows(4) == [(9, "concurrency_limit", has_time)]
