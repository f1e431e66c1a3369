"""A host that is short of memory, processes or file descriptors."""

import json
import sys

import pytest

from support import ads
from support.daemons import IS_ROOT
from support.host import on_this_host

# The limit is set once the interpreter has started, since Python's own errors are not ours.
LIMITED = """
import os, resource, sys, pool_reporter
name, limit = sys.argv.pop(1), int(sys.argv.pop(1))
if name == "RLIMIT_AS":
    limit = limit * 2**20 + int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
if name == "RLIMIT_NPROC":
    # Root is exempt. The new user has no other process, and cannot read root's Python.
    import htcondor2, dotenv.parser, ctypes, locale, shutil, encodings.utf_8_sig
    os.setuid(200_000 + os.getpid())
resource.setrlimit(getattr(resource, name), (limit, limit))
sys.exit(pool_reporter.main())
"""
needs_root = pytest.mark.skipif(not IS_ROOT, reason="it needs a user with no other process")


@pytest.fixture
def run_limited(reporter):
    def run(name, limit, *arguments):
        reporter.command = [sys.executable, "-c", LIMITED, name, str(limit)]
        return reporter(*arguments)

    return run


@pytest.mark.parametrize(
    ("name", "limits", "cause"),
    [
        ("RLIMIT_NOFILE", range(4, 24), "file descriptors"),
        ("RLIMIT_AS", range(1, 100, 6), "memory"),
    ],
)
def test_every_limit_is_enough_or_is_named(
    reporter, ingest, collector, run_limited, name, limits, cause
):
    reporter.save("A=b\n", ".swf-pool-reporter.env")
    statuses = set()
    for limit in limits:
        result = run_limited(name, limit, "--collector", collector.address, "--strict")
        statuses.add(result.status)
        assert result.status == 0 or cause in result.stderr, (limit, result.stderr)
        assert "pip install" not in result.stderr and "settings file" not in result.stderr
    assert {0, 1} <= statuses <= {0, 1, 3}


@pytest.mark.parametrize(
    ("mebibytes", "status", "cause"), [(8, 3, "out of memory"), (500, 4, "a bug in pool-reporter")]
)
def test_a_system_error_is_a_shortage_only_while_memory_is_short(
    reporter, closed_address, mebibytes, status, cause
):
    """Python 3.11 raises one at a few limits, which move with every change to the imports."""
    fault = "def fail(*_): raise SystemError\npool_reporter.take_reading = fail\n"
    program = LIMITED.replace("sys.exit(", f"{fault}sys.exit(")
    reporter.command = [sys.executable, "-c", program, "RLIMIT_AS", str(mebibytes)]
    result = reporter("--collector", closed_address, "--print", "--strict")
    assert result.status == status and cause in result.stderr


def test_a_worker_with_no_memory_for_its_last_message_does_not_blame_the_settings(
    reporter, closed_address
):
    reporter.save("A=b\n", ".swf-pool-reporter.env")
    reporter.run_first("pool_reporter.FinalMessage.__reduce__ = lambda _: bytes(2**60)")
    result = reporter("--collector", closed_address, "--print")
    assert result.status == 1 and "out of memory" in result.stderr


@pytest.mark.parametrize("descriptors", [64, 24])
def test_silent_schedds_give_way_when_descriptors_are_few(
    run_limited, start_collector, silent_address, descriptors
):
    location = start_collector().start_schedd()
    schedds = [ads.schedd(f"silent{n}", MyAddress=f"<{silent_address}>") for n in range(16)]
    schedds += [ads.schedd(f"healthy{n}", idle=1, **location) for n in range(3)]
    arguments = "--collector", start_collector([ads.slot(), *schedds]).address, "--detail"
    result = run_limited(
        "RLIMIT_NOFILE", descriptors, *arguments, "--print", "--timeout", on_this_host(5)
    )
    assert result.reading["jobs"]["ended"]["schedds_answered"] == 3


@needs_root
def test_no_process_can_be_started(run_limited, collector):
    result = run_limited("RLIMIT_NPROC", 1, "--collector", collector.address, "--print")
    assert result.status == 1 and "more processes" in result.stderr
    assert "settings" not in result.stderr


@needs_root
def test_one_process_at_a_time_is_enough(run_limited, start_collector):
    location = start_collector().start_schedd()
    collector = start_collector([ads.slot(), *(ads.schedd(f"s{n}", **location) for n in range(9))])
    arguments = "--collector", collector.address, "--env", "/dev/null", "--detail", "--print"
    result = run_limited("RLIMIT_NPROC", 2, *arguments, "--strict")
    assert (result.status, result.stderr) == (0, "")
    assert json.loads(result.stdout)["reading"]["jobs"]["schedds_answered"] == 9
