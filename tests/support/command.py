"""Run the command as a user would, and hold every run to what all of them promise."""

import importlib
import io
import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pool_reporter
from support.ads import as_long
from support.daemons import BASE_CONFIG, bindings, major_version, wait_for
from support.host import FOREVER, on_this_host
from support.relay import Relay

PROJECT = Path(__file__).parents[2]
TOKEN = "9f2c41d07be35a68c1e4f0937d2b6a5c8e7f1b30"
SLACK_SECONDS = 1  # for the interpreter to start and stop


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def record(self):
        assert self.status in (0, 3), self.stderr
        return json.loads(self.stdout)

    @property
    def reading(self):
        return self.record["reading"]


def figures_of(reading):
    """Less what differs between two readings of one pool."""
    return {k: v for k, v in reading.items() if k not in ("collector", "collect_seconds")}


def timeless(reading):
    """With no ages, which a collector counts to now and a dump to its newest ad."""
    return json.loads(re.sub(r'(age_seconds": )[\d.]+', r"\g<1>0", json.dumps(reading)))


def read_in_process(*source):
    """For tests of rules, where hundreds of interpreters would take too long to start."""
    assert source[0] == "--ads" or source[1].startswith("127.0.0.1:")
    bindings()  # loaded here, these are inherited by the workers
    for name in "ctypes", "dotenv.parser", "gzip":
        importlib.import_module(name)
    with redirect_stdout(io.StringIO()) as output:
        usual = "--env", "/dev/null", "--print", "--timeout", str(FOREVER)
        assert pool_reporter.main([*usual, *source]) == 0
    return figures_of(json.loads(output.getvalue())["reading"])


def assert_figures(reading, expected):
    """Compare figures by their paths.

    In a list a step names a row. None means unknown, and a list of two numbers is a range.
    """

    def step(node, name):
        if isinstance(node, list):
            node = {row["name"]: row for row in node}
        return None if node is None else node.get(name)

    def found(path, wanted):
        value = reduce(step, path.split("."), reading)
        is_range = isinstance(wanted, list) and isinstance(value, (int, float))
        return wanted if is_range and wanted[0] <= value <= wanted[1] else value

    assert {path: found(path, wanted) for path, wanted in expected.items()} == expected


def impatient_config():
    """Shorten HTCondor's own time-outs, so that a test need not wait for 20 or 60 s."""
    return {"_CONDOR_QUERY_TIMEOUT": 1, "_CONDOR_Q_QUERY_TIMEOUT": 1}


class Reporter:
    """The command, in an environment that holds only what a test puts there."""

    def __init__(self, home):
        self.home = home
        self.command = [sys.executable, "-m", "pool_reporter"]
        # Children inherit the mark, so it finds them wherever they have gone.
        self.mark = uuid.uuid4().hex
        self.environment = {
            "HOME": str(home),
            "PATH": os.defpath,
            "PYTHONPATH": str(PROJECT),
            "CONDOR_CONFIG": str(BASE_CONFIG),
        }

    def run_first(self, code):
        """From now on, run this Python code just before main, with pool_reporter imported."""
        script = f"import sys, pool_reporter\n{code}\nsys.exit(pool_reporter.main())"
        self.command = [sys.executable, "-c", script]

    def start(self, *arguments, env=None, **options):
        arguments = [str(argument) for argument in arguments]
        on_loopback = re.search(r"--collector 127\.0\.0\.1:", " ".join(arguments))
        assert on_loopback or "--ads" in arguments, "the default collector is an outside host"
        environment = {**self.environment, **(env or {}), "TEST_MARK": self.mark}
        if Relay.running and major_version() > 23:
            # Such a daemon encrypts each request, and a relay could not tell them apart.
            environment["_CONDOR_SEC_CLIENT_NEGOTIATION"] = "OPTIONAL"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*self.command, "--timeout", str(FOREVER), *arguments],  # the last one counts
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=self.home,
            **pipes | options,
        )

    def finish(self, process, stdin=None, seconds=FOREVER / 3):
        try:
            outputs = process.communicate(stdin, timeout=seconds)
        finally:
            process.kill()
        result = Result(process.returncode, *((output or b"").decode() for output in outputs))
        assert ("Traceback" in result.stderr) == (result.status == 4), result.stderr
        assert TOKEN not in result.stdout + result.stderr
        wait_for(lambda: not self.processes(), "every child to end", seconds=30)
        return result

    def __call__(self, *arguments, stdin=None, timeout=None, **options):
        """`timeout` is for a fast host. The run must end within what it becomes on this one."""
        if timeout is None:
            return self.finish(self.start(*arguments, **options), stdin)
        self.timeout = on_this_host(timeout)
        process = self.start(*arguments, "--timeout", self.timeout, **options)
        return self.finish(process, stdin, self.timeout * (1 + SLACK_SECONDS / timeout))

    def processes(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if self.mark.encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def save(self, content, name="pool.ads"):
        """Write ads, text or bytes to a private file, and return its path."""
        if isinstance(content, list):
            content = as_long(content)
        if isinstance(content, str):
            content = content.encode(errors="surrogateescape")
        path = self.home / name
        path.write_bytes(content)
        path.chmod(0o600)
        return path

    def read(self, content, *arguments):
        """The reading of a dump, without starting an interpreter."""
        return read_in_process("--ads", str(self.save(content)), *arguments)
