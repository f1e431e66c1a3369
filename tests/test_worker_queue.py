"""The order of WorkerQueue's tasks and their shares of the time, with plain generators."""

import time

import pytest

import pool_reporter
from pool_reporter import TIMED_OUT, TURNS_SHARE, WorkerQueue
from support.host import FOREVER, on_this_host


def task(seconds, speaks_at=0):
    """It yields when it started, unless it stays silent for longer than it is let run."""

    def run():
        started = time.monotonic()
        time.sleep(speaks_at)
        yield started
        time.sleep(seconds)

    return run


QUICK, HANGS, SILENT = task(0), task(FOREVER), task(0, speaks_at=FOREVER)


@pytest.fixture
def whole():
    return on_this_host(2)


def run(tasks, seconds, at_once):
    """Return each task's failure, and the share of the time at which it started."""
    began = time.monotonic()
    outcomes = WorkerQueue(tasks, began + seconds, at_once, None).run()
    starts = [(values[0] - began) / seconds if values else None for values, _ in outcomes]
    return [failure for _, failure in outcomes], starts


def test_tasks_start_in_order_and_a_quick_one_passes_its_turn_on():
    failures, starts = run([QUICK] * 6, FOREVER, at_once=1)
    assert failures == [""] * 6 and starts == sorted(starts)
    assert starts[-1] < TURNS_SHARE / 6


def test_every_task_has_its_turn_within_the_share_and_then_runs_on(whole):
    failures, starts = run([HANGS] * 5 + [task(whole * 0.3)], whole, at_once=2)
    assert failures == [TIMED_OUT] * 5 + [""]
    turn = TURNS_SHARE / 3
    assert [int(start / turn) for start in starts] == [0, 0, 1, 1, 2, 2]
    assert TURNS_SHARE + 0.3 < 1 and starts[-1] > 0.2  # a slow task has had a fair turn


def test_a_silent_worker_gives_way_before_one_that_has_answered(whole, monkeypatch):
    monkeypatch.setattr(pool_reporter, "MAX_WORKERS", 2)
    failures, starts = run([task(whole * 0.6), SILENT, HANGS], whole, at_once=1)
    assert failures == ["", TIMED_OUT, TIMED_OUT] and starts[0] < TURNS_SHARE / 3
    assert starts[2] < 0.6


def test_the_worker_quiet_for_longest_gives_way_and_is_tried_again_last(whole, monkeypatch):
    monkeypatch.setattr(pool_reporter, "MAX_WORKERS", 2)
    _, (first, second, third, fourth) = run([HANGS, HANGS, QUICK, QUICK], whole, at_once=1)
    assert second < third < fourth < first < 0.9


def test_a_second_try_ends_no_other_worker(whole, monkeypatch):
    monkeypatch.setattr(pool_reporter, "MAX_WORKERS", 1)
    failures, (first, second) = run([HANGS, task(whole * 0.4)], whole, at_once=1)
    assert failures == [TIMED_OUT, ""] and second < 0.4 and first > second + 0.4


def test_a_second_try_that_gets_less_far_loses_nothing(whole, monkeypatch, tmp_path):
    def only_once():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            yield time.monotonic()
        time.sleep(FOREVER)

    monkeypatch.setattr(pool_reporter, "MAX_WORKERS", 1)
    failures, starts = run([only_once, QUICK], whole, at_once=1)
    assert failures == [TIMED_OUT, ""] and starts[0] < starts[1]


def test_few_workers_are_silent_at_once(whole, monkeypatch):
    monkeypatch.setattr(pool_reporter, "MAX_SILENT_WORKERS", 1)
    _, starts = run([task(0, speaks_at=whole * 0.3), QUICK], whole, at_once=1)
    assert starts[1] < starts[0]  # the first was ended, and started again
