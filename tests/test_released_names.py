"""What a program that imports the module relies on, from each release."""

import gc
import json
import multiprocessing
import os
import re
import signal
import time

import pytest

import pool_reporter
from pool_reporter import Monitor, Settings, UsageError
from support.command import TOKEN
from support.host import FOREVER
from support.ingest import Ingest
from support.metrics import series_of


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """check_settings adds to the environment."""
    before = set(os.environ)
    for key in ("SWF_MONITOR_URL", "SWF_REPORT_TOKEN"):
        monkeypatch.delenv(key, raising=False)
    yield
    for key in os.environ.keys() - before:
        del os.environ[key]


def soon():
    return time.monotonic() + FOREVER


def settings_file(reporter, ingest, name):
    return str(reporter.save("".join(f"{k}={v}\n" for k, v in ingest.settings.items()), name))


def test_a_program_can_take_each_step_itself(reporter, dump):
    with Ingest() as ingest:
        path, env = str(dump[1]), settings_file(reporter, ingest, "a.env")
        flags = pool_reporter.parse_flags(["--ads", path, "--env", env, "--pool", "lab"])
        settings = pool_reporter.check_settings(flags, soon())
        monitor = Monitor(f"{ingest.url}/api/host-reports/lab/", TOKEN, (), False)
        assert settings == Settings(
            "lab", (), path, "cores", False, None, None, monitor, False, False, ()
        )
        record = pool_reporter.make_record(settings, soon())
        assert pool_reporter.post(record, monitor, soon()) is None
        assert "401" in pool_reporter.post(record, monitor._replace(token="wrong"), soon())
    assert type(record) is type(record["reading"]) is dict
    assert json.loads(ingest.bodies[0]) == json.loads(pool_reporter.as_json(record)) == record
    assert record["reporter_version"] == pool_reporter.__version__
    assert "40.0%" in pool_reporter.as_text(record)
    assert series_of(pool_reporter.as_prometheus(record))["queue_jobs idle"] == 7
    assert pool_reporter.domain_of("slot1@Node7.Example.org") == "example.org"


def test_printing_the_settings_does_not_show_the_token():
    monitor = Monitor("https://monitor.test/", TOKEN, (), False)
    settings = Settings("lab", (), None, "slots", False, None, None, monitor, False, False, ())
    shown = f"{monitor} {monitor!r} {settings} {[settings]!r}"
    assert TOKEN not in shown and shown.count("https://monitor.test/") == 4


def test_a_record_can_be_made_in_a_pool_of_processes(dump):
    settings = Settings("lab", (), str(dump[1]), "slots", False, None, None, None, False, False, ())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        record = pool.apply(pool_reporter.make_record, (settings, soon()))
    assert record["reading"]["slots"]["total"] == 5


def test_a_bad_setting_raises_a_usage_error(dump):
    flags = pool_reporter.parse_flags(["--ads", str(dump[1]), "--env", os.devnull])
    with pytest.raises(UsageError, match="SWF_MONITOR_URL"):
        pool_reporter.check_settings(flags, soon())


def test_the_views_take_a_missing_part_for_unknown(reporter, dump):
    record = reporter(*dump, "--print").record
    del record["reading"]["queue"]["wait"], record["reading"]["openings"]
    assert not re.search("Waiting|opening", pool_reporter.as_text(record))
    assert "wait_jobs" not in series_of(pool_reporter.as_prometheus(record), "bnl-scdf")


def test_main_leaves_the_process_as_it_found_it(reporter, dump):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return dict(os.environ), handlers, gc.isenabled()

    before = state()
    with Ingest() as first, Ingest() as second:
        for pool, ingest in ("lab", first), ("bnl-scdf", second):
            env = settings_file(reporter, ingest, f"{pool}.env")
            assert pool_reporter.main(["--ads", str(dump[1]), "--env", env, "--pool", pool]) == 0
            assert state() == before
            assert [json.loads(body)["pool"] for body in ingest.bodies] == [pool]
