#!/usr/bin/env python3
"""Report how full an HTCondor pool is, and how deep its queue, to swf-monitor.

The file reads in the order that data runs, and a section uses only those above it:

    limits, text, children, settings, dumps, ads, summaries, tallies, sources, record,
    views, terminal, metrics, delivery, main

The three packages are imported in child processes, where they are used: the bindings can
hang or end the process that loads them, and a run should not pay for what it does not need.
"""

from __future__ import annotations

import argparse
import io
import json
import math
import os
import pickle
import re
import select
import signal
import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple, NoReturn, TypeVar

__all__ = ["__version__", "main"]
__version__ = "2.0.0"

Json = dict[str, Any]
T = TypeVar("T")

# ---- Limits: every default, cap and threshold ----------------------------------------------------

DEFAULT_POOL = "bnl-scdf"
DEFAULT_COLLECTOR = "condorspool01.sdcc.bnl.gov:9665"  # of DEFAULT_POOL, and of no other pool
DEFAULT_SETTINGS_FILE = "~/.swf-pool-reporter.env"
CA_BUNDLE_KEYS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")

DEFAULT_TIMEOUT_SECONDS = 120  # well inside cron's five minutes, so runs never overlap
MAX_TIMEOUT_SECONDS = 86_400  # more is a slip of the finger
EXIT_SECONDS = 0.25  # held back for the interpreter to start and to stop
DELIVERY_SECONDS = 30  # held back from the reading, so that a failed one is still delivered
MIN_POST_SECONDS = 3  # a shorter try would fail a monitor that is only slow
MAX_POST_SECONDS = 30
MIN_RETRY_SECONDS = 0.5  # less would only replace the real reason with a time-out
POST_ATTEMPTS = 3

# Together these keep the record under 64 KiB. Lengths are bytes of JSON.
MAX_ROWS = 24  # domains, sites and groups
MAX_SCHEDD_ROWS = 40
MAX_STATES = 16  # HTCondor has nine; a misconfigured startd can invent more
MAX_ACTIVITIES = 8  # HTCondor has seven
MAX_WARNINGS = 8
MAX_WORD_BYTES = 24  # a state or an activity
MAX_NAME_BYTES = 253  # the longest DNS name
MAX_SENTENCE_BYTES = 600
MAX_NUMBER = 2**53  # above this a float no longer counts by ones

MAX_DUMP_BYTES = 2 * 2**30  # twice the -long dump of a pool of 50,000 slots
MAX_AD_CHARS = 2**24  # a real ad has about 20,000
MAX_SETTINGS_CHARS = 2**20
MAX_REPLY_BYTES = 2**16  # the ingest answers in about a hundred

STRANDED_BELOW_MIB = 512  # too little memory for a typical job
MAX_REFETCHED_MACHINES = 100  # with more odd machines than this, every slot is downloaded
UNDERUSED_BELOW_LOAD = 0.5  # per core
SETTLING_SECONDS = 120  # a load average says nothing about a job younger than this
STALLED_AFTER_SECONDS = 3600  # CPU counters reach the schedd every 900 s, so young jobs read low
STALLED_BELOW_EFFICIENCY = 0.1
# Of time waited and of wall time: each bucket's name, and the seconds that its jobs stay under.
BUCKETS = {
    "10m": 600,
    "1h": 3600,
    "4h": 4 * 3600,
    "12h": 12 * 3600,
    "1d": 86_400,
    "3d": 3 * 86_400,
    "longer": math.inf,
}

SCHEDDS_AT_ONCE = 4  # bounds the memory, and lets the others by when one is frozen
MIN_SCHEDD_SECONDS = 1  # a shorter turn would fail healthy schedds
ENDED_WITHIN_SECONDS = 300  # cron's period
HISTORY_DISORDER_SECONDS = 3600  # history is only roughly in time order; search this much further
MAX_HISTORY_JOBS = 10_000  # from one schedd

SCREEN_COLUMNS = 80
LABEL_COLUMNS = 22
BAR_COLUMNS = 20
MAX_TEXT_ROWS = 5  # of sites, groups and schedds, so that the view fits one screen

# ---- Text: make names safe to store and show, and open files as people save them -----------------


class UsageError(Exception):
    """A flag, setting or file is wrong. The message names it, and the cure."""


@lru_cache(maxsize=1024)
def json_bytes(text: str) -> int:
    return len(json.dumps(text)) - len('""')


@lru_cache(maxsize=1024)
def tidy(text: str, limit: int = MAX_NAME_BYTES) -> str:
    """Return `text` printable and within `limit` bytes of JSON.

    A clipped text ends in a checksum, so that two long names do not merge into one row.
    """
    letters = [c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1]]
    if json_bytes("".join(letters)) <= limit:
        return "".join(letters)
    tail = f"...{zlib.crc32(ascii(text).encode()):08x}"
    fitting = sum(size <= limit - len(tail) for size in accumulate(map(json_bytes, letters)))
    return "".join(letters[:fitting]) + tail


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def open_text(file: str | int) -> io.TextIOWrapper:
    """Open UTF-8 or UTF-16, with or without a BOM. Bytes that are not UTF-8 are kept."""
    try:
        raw = open(file, "rb")  # noqa: SIM115 - the wrapper closes it
        start = raw.peek()
    except OSError as error:
        raise UsageError(f"it cannot be read ({error.strerror})") from error
    head = start[:8]
    encoding, errors = "utf-8-sig", "surrogateescape"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        encoding, errors = "utf-16", "replace"
    elif re.fullmatch(rb"([^\0]\0){4}|(\0[^\0]){4}", head):
        encoding, errors = "utf-16-le" if head[0] else "utf-16-be", "replace"
    elif b"\0" in head or head.startswith((b"\x1f\x8b", b"BZh9", b"PK\3\4", b"\x28\xb5\x2f\xfd")):
        raw.close()
        raise UsageError("it is compressed, or not text")
    # Where LF ends the lines, a lone CR is part of a name.
    return io.TextIOWrapper(raw, encoding, errors, newline="\n" if b"\n" in start else None)


# ---- Children: run whatever can hang in a process that can be killed -----------------------------
# The bindings hold the interpreter lock while they wait, so no thread or signal handler can
# time them out. A task yields as it goes, and what it yielded is kept if it then fails.

Task = Callable[[], Iterable[Any]]
TIMED_OUT = "timed out with no complete answer; check that it is not frozen, or raise --timeout"
NO_TURN = "timed out before its turn came; raise --timeout"

# The bindings raise one text for every fault. The cause is in their log; the first match wins.
CAUSES = {
    "in CONDOR_CONFIG|Configuration Error": (
        "the HTCondor configuration is missing or broken; mend the file, or correct CONDOR_CONFIG"
    ),
    "Connection refused": "connection refused; check the host and port, and that the daemon runs",
    'Received "DENIED"': "read access denied; add this host to the daemon's ALLOW_READ",
    "Failed to authenticate": (
        "not authenticated; give this account a credential that the pool accepts, such as a token"
    ),
    "timeout reading|timed out": TIMED_OUT,
    "No route to host|unreachable": "no route to the host; check its name and the firewall",
    "Invalid address|Can't (find|resolve)|unknown host|Unable to determine collector": (
        "the address cannot be resolved; check the host's name"
    ),
    "Failed (communication|to fetch|to receive)": (
        "the connection was closed before the reply was complete; see the daemon's log"
    ),
}


class Outcome(NamedTuple):
    values: list[Any]  # what the task yielded
    failure: str  # why it stopped early, or ""


class Ending(NamedTuple):
    """The last thing that a child sends."""

    error: str = ""
    is_usage: bool = False


class Child:
    """One task, running in a forked process until `deadline` on the monotonic clock."""

    def __init__(self, task: Task, deadline: float) -> None:
        self.deadline = deadline
        self.received = bytearray()
        self.results, results_end = os.pipe()
        self.log, log_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)  # a full log blocks nobody
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self.detach(log_end)
                self.send(task, results_end)
            finally:
                os._exit(0)
        os.close(results_end)
        os.close(log_end)

    def detach(self, log_end: int) -> None:
        """In the child: log to the pipe, and outlive neither the deadline nor the parent."""
        os.setsid()
        os.dup2(log_end, 1)
        os.dup2(log_end, 2)
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, max(self.deadline - time.monotonic(), 0.001))
        with suppress(ImportError):
            import ctypes

            pr_set_pdeathsig = 1
            ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal.SIGKILL)

    @staticmethod
    def send(task: Task, results_end: int) -> None:
        """In the child: send each value of the task, then how it ended."""
        with open(results_end, "wb") as pipe:
            ending = Ending()
            try:
                for value in task():
                    pickle.dump(value, pipe)
                    pipe.flush()
            except UsageError as error:
                ending = Ending(str(error), is_usage=True)
            except ImportError as error:
                cure = f"{sys.executable} -m pip install htcondor requests python-dotenv"
                ending = Ending(f"a package is not installed ({error}); run: {cure}")
            except Exception as error:
                ending = Ending(f"{type(error).__name__}: {error}")
            pickle.dump(ending, pipe)

    def receive(self) -> bool:
        """Take what the child has sent; false once it has finished."""
        chunk = os.read(self.results, 2**16)
        self.received += chunk
        return bool(chunk)

    def stop(self) -> tuple[int, str]:
        """End the child and all that it started; return its exit status and its log."""
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError):
                kill(self.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        log = b""
        with suppress(BlockingIOError):
            log = os.read(self.log, 2**16)
        os.close(self.results)
        os.close(self.log)
        return status, log.decode(errors="replace")

    def finish(self) -> Outcome:
        status, log = self.stop()
        values, stream = [], io.BytesIO(self.received)
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                values.append(pickle.load(stream))
        if values and isinstance(values[-1], Ending):
            error, is_usage = values.pop()
            if is_usage:
                raise UsageError(error)
        elif time.monotonic() >= self.deadline:
            return Outcome(values, TIMED_OUT)
        else:
            how = f"signal {-status}" if status < 0 else f"status {status}"
            error = f"the child process died with {how}; check the host's memory and system log"
        causes = (cause for sign, cause in CAUSES.items() if re.search(sign, log + error))
        return Outcome(values, error and next(causes, error))


def share_of(deadline: float, turns: int, at_least: float = 0) -> float:
    """The deadline of the first of several turns that share the time left."""
    now = time.monotonic()
    return min(deadline, now + max((deadline - now) / turns, at_least))


def run_children(
    tasks: Sequence[Task], deadline: float, at_once: int = 1, at_least: float = 0
) -> list[Outcome]:
    """Run the tasks in order, `at_once` at a time, each within its share of the time left."""
    outcomes = [Outcome([], NO_TURN)] * len(tasks)
    waiting = list(enumerate(tasks))
    running: dict[Child, int] = {}
    try:
        while running or (waiting and time.monotonic() < deadline):
            if waiting and len(running) < at_once and time.monotonic() < deadline:
                until = share_of(deadline, math.ceil(len(waiting) / at_once), at_least)
                index, task = waiting.pop(0)
                try:
                    running[Child(task, until)] = index
                except OSError as error:
                    outcomes[index] = Outcome([], f"cannot start a process: {error.strerror}")
                continue
            patience = max(min(child.deadline for child in running) - time.monotonic(), 0)
            ready = select.select([child.results for child in running], [], [], patience)[0]
            for child in list(running):
                ended = child.results in ready and not child.receive()
                if ended or time.monotonic() >= child.deadline:
                    index = running.pop(child)
                    outcomes[index] = child.finish()
    finally:
        for child in running:
            child.stop()
    return outcomes


def run_child(task: Task, deadline: float) -> Outcome:
    return run_children([task], deadline)[0]


def load_bindings() -> Any:
    """In a child: import the bindings, with the log on that CAUSES are read from."""
    import htcondor2

    htcondor2.param["TOOL_DEBUG"] = "D_ALWAYS"
    htcondor2.enable_debug()
    return htcondor2


# ---- Settings: flags and the settings file into one frozen, checked object -----------------------

HELP_EPILOG = """\
examples:
  pool-reporter --print text              look at the pool
  pool-reporter --print                   show the record that would be posted
  pool-reporter --quiet --strict          the crontab line
  pool-reporter --pool lab --collector cm1.example.org,cm2.example.org:9618
  condor_status -any -long | pool-reporter --ads - --print
  pool-reporter --detail --no-post --textfile /var/lib/node_exporter/pool.prom

settings, from the environment or else the --env file:
  SWF_MONITOR_URL    the monitor, with its path: https://host/swf-monitor
  SWF_REPORT_TOKEN   the token for its host-report ingest
  SSL_CERT_FILE      a bundle with the site's CA (or REQUESTS_CA_BUNDLE)

exit status:
  0  delivered or printed, even if the pool could not be read
  1  not delivered, or the textfile not written
  2  bad usage, settings or --ads file; the collector was not asked
  3  with --strict: delivered or printed, but the reading is incomplete
"""


class Monitor(NamedTuple):
    url: str  # of this pool's report
    token: str
    ca_bundles: tuple[str, ...]  # none means the system's store
    insecure: bool


class Settings(NamedTuple):
    pool: str
    collectors: tuple[str, ...]  # none when `ads` is given
    ads: str | None
    fullness: str
    detail: bool
    view: str | None
    textfile: str | None
    monitor: Monitor | None  # None when nothing is to be posted
    strict: bool
    quiet: bool
    cautions: tuple[str, ...]  # about the settings file; for stderr, not for the record


def timeout_seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= MAX_TIMEOUT_SECONDS:
            return float(text)
    raise argparse.ArgumentTypeError(f"give seconds, above 0 and at most {MAX_TIMEOUT_SECONDS}")


def pool_name(text: str) -> str:
    if re.fullmatch(r"\w[\w.:@+~-]{0,252}", text, re.ASCII):
        return text
    raise argparse.ArgumentTypeError(
        "the name is part of the URL; give up to 253 letters, digits, '.', '_' and '-'"
    )


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pool-reporter",
        description="Report how full an HTCondor pool is, and how deep its queue, to swf-monitor.",
        epilog=HELP_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    flag, source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    # fmt: off
    flag("--pool", metavar="NAME", type=pool_name, default=DEFAULT_POOL,
         help="the pool's name and the report's key (default: %(default)s)")
    source("--collector", metavar="HOST[:PORT][,...]",
           help=f"collectors, tried in order (default: {DEFAULT_COLLECTOR} for {DEFAULT_POOL},"
                " COLLECTOR_HOST for any other pool)")
    source("--ads", metavar="FILE",
           help="read a saved 'condor_status -any -long' or -json instead; - is standard input")
    flag("--env", metavar="FILE", default=DEFAULT_SETTINGS_FILE,
         help="the settings file, which may be absent (default: %(default)s)")
    flag("--timeout", metavar="SECONDS", type=timeout_seconds, default=DEFAULT_TIMEOUT_SECONDS,
         help="bound on the whole run, delivery included (default: %(default)s)")
    flag("--fullness", choices=("slots", "cores"), default="slots",
         help="what claimed_fraction is a share of (default: %(default)s)")
    flag("--detail", action="store_true",
         help="also read slot load and each schedd's jobs, which loads the schedds")
    flag("--print", dest="view", nargs="?", const="json", choices=("json", "text", "prometheus"),
         help="print the record, as JSON unless another view is named, and post nothing")
    flag("--textfile", metavar="FILE", help="also write the metrics there, for node_exporter")
    flag("--no-post", action="store_true", help="post nothing; for sites that have no monitor")
    flag("--insecure", action="store_true", help="do not verify the monitor's certificate")
    flag("--strict", action="store_true", help="exit 3 if the reading has an error or a warning")
    flag("--quiet", action="store_true", help="say nothing when all is well")
    flag("--version", action="version", version=f"%(prog)s {__version__}")
    # fmt: on
    return parser.parse_args(argv)


def parse_settings(text: str) -> Iterator[tuple[str, str]]:
    """Each key and value in order. Nothing is expanded, and no error quotes the text."""
    from dotenv.parser import parse_stream

    if "\0" in text or len(text) > MAX_SETTINGS_CHARS:
        raise UsageError("it is not a short text file")
    for key, value, (statement, line), failed in parse_stream(io.StringIO(text, newline=None)):
        # An open quote loses its key, or swallows the lines up to the next quote.
        if (failed or "\n" in statement.strip()) and re.match(r"[\w\s]+=", statement):
            line += statement.removesuffix(statement.lstrip()).count("\n")
            raise UsageError(f"line {line} has an unclosed quote, or a stray word")
        if key and value is not None:
            yield key, value


def read_settings_file(path: str) -> Iterator[tuple[dict[str, str], list[str]]]:
    """In a child: the file's keys, and what to caution the operator about."""
    try:
        with open_text(path) as file:
            pairs = list(parse_settings(file.read(MAX_SETTINGS_CHARS + 1)))
    except UsageError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise UsageError(f"{error}; give KEY=value lines that this user can read") from None
        pairs = []
    keys = dict(reversed(pairs))
    cautions = [
        f"{path} sets {key} more than once and the first counts; remove the others"
        for key in sorted({key for key, value in pairs if value != keys[key]})
    ]
    if os.path.isfile(path) and os.stat(path).st_mode & 0o044:
        cautions.append(f"{path} can be read by others; run: chmod 600 {path}")
    yield keys, cautions


def load_settings_file(path: str, deadline: float) -> tuple[str, ...]:
    """Put the file's keys beneath the environment's; return the cautions."""
    try:
        values, failure = run_child(partial(read_settings_file, path), deadline)
    except UsageError as error:
        values, failure = [], str(error)
    if failure:
        raise UsageError(f"settings file {path} (--env): {failure}")
    keys, cautions = values[0]
    for key, value in keys.items():
        with suppress(ValueError):  # not a name that a variable can have
            os.environ.setdefault(key, value)
    return tuple(cautions)


HOST_AND_PORT = r"(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?"


def is_address(pattern: str, text: str) -> bool:
    """The bindings would wrap a port above 65535 round to some other daemon's."""
    match = re.fullmatch(pattern, text)
    return match is not None and 0 < int(match["port"] or 1) <= 65535


def configured_collectors() -> Iterator[str]:
    yield load_bindings().param.get("COLLECTOR_HOST", "")


def choose_collectors(flags: argparse.Namespace, deadline: float) -> tuple[str, ...]:
    if flags.collector is not None:
        origin, listed = "--collector", flags.collector
    elif flags.pool == DEFAULT_POOL:
        return (DEFAULT_COLLECTOR,)
    else:
        origin = f"--pool {flags.pool} has no --collector, and HTCondor's COLLECTOR_HOST"
        values, failure = run_child(configured_collectors, deadline)
        if failure:
            raise UsageError(f"{origin} cannot be read: {failure}")
        listed = values[0]
    addresses = tuple(listed.replace(",", " ").split())
    if not addresses:
        raise UsageError(f"{origin} is empty; give --collector HOST[:PORT]")
    for address in addresses:
        if not is_address(rf"(<)?{HOST_AND_PORT}(\?[^<>]+)?(?(1)>)", address):
            raise UsageError(f"{origin} has {address!r}; give HOST[:PORT], the port 1 to 65535")
    return addresses


def choose_monitor(flags: argparse.Namespace) -> Monitor:
    """No message here quotes the URL: it may hold a password, or the token by mistake."""
    if missing := [k for k in ("SWF_MONITOR_URL", "SWF_REPORT_TOKEN") if not os.environ.get(k)]:
        raise UsageError(f"set {' and '.join(missing)} in the environment or in {flags.env}")
    url, token = os.environ["SWF_MONITOR_URL"].strip(), os.environ["SWF_REPORT_TOKEN"].strip(" ")
    if not is_address(rf"(?i)https?://{HOST_AND_PORT}(/[^\s?#]*)?", url):
        raise UsageError(
            "SWF_MONITOR_URL must look like https://host[:port]/swf-monitor:"
            " with its scheme, a port from 1 to 65535, and no user, query or space"
        )
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(
            "SWF_REPORT_TOKEN has a line break, a space or a character that is not ASCII;"
            " copy the token again, alone"
        )
    verifies = url.lower().startswith("https") and not flags.insecure
    bundles = {key: os.environ[key] for key in CA_BUNDLE_KEYS if verifies and os.environ.get(key)}
    for key, path in bundles.items():
        if not os.access(path, os.R_OK):
            raise UsageError(f"{key} names {path}, which cannot be read; name a PEM bundle")
    endpoint = f"{url.rstrip('/')}/api/host-reports/{flags.pool}/"
    return Monitor(endpoint, token, tuple(dict.fromkeys(bundles.values())), flags.insecure)


def check_settings(flags: argparse.Namespace, deadline: float) -> Settings:
    cautions = load_settings_file(os.path.expanduser(flags.env), deadline)
    return Settings(
        pool=flags.pool,
        collectors=choose_collectors(flags, deadline) if flags.ads is None else (),
        ads=flags.ads,
        fullness=flags.fullness,
        detail=flags.detail,
        view=flags.view,
        textfile=flags.textfile,
        monitor=None if flags.view or flags.no_post else choose_monitor(flags),
        strict=flags.strict,
        quiet=flags.quiet,
        cautions=cautions,
    )


# ---- Dumps: a saved -long or -json file into ads, one at a time ----------------------------------
# The bindings' parser holds the whole file in memory, and passes over damage in silence.
# No message here quotes the file: it may be the settings file, named by mistake.

ATTRIBUTE_LINE = re.compile(r"\s*([A-Za-z_]\w*)\s*=(.*)", re.DOTALL)
JSON_START = re.compile(r"\s*\[\s*([{\]]|$)")
# What a terminal leaves between ads: blank lines, comments, banners, commands and prompts.
CHATTER = re.compile(
    r"^\s*($|#|--|\*\*\*|All queues are empty)|\bcondor_(status|q|history)\b|[$#>%]\s*$"
)


class Expression(str):
    """The text of a value that is not a plain number, string or boolean."""


def long_value(text: str) -> Any:
    if re.fullmatch(r"-?[0-9]+", text):  # ClassAds would read an integer that overflows as 0
        return int(text) if len(text) < 19 else float(text)
    if re.fullmatch(r'".*"', text) and not re.search(r'(?<!\\)"', text[1:-1]):
        return text[1:-1].replace('\\"', '"')  # the only escape that -long has
    return {"true": True, "false": False}.get(text.lower(), Expression(text))


def json_value(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/"):
        return Expression(value[len("/Expr(") : -len(")/")])
    return Expression("undefined") if value is None else value


class SavedAd:
    """Answers as a ClassAd does, but parses only the attributes that it is asked for."""

    def __init__(self, attributes: dict[str, Any], parse: Callable[[Any], Any]) -> None:
        self.attributes = attributes  # by lower-cased name
        self.parse = parse

    def __getitem__(self, name: str) -> Any:
        value = self.parse(self.attributes[name.lower()])
        # Text that is not UTF-8 raises here, as it does in a ClassAd.
        return value.encode(errors="surrogateescape").decode() if type(value) is str else value

    def eval(self, name: str) -> Any:
        import classad2

        classad, needed = classad2.ClassAd(), {name.lower()}
        while missing := needed - set(classad):
            for key in missing:
                value = self[key]
                if isinstance(value, Expression):
                    needed |= self.attributes.keys() & re.findall(r"\w+", value.lower())
                    value = classad2.ExprTree(str(value))
                classad[key] = value
        return classad.eval(name)


def long_ads(lines: Iterable[str], first_number: int) -> Iterator[SavedAd]:
    attributes: dict[str, str] = {}
    for number, line in enumerate(lines, first_number):
        attribute = ATTRIBUTE_LINE.match(line)
        if attribute and line.endswith("\n"):
            name = attribute[1].lower()
            if name == "mytype" and name in attributes:
                raise UsageError(f"two ads run together at line {number}")
            attributes[name] = attribute[2].strip()
        elif attribute or not CHATTER.search(line):
            fault = "is not 'Name = value'" if line.endswith("\n") else "is cut off"
            raise UsageError(f"line {number} {fault}")
        elif attributes and not line.lstrip().startswith("#"):
            yield SavedAd(attributes, long_value)
            attributes = {}
    if attributes:
        yield SavedAd(attributes, long_value)


def json_ads(lines: Iterator[str]) -> Iterator[SavedAd]:
    """The objects of a JSON list, or of several lists saved one after another."""
    damaged = UsageError("its JSON is cut off or damaged, or it is in the -long:new form")

    def check_gap(gap: str) -> None:
        if not all(CHATTER.search(line.strip("[], \t\r")) for line in gap.split("\n")):
            raise damaged

    decode, unread = json.JSONDecoder(strict=False).raw_decode, ""
    while len(unread) < MAX_AD_CHARS and (more := "".join(islice(lines, 4096))):
        unread, end = unread + more, 0
        with suppress(ValueError, RecursionError):  # the rest of the ad may be yet to come
            while True:
                start = unread.index("{", end)
                check_gap(unread[end:start])
                attributes, end = decode(unread, start)
                yield SavedAd({k.lower(): v for k, v in attributes.items()}, json_value)
        unread = unread[end:]
    check_gap(unread)
    if "{" in unread or not re.match(r"[\s\[]*\]", unread):
        raise damaged


def dump_lines(file: io.TextIOWrapper) -> Iterator[str]:
    too_large = UsageError(f"it is over the limit of {MAX_DUMP_BYTES // 2**30} GiB")
    if os.fstat(file.fileno()).st_size > MAX_DUMP_BYTES:
        raise too_large
    size = 0
    while line := file.readline(MAX_AD_CHARS):
        size += len(line)
        if size > MAX_DUMP_BYTES:  # a pipe has no size until it ends
            raise too_large
        yield line.lstrip("\ufeff")  # files that were joined keep their BOMs


def saved_ads(file: io.TextIOWrapper) -> Iterator[SavedAd]:
    """The first line that starts an ad tells the form. What is above it is passed over."""
    lines, blank = dump_lines(file), True
    for number, line in enumerate(lines, 1):
        if ATTRIBUTE_LINE.match(line):
            return long_ads(chain([line], lines), number)
        if JSON_START.match(line):
            return json_ads(chain([line], lines))
        blank = blank and line.isspace()
    raise UsageError(
        "it is empty" if blank else "it has no ads; -xml, -long:new and tables are not read"
    )


# ---- Ads: the only section that knows attribute names and odd values -----------------------------


class Ad:
    """Typed values from one ClassAd. What cannot be read is None, and is noted in `unread`."""

    def __init__(self, classad: Any) -> None:
        self.classad = classad
        self.unread: tuple[str, ...] = ()

    def value(self, name: str, kinds: tuple[type, ...], required: bool) -> Any:
        # Types are compared exactly: to isinstance, true is 1 and undefined is 2.
        try:
            value = self.classad[name]
            if type(value) not in kinds:
                value = self.classad.eval(name)
            if type(value) in kinds:
                return value
            absent = getattr(value, "name", None) == "Undefined"
        except KeyError:
            absent = True
        except UnicodeDecodeError as error:
            self.unread += (name,)
            return error.object.decode(errors="backslashreplace") if str in kinds else None
        except Exception:  # an expression that refers to itself, for one
            absent = False
        if required or not absent:
            self.unread += (name,)
        return None

    def number(self, name: str, required: bool = True) -> float | None:
        value: float | None = self.value(name, (int, float), required)
        if value is None or 0 <= value <= MAX_NUMBER:
            return value
        self.unread += (name,)
        return None

    def first_number(self, *names: str, required: bool = True) -> float | None:
        """Of attributes that mean the same, the first that has a value."""
        for name in names:
            if (value := self.number(name, required and name == names[-1])) is not None:
                return value
        return None

    def seconds_between(self, start: str, end: str, required: bool = True) -> float | None:
        """Two hosts' clocks may disagree a little, so a span that runs backwards is 0."""
        first, last = self.number(start, required), self.number(end, required)
        return None if first is None or last is None else max(last - first, 0)

    def text(self, name: str, required: bool = True) -> str:
        return self.value(name, (str,), required) or ""

    def flag(self, name: str) -> bool:
        return self.value(name, (bool,), required=False) or False

    def is_literal_false(self, name: str) -> bool:
        try:
            return self.classad[name] is False
        except Exception:  # absent, or text that is not UTF-8
            return False


class Resources(NamedTuple):
    cores: float | None = None
    memory_mib: float | None = None
    disk_kib: float | None = None
    gpus: float | None = None


class Slot(NamedTuple):
    name: str
    machine: str
    domain: str
    site: str
    state: str
    activity: str
    use: str  # the key in the record's `cores`
    size: Resources
    children: int  # of a partitionable slot
    lent: Resources  # to those children
    unreliable: bool  # it may have children, but cannot speak for them
    underused: bool | None  # None if its load was not asked for, or not given
    startd_load: float | None  # of all the jobs under its startd
    unread: tuple[str, ...]
    slots: int = 1  # more when it stands for a parent's busy children


class Schedd(NamedTuple):
    name: str
    running: float | None
    idle: float | None
    held: float | None
    unmaterialized: float | None
    location: dict[str, str]  # what the bindings need to reach it
    unread: tuple[str, ...]


class Submitter(NamedTuple):
    group: str
    figures: dict[str, float | None]
    unread: tuple[str, ...]


class Usage(NamedTuple):
    """Of a running job's current run, or of all the runs of a job that has ended."""

    cores: float
    wall_seconds: float
    cpu_seconds: float


class Job(NamedTuple):
    status: str  # of an ended job, how it ended
    request: Resources | None = None
    waited_seconds: float | None = None
    usage: Usage | None = None
    hs06_per_core: float | None = None
    input_mb: float | None = None
    output_mb: float | None = None
    unread: tuple[str, ...] = ()


SLOT_ATTRIBUTES = """
    Name Machine State Activity Cpus Memory Disk GPUs CloudSite GLIDEIN_Site BackfillSlot Draining
    Offline Start PartitionableSlot PslotRollupInformation NumDynamicSlots TotalSlotCpus
    TotalSlotMemory TotalSlotDisk TotalSlotGPUs
""".split()
LOAD_ATTRIBUTES = "CondorLoadAvg TotalCondorLoadAvg LastHeardFrom EnteredCurrentActivity".split()
SCHEDD_ATTRIBUTES = """
    Name TotalRunningJobs TotalIdleJobs TotalHeldJobs JobsUnmaterialized MyAddress CondorVersion
""".split()
SUBMITTER_FIGURES = {
    "running": "RunningJobs",
    "idle": "IdleJobs",
    "held": "HeldJobs",
    "running_cores": "WeightedRunningJobs",
    "idle_cores": "WeightedIdleJobs",
}
SUBMITTER_ATTRIBUTES = ["Name", *SUBMITTER_FIGURES.values()]
JOB_ATTRIBUTES = """
    JobStatus JobUniverse RequestCpus RequestMemory RequestDisk CpusProvisioned MemoryProvisioned
    DiskProvisioned ServerTime EnteredCurrentStatus JobCurrentStartDate JobCurrentStartExecutingDate
    RemoteUserCpu RemoteSysCpu NetworkIn NetworkOut NetworkInputMb NetworkOutputMb
    MachineAttrScalingFactorHEPSPEC060
""".split()
ENDED_JOB_ATTRIBUTES = """
    JobStatus JobUniverse ExitCode ExitBySignal RequestCpus CpusProvisioned RemoteWallClockTime
    RemoteUserCpu RemoteSysCpu CumulativeRemoteUserCpu CumulativeRemoteSysCpu
""".split()
JOB_STATUSES: dict[float | None, str] = dict(
    enumerate("idle running removed completed held transferring_output suspended".split(), 1)
)
UNIVERSES_WITHOUT_A_SLOT = (7, 9, 12)  # scheduler, grid and local

# Every slot but the busy children whose parent speaks for them. The collector evaluates this
# on each ad, and that is most of a run's time, so it has as few operators as it can.
SLOTS_TO_DOWNLOAD = (
    '(DynamicSlot && PslotRollupInformation ? Activity : 0) =!= "Busy" || BackfillSlot'
)
MAY_BE_UNDERUSED = (
    f"(CondorLoadAvg >= {UNDERUSED_BELOW_LOAD} * Cpus"
    f" || LastHeardFrom - EnteredCurrentActivity < {SETTLING_SECONDS}) =!= true"
)
# time() is the schedd's clock, as are the job's dates.
ENDED_LATELY = f"EnteredCurrentStatus >= time() - {ENDED_WITHIN_SECONDS}"
ENDED_LONG_AGO = (
    f"EnteredCurrentStatus < time() - {ENDED_WITHIN_SECONDS + HISTORY_DISORDER_SECONDS}"
)


def all_slots_of(machines: set[str]) -> str:
    """A constraint for these machines' slots, or for every slot if they cannot be named."""
    quotable = all(re.fullmatch(r"[a-z0-9_.-]+", machine) for machine in machines)
    if not quotable or len(machines) > MAX_REFETCHED_MACHINES:
        return "true"
    return "member(Machine, {" + ", ".join(map(json.dumps, sorted(machines))) + "})"


def domain_of(machine: str) -> str:
    """The monitor applies the same rule to its jobs' hosts, and matches the results."""
    host = machine.rpartition("@")[2].strip().lower()
    _, dot, domain = host.partition(".")
    return domain if dot else host.rstrip("0123456789") or host


def parent_of(slot_name: str) -> str | None:
    """slot1_7@host is a child of slot1@host."""
    slot, at, startd = slot_name.partition("@")
    parent, _, index = slot.rpartition("_")
    return parent + at + startd if parent and index.isdigit() else None


def core_use(ad: Ad, state: str, size: Resources, partitionable: bool) -> str:
    if ad.flag("BackfillSlot"):
        return "backfill"
    if state == "claimed":
        return "claimed"
    if state == "drained" or ad.flag("Draining"):
        return "draining"
    # Start is never evaluated: without a job, a working slot's can come out false.
    if state != "unclaimed" or ad.flag("Offline") or ad.is_literal_false("Start"):
        return "unavailable"
    starved = size.memory_mib is not None and size.memory_mib < STRANDED_BELOW_MIB
    return "stranded" if partitionable and (starved or size.disk_kib == 0) else "available"


def lent_by(ad: Ad, left: Resources) -> Resources:
    """What a parent's children hold: all that it has, less what it has left."""

    def lent(name: str, part: float | None, required: bool = True) -> float | None:
        whole = ad.number(name, required)
        if whole is None or part is None:
            return None
        if whole < part and name != "TotalSlotDisk":  # free disk is measured anew, and can grow
            ad.unread += (name,)
            return None
        return max(whole - part, 0)

    return Resources(
        lent("TotalSlotCpus", left.cores),
        lent("TotalSlotMemory", left.memory_mib),
        lent("TotalSlotDisk", left.disk_kib),
        lent("TotalSlotGPUs", left.gpus or 0, required=bool(left.gpus)),
    )


def is_underused(ad: Ad, cores: float | None) -> bool | None:
    busy_for = ad.seconds_between("EnteredCurrentActivity", "LastHeardFrom", required=False)
    if busy_for is not None and busy_for < SETTLING_SECONDS:
        return False
    load = ad.number("CondorLoadAvg", required=False)
    if load is None or cores is None:
        return None
    if load >= UNDERUSED_BELOW_LOAD * cores:
        return False
    return None if busy_for is None else True


def read_slot(ad: Ad, detail: bool) -> Slot:
    name, machine = ad.text("Name").lower(), ad.text("Machine").lower()
    domain = tidy(domain_of(machine))
    site = ad.text("CloudSite", required=False) or ad.text("GLIDEIN_Site", required=False)
    state = tidy(ad.text("State").lower() or "unknown", MAX_WORD_BYTES)
    activity = tidy(ad.text("Activity").lower() or "unknown", MAX_WORD_BYTES)
    size = Resources(
        ad.number("Cpus"), ad.number("Memory"), ad.number("Disk"), ad.number("GPUs", required=False)
    )
    partitionable = ad.flag("PartitionableSlot")
    use = core_use(ad, state, size, partitionable)
    rolls_up = partitionable and ad.flag("PslotRollupInformation")
    children = ad.number("NumDynamicSlots", required=rolls_up)
    # A backfill parent also shrinks with the primary slot's jobs, so it cannot be subtracted.
    lent = lent_by(ad, size) if children and use != "backfill" else Resources()
    may_have_children = rolls_up if children is None else children > 0
    return Slot(
        name=name,
        machine=machine,
        domain=domain,
        site=tidy(site.lower()) or domain,
        state=state,
        activity=activity,
        use=use,
        size=size,
        children=int(children or 0),
        lent=lent,
        unreliable=may_have_children and bool(ad.unread),
        underused=is_underused(ad, size.cores) if detail and activity == "busy" else None,
        startd_load=ad.number("TotalCondorLoadAvg", required=False) if detail else None,
        unread=ad.unread,
    )


def read_schedd(ad: Ad) -> Schedd:
    return Schedd(
        name=tidy(ad.text("Name")),
        running=ad.number("TotalRunningJobs"),
        idle=ad.number("TotalIdleJobs"),
        held=ad.number("TotalHeldJobs"),
        unmaterialized=ad.number("JobsUnmaterialized", required=False),
        location={name: ad.text(name, required=False) for name in ("MyAddress", "CondorVersion")},
        unread=ad.unread,
    )


def read_submitter(ad: Ad) -> Submitter:
    """Only the group is kept of the name, so that no user's name can reach the record."""
    group = re.match(r"(group_[^.@]+)\.", ad.text("Name"))
    figures = {key: ad.number(name) for key, name in SUBMITTER_FIGURES.items()}
    return Submitter(tidy(group[1]) if group else "other", figures, ad.unread)


def usage_of(ad: Ad, wall_seconds: float | None, *prefixes: str) -> Usage | None:
    if wall_seconds is None or ad.number("JobUniverse", required=False) in UNIVERSES_WITHOUT_A_SLOT:
        return None
    cores = ad.first_number("CpusProvisioned", "RequestCpus")
    user = ad.first_number(*(f"{prefix}UserCpu" for prefix in prefixes))
    system = ad.first_number(*(f"{prefix}SysCpu" for prefix in prefixes), required=False)
    if cores is None or user is None:
        return None
    return Usage(cores, wall_seconds, user + (system or 0))


def current_run_seconds(ad: Ad) -> float | None:
    """None while the job stages in: it has no start date yet, or that of an earlier run."""
    executing = ad.number("JobCurrentStartExecutingDate", required=False)
    if executing is None or executing < (ad.number("JobCurrentStartDate", required=False) or 0):
        return None
    return ad.seconds_between("JobCurrentStartExecutingDate", "ServerTime")


def read_job(ad: Ad) -> Job:
    status = JOB_STATUSES.get(ad.number("JobStatus"), "unknown")
    if status == "idle":
        request = Resources(*map(ad.number, ("RequestCpus", "RequestMemory", "RequestDisk")))
        waited = ad.seconds_between("EnteredCurrentStatus", "ServerTime")
        return Job(status, request, waited, unread=ad.unread)
    if status != "running":
        return Job(status, unread=ad.unread)
    # A request that depends on the machine has no value here; what the job was given stands in.
    names = ("Cpus", "Memory", "Disk")
    return Job(
        status,
        request=Resources(*(ad.first_number(f"Request{n}", f"{n}Provisioned") for n in names)),
        usage=usage_of(ad, current_run_seconds(ad), "Remote"),
        hs06_per_core=ad.number("MachineAttrScalingFactorHEPSPEC060", required=False),
        input_mb=ad.first_number("NetworkInputMb", "NetworkIn", required=False),
        output_mb=ad.first_number("NetworkOutputMb", "NetworkOut", required=False),
        unread=ad.unread,
    )


def read_ended_job(ad: Ad) -> Job:
    if JOB_STATUSES.get(ad.number("JobStatus")) == "removed":
        ending = "removed"
    else:
        code = ad.value("ExitCode", (int,), required=False)
        ending = "failed" if code or ad.flag("ExitBySignal") else "completed"
    # RemoteWallClockTime covers every run, so the CPU time must too. A job that never ran has none.
    wall_seconds = ad.number("RemoteWallClockTime", required=ending != "removed") or None
    usage = usage_of(ad, wall_seconds, "CumulativeRemote", "Remote")
    return Job(ending, usage=usage, unread=ad.unread)


def kind_of(ad: Ad) -> str:
    """Of an ad in a dump. StartD, for one, is the daemon's own ad and no slot."""
    my_type = ad.text("MyType").lower() or ("job" if ad.number("JobStatus") else "")
    return "slot" if my_type == "machine" else my_type


# ---- Summaries: pure functions from slots, schedds and submitters to the record's parts ----------

CORE_USES = ("claimed", "available", "stranded", "draining", "unavailable")
USUAL_WORDS = ("claimed", "unclaimed", "busy", "idle")  # never crowded out by invented ones


def total(values: Iterable[float | None]) -> float:
    """Add up what is known, with a result that does not depend on the order."""
    exact = round(math.fsum(filter(None, values)), 3)
    return int(exact) if exact.is_integer() else exact


def total_or_null(values: Sequence[float | None]) -> float | None:
    """Nothing adds up to 0, but values that are all unknown do not."""
    return None if values and values.count(None) == len(values) else total(values)


def fraction(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole >= 0.001 else None


def grouped(items: Iterable[T], key: Callable[[T], str]) -> defaultdict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def largest(rows: Iterable[Json], keys: Sequence[str], limit: int) -> tuple[list[Json], int]:
    """The rows with the largest sum of `keys`, ties by name, and how many are left out."""
    ranked = sorted(rows, key=lambda r: (-sum(r[k] or 0 for k in keys), r["name"], repr(r)))
    return ranked[:limit], len(ranked[limit:])


def count_unread(ads: Iterable[Slot | Schedd | Submitter]) -> Counter[str]:
    return Counter(name for ad in ads for name in ad.unread)


def unread_warnings(kind: str, counts: Mapping[str, int]) -> list[str]:
    if not counts:
        return []
    listed = ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))
    return [f"{counted(sum(counts.values()), 'value')} in {kind} ads could not be read: {listed}"]


def left_with_unlisted(parents: list[Slot], listed: list[Slot]) -> Resources:
    """What the parents have lent, less what their listed children hold."""
    if len(parents) == 1 and not listed:  # the usual case, met thousands of times
        return parents[0].lent
    lent = zip(*(parent.lent for parent in parents))
    held = zip(Resources(), *(child.size for child in listed))
    return Resources(
        *(None if None in a else max(total(a) - total(b), 0) for a, b in zip(lent, held))
    )


def unlisted_children(slots: list[Slot]) -> Iterator[Slot]:
    """One slot for each parent, standing for its children that sent no ad: claimed and busy."""
    listed = grouped(slots, lambda slot: parent_of(slot.name) or "")
    parents = grouped((slot for slot in slots if slot.children and slot.name), lambda s: s.name)
    # Cloned machines can share a name. Their children cannot be told apart, so they count as one.
    for name, namesakes in parents.items():
        if (count := sum(parent.children for parent in namesakes) - len(listed[name])) <= 0:
            continue
        parent = min(namesakes, key=lambda slot: (slot.machine, slot.site, slot.use))
        backfill = parent.use == "backfill"
        yield parent._replace(
            state="claimed",
            activity="busy",
            use="backfill" if backfill else "claimed",
            size=left_with_unlisted(namesakes, listed[name]),
            unread=("Cpus",) if backfill else (),
            slots=count,
        )


def count_slots(slots: Iterable[Slot], key: Callable[[Slot], str]) -> Counter[str]:
    return Counter({word: sum(s.slots for s in some) for word, some in grouped(slots, key).items()})


def capped(counts: Mapping[str, int], limit: int) -> dict[str, int]:
    """The commonest words, with the rest added up as `other`."""
    ranked = sorted(counts, key=lambda word: (word not in USUAL_WORDS, -counts[word], word))
    kept = Counter({word: counts[word] for word in ranked[:limit]})
    return dict(kept + Counter(other=sum(counts[word] for word in ranked[limit:])))


def count_machines(slots: Iterable[Slot]) -> int:
    return len({slot.machine for slot in slots} - {""})


def summarise_cores(slots: list[Slot]) -> Json:
    by_use = grouped(slots, lambda slot: slot.use)
    cores = {use: total(slot.size.cores for slot in by_use[use]) for use in CORE_USES}
    whole = total(cores.values())
    return {
        "total": whole,
        **cores,
        "backfill": total(s.size.cores for s in by_use["backfill"] if s.state == "claimed"),
        "claimed_fraction": fraction(cores["claimed"], whole),
    }


def summarise_resource(slots: list[Slot], resource: str) -> Json:
    sizes = [getattr(slot.size, resource) for slot in slots if slot.use != "backfill"]
    # A slot that names no GPUs has none; one that names no memory has an unknown amount.
    add_up = total if resource == "gpus" else total_or_null
    claimed = [getattr(slot.size, resource) for slot in slots if slot.use == "claimed"]
    return {"total": add_up(sizes), "claimed": add_up(claimed)}


def summarise_site(name: str, slots: list[Slot]) -> Json:
    activities = count_slots((s for s in slots if s.size.cores), lambda slot: slot.activity)
    return {
        "name": name,
        "machines": count_machines(slots),
        "cores": total(slot.size.cores for slot in slots if slot.use != "backfill"),
        "claimed_cores": total(slot.size.cores for slot in slots if slot.use == "claimed"),
        "by_activity": capped(activities, MAX_ACTIVITIES),
    }


def summarise_slots(slots: list[Slot], fullness: str) -> Json:
    states = count_slots(slots, lambda slot: slot.state)
    slot_count = sum(states.values())
    cores = summarise_cores(slots)
    shares = {"slots": fraction(states["claimed"], slot_count), "cores": cores["claimed_fraction"]}
    by_domain = count_slots(slots, lambda slot: slot.domain).items()
    domains, more_domains = largest(({"name": d, "n": n} for d, n in by_domain), ["n"], MAX_ROWS)
    by_site = grouped(slots, lambda slot: slot.site).items()
    sites, more_sites = largest((summarise_site(*site) for site in by_site), ["cores"], MAX_ROWS)
    warnings = unread_warnings("slot", count_unread(slots))
    return {
        "slots": {
            "total": slot_count,
            "claimed": states["claimed"],
            "unclaimed": states["unclaimed"],
            "by_state": capped(states, MAX_STATES),
        },
        "cores": cores,
        "claimed_fraction": shares[fullness],
        "claimed_fraction_of": fullness,
        "machines": count_machines(slots),
        **{resource: summarise_resource(slots, resource) for resource in Resources._fields[1:]},
        "machine_domains": {row["name"]: row["n"] for row in domains},
        **({"machine_domains_other": more_domains} if more_domains else {}),
        "sites": sites,
        "sites_other": more_sites,
        "warnings": warnings if slots else ["no slots are advertised"],
    }


def summarise_load(listed: list[Slot], unlisted: list[Slot], screened: bool) -> Json:
    """`screened`: the collector has left out only children that are not underused."""
    verdicts = Counter(slot.underused for slot in listed if slot.activity == "busy")
    verdicts[False if screened else None] += sum(slot.slots for slot in unlisted)
    loads, cores = [], []
    startds = grouped([*listed, *unlisted], lambda slot: slot.name.split("@", 1)[-1])
    for slots in startds.values():
        # Children repeat the figure, as it was at other times, and most are not downloaded.
        tops = (slot for slot in slots if not parent_of(slot.name))
        if given := [slot.startd_load for slot in tops if slot.startd_load is not None]:
            loads.append(max(given))
            cores += [slot.size.cores for slot in slots if slot.state == "claimed"]
    measured = verdicts[True] or verdicts[False] or not verdicts[None]
    return {
        "underused_slots": verdicts[True] if measured else None,
        "unmeasured_slots": verdicts[None],
        "mean_per_claimed_core": fraction(total(loads), total(cores)),
    }


def summarise_schedds(schedds: list[Schedd]) -> Json:
    rows = [{"name": s.name, "running": s.running, "idle": s.idle, "held": s.held} for s in schedds]
    warnings = unread_warnings("schedd", count_unread(schedds))
    return {
        "queue": {
            "schedds": len(schedds),
            "running": total(schedd.running for schedd in schedds),
            "idle": total(schedd.idle for schedd in schedds),
            "held": total(schedd.held for schedd in schedds),
            "unmaterialized": total(schedd.unmaterialized for schedd in schedds),
            "busiest": largest(rows, ["idle", "running"], MAX_SCHEDD_ROWS)[0],
        },
        "warnings": warnings if schedds else ["no schedds are advertised"],
    }


def summarise_submitters(submitters: list[Submitter], schedds: list[Schedd]) -> Json:
    rows = []
    for name, members in grouped(submitters, lambda submitter: submitter.group).items():
        figures = {k: total_or_null([m.figures[k] for m in members]) for k in SUBMITTER_FIGURES}
        if any(figures.values()):  # a submitter's ad lingers with zeros after its last job
            rows.append({"name": name, **figures})
    groups, more_groups = largest(rows, ["idle_cores", "running_cores"], MAX_ROWS)
    idle_cores = [submitter.figures["idle_cores"] for submitter in submitters]
    unknown = idle_cores.count(None) == len(idle_cores) and any(s.idle for s in schedds)
    return {
        "groups": groups,
        "groups_other": more_groups,
        "queue": {"idle_cores": None if unknown else total(idle_cores)},
        "warnings": unread_warnings("submitter", count_unread(submitters)),
    }


# ---- Tallies: pure functions from jobs to the record's `jobs` ------------------------------------
# Jobs are too many to keep or to send, so each is added to a tally as it is read. A key says
# where its figure goes in the record; a key that nothing has added to is a figure unknown.

Tally = defaultdict[tuple[str, ...], float]
LONGEST_WAIT = ("waiting", "longest_seconds")
JOB_SIZES = ("single_core", "multi_core")
ENDINGS = ("completed", "failed", "removed")
TIMES = ("jobs", "core_seconds", "cpu_seconds")


def add(tally: Tally, key: tuple[str, ...], value: float | None) -> None:
    if value is not None:
        tally[key] = max(tally[key], value) if key == LONGEST_WAIT else tally[key] + value


def add_row(tally: Tally, row: tuple[str, ...], **figures: float | None) -> None:
    for name, value in figures.items():
        add(tally, (*row, name), value)


def bucket_of(seconds: float) -> str:
    return next(name for name, limit in BUCKETS.items() if seconds < limit)


def add_usage(tally: Tally, usage: Usage, hs06_per_core: float | None) -> None:
    cores, wall, cpu = usage
    row = ("efficiency", JOB_SIZES[cores > 1], bucket_of(wall))
    add_row(tally, row, jobs=1, core_seconds=cores * wall, cpu_seconds=cpu)
    if wall > STALLED_AFTER_SECONDS and cpu < STALLED_BELOW_EFFICIENCY * cores * wall:
        add(tally, ("efficiency", "stalled_jobs"), 1)
    if hs06_per_core:
        power, work = hs06_per_core * cores, hs06_per_core * cpu
        add_row(tally, ("hs06",), jobs=1, cores=power, wall_seconds=power * wall, cpu_seconds=work)


def add_job(tally: Tally, job: Job) -> None:
    tally["by_status", job.status] += 1
    if job.request:
        for resource, size in zip(Resources._fields, job.request):
            add(tally, ("requested", job.status, resource), size)
    if job.waited_seconds is not None:
        tally["waiting", bucket_of(job.waited_seconds), "jobs"] += 1
        add(tally, LONGEST_WAIT, job.waited_seconds)
    if job.usage:
        add_usage(tally, job.usage, job.hs06_per_core)
    if job.input_mb is not None or job.output_mb is not None:
        add_row(tally, ("network",), jobs=1, input_mb=job.input_mb, output_mb=job.output_mb)
    add_row(tally, ("unread",), **dict.fromkeys(job.unread, 1))


def add_ended_job(tally: Tally, job: Job) -> None:
    cores, wall, cpu = job.usage or (0, 0, 0)
    add_row(tally, ("ended", job.status), jobs=1, core_seconds=cores * wall, cpu_seconds=cpu)
    add_row(tally, ("unread",), **dict.fromkeys(job.unread, 1))


def combined(tallies: Iterable[Tally]) -> Tally:
    whole = Tally(float)
    for tally in tallies:
        for key, value in tally.items():
            add(whole, key, value)
    return whole


def get_row(tally: Tally, row: tuple[str, ...], names: Iterable[str], default: int | None) -> Json:
    return {n: total([tally[(*row, n)]]) if (*row, n) in tally else default for n in names}


def summarise_efficiency(tally: Tally) -> Json:
    def with_efficiency(row: Json) -> Json:
        return {**row, "efficiency": fraction(row["cpu_seconds"], row["core_seconds"])}

    by_size = {
        size: [
            with_efficiency({"name": name, **get_row(tally, ("efficiency", size, name), TIMES, 0)})
            for name in BUCKETS
        ]
        for size in JOB_SIZES
    }
    overall = {key: total(row[key] for row in chain(*by_size.values())) for key in TIMES}
    stalled = get_row(tally, ("efficiency",), ["stalled_jobs"], 0)
    return {**by_size, "overall": with_efficiency(overall), **stalled}


def summarise_jobs(tally: Tally) -> Json:
    by_status = get_row(tally, ("by_status",), [*JOB_STATUSES.values(), "unknown"], 0)
    requested = {
        status: get_row(tally, ("requested", status), Resources._fields[:3], None if count else 0)
        for status, count in by_status.items()
        if status in ("running", "idle")
    }
    longest = get_row(tally, ("waiting",), ["longest_seconds"], None)
    waits = [{"name": name, **get_row(tally, ("waiting", name), ["jobs"], 0)} for name in BUCKETS]
    optional = {
        "network": get_row(tally, ("network",), ["jobs", "input_mb", "output_mb"], None),
        "hs06": get_row(tally, ("hs06",), ["jobs", "cores", "wall_seconds", "cpu_seconds"], None),
    }
    unread = {key[1]: int(count) for key, count in tally.items() if key[0] == "unread"}
    return {
        "jobs": {
            "by_status": by_status,
            "requested": requested,
            "waiting": {"buckets": waits, **longest},
            "efficiency": summarise_efficiency(tally),
            **{name: part for name, part in optional.items() if part["jobs"]},
        },
        "warnings": unread_warnings("job", unread),
    }


def schedd_warnings(what: str, reasons: Iterable[tuple[str, str]]) -> list[str]:
    """One sentence for each reason, however many schedds share it."""
    warnings = []
    for reason, pairs in sorted(grouped(reasons, lambda pair: pair[1]).items()):
        names = tidy(", ".join(sorted(name for name, _ in pairs)), MAX_SENTENCE_BYTES * 2 // 3)
        warnings.append(f"{what} of {counted(len(pairs), 'schedd')} ({names}): {reason}")
    return warnings


def summarise_schedd_answers(answers: list[tuple[str, Outcome]]) -> list[Json]:
    """Each schedd has yielded a tally of its queue and then one of its history, or less."""
    queues = [outcome.values[0] for _, outcome in answers if outcome.values]
    histories = [(name, outcome.values[1]) for name, outcome in answers if outcome.values[1:]]
    tally = combined([*queues, *(history for _, history in histories)])
    cut_short = [
        (name, f"capped at {MAX_HISTORY_JOBS:,} jobs, so more may have ended")
        for name, history in histories
        if sum(history["ended", ending, "jobs"] for ending in ENDINGS) >= MAX_HISTORY_JOBS
    ]
    ended = {
        "window_seconds": ENDED_WITHIN_SECONDS,
        "schedds_answered": len(histories),
        "capped": bool(cut_short),
        **{ending: get_row(tally, ("ended", ending), TIMES, 0) for ending in ENDINGS},
    }
    warnings = schedd_warnings("history", cut_short)
    for stage, what in enumerate(("cannot read the jobs", "cannot read the history")):
        failed = [(name, o.failure) for name, o in answers if len(o.values) == stage]
        warnings += schedd_warnings(what, failed)
    counts = {"schedds_asked": len(answers), "schedds_answered": len(queues)}
    return [
        {"jobs": counts, "warnings": warnings},
        summarise_jobs(tally) if queues else {},
        {"jobs": {"ended": ended}} if histories else {},
    ]


# ---- Sources: a collector, a schedd or a saved file, each read in a child ------------------------


class Survey(NamedTuple):
    """What a source yields, in this order; None from where it failed."""

    capacity: Json | None = None  # slots are summarised in the child: there are too many to send
    schedds: list[Schedd] | None = None
    submitters: list[Submitter] | None = None
    jobs: Tally | None = None  # from a dump that has some


def summarise_capacity(listed: list[Slot], settings: Settings) -> Json:
    unlisted = list(unlisted_children(listed))
    capacity = summarise_slots(listed + unlisted, settings.fullness)
    if settings.detail:
        capacity["load"] = summarise_load(listed, unlisted, screened=settings.ads is None)
    return capacity


def survey_collector(address: str, settings: Settings) -> Iterator[Any]:
    htcondor = load_bindings()
    query, kind = htcondor.Collector(address).query, htcondor.AdType
    wanted, attributes = SLOTS_TO_DOWNLOAD, SLOT_ATTRIBUTES
    if settings.detail:
        wanted, attributes = f"{wanted} || {MAY_BE_UNDERUSED}", attributes + LOAD_ATTRIBUTES

    def download(constraint: str) -> list[Slot]:
        ads = query(kind.Startd, constraint, attributes)
        return [read_slot(Ad(ad), settings.detail) for ad in ads]

    slots = download(wanted)
    if doubtful := {slot.machine for slot in slots if slot.unreliable}:
        slots = download(f"{wanted} || {all_slots_of(doubtful)}")
    yield summarise_capacity(slots, settings)
    yield [read_schedd(Ad(ad)) for ad in query(kind.Schedd, None, SCHEDD_ATTRIBUTES)]
    yield [read_submitter(Ad(ad)) for ad in query(kind.Submitter, None, SUBMITTER_ATTRIBUTES)]


def survey_dump(path: str, settings: Settings) -> Iterator[Any]:
    import classad2  # noqa: F401 - if it is missing, say so now and not as unreadable values

    readers: dict[str, Callable[[Ad], Any]] = {
        "slot": partial(read_slot, detail=settings.detail),
        "scheduler": read_schedd,
        "submitter": read_submitter,
    }
    found: dict[str, list[Any]] = {kind: [] for kind in readers}
    jobs = Tally(float)
    with open_text(0 if path == "-" else path) as file:
        for number, ad in enumerate(saved_ads(file), 1):
            if not (kind := kind_of(Ad(ad))):
                raise UsageError(f"ad {number} has no MyType: it is cut, split, or not an ad")
            if kind in readers:
                found[kind].append(readers[kind](Ad(ad)))
            elif kind == "job" and settings.detail:
                add_job(jobs, read_job(Ad(ad)))
    if not (jobs or any(found.values())):
        raise UsageError("it has no slot, schedd or submitter ads, and job ads need --detail")
    capacity = summarise_capacity(found["slot"], settings)
    names = Counter((kind, ad.name) for kind in ("slot", "scheduler") for ad in found[kind])
    if repeats := sum(count - 1 for (_, name), count in names.items() if name):
        capacity["warnings"].append(f"repeated names in the file, each counted again: {repeats}")
    yield from (capacity, found["scheduler"], found["submitter"], jobs or None)


def survey_schedd(location: dict[str, str]) -> Iterator[Tally]:
    htcondor = load_bindings()
    import classad2

    if not location["MyAddress"]:  # the bindings would ask this host's own schedd
        raise LookupError("its ad has no MyAddress")
    schedd = htcondor.Schedd(classad2.ClassAd(location))
    queue, history = Tally(float), Tally(float)
    for ad in schedd.query("true", JOB_ATTRIBUTES):
        add_job(queue, read_job(Ad(ad)))
    yield queue
    stop = classad2.ExprTree(ENDED_LONG_AGO)
    for ad in schedd.history(ENDED_LATELY, ENDED_JOB_ATTRIBUTES, MAX_HISTORY_JOBS, stop):
        add_ended_job(history, read_ended_job(Ad(ad)))
    yield history


def ask_schedds(schedds: list[Schedd], deadline: float) -> list[tuple[str, Outcome]]:
    """The smallest go first: the time that they do not use passes to the large ones."""
    in_turn = sorted(schedds, key=lambda s: (total((s.running, s.idle, s.held)), s.name))
    tasks = [partial(survey_schedd, schedd.location) for schedd in in_turn]
    outcomes = run_children(tasks, deadline, SCHEDDS_AT_ONCE, MIN_SCHEDD_SECONDS)
    return [(schedd.name, outcome) for schedd, outcome in zip(in_turn, outcomes)]


class Answer(NamedTuple):
    source: str
    survey: Survey
    failure: str  # why the survey is not whole
    passed_over: Sequence[str] = ()


def read_dump(path: str, settings: Settings, deadline: float) -> Answer:
    try:
        values, failure = run_child(partial(survey_dump, path, settings), deadline)
    except UsageError as error:
        cure = "make one with: condor_status -any -long > FILE (or -json)"
        raise UsageError(f"--ads {path}: {error}; {cure}") from None
    return Answer(f"file:{path}", Survey(*values), failure)


def ask_collectors(settings: Settings, deadline: float) -> Answer:
    """The first collector that has slots; else the first that is empty; else every reason."""
    answers = []
    for turn, address in enumerate(settings.collectors):
        until = share_of(deadline, len(settings.collectors) - turn)
        values, failure = run_child(partial(survey_collector, address, settings), until)
        answers.append(Answer(address, Survey(*values), failure))
        if values and values[0]["slots"]["total"]:
            chosen = answers[-1]
            break
    else:
        if not (empty := [answer for answer in answers if answer.survey.capacity]):
            reasons = "; ".join(f"{answer.source}: {answer.failure}" for answer in answers)
            return Answer(",".join(settings.collectors), Survey(), reasons)
        chosen = empty[0]
    passed_over = [
        f"collector {other.source} was passed over: "
        + ("it is empty, with no slots advertised" if other.survey.capacity else other.failure)
        for other in answers
        if other is not chosen
    ]
    return chosen._replace(passed_over=passed_over)


# ---- Record: put the parts together, small and valid ---------------------------------------------

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def sentence(text: str) -> str:
    return tidy(text, MAX_SENTENCE_BYTES)


def merge(parts: Iterable[Json]) -> Json:
    """One reading from its parts, several of which may add to one key."""
    reading: Json = {}
    warnings = []
    for part in parts:
        for key, value in part.items():
            if key == "warnings":
                warnings += value
            else:
                reading[key] = {**reading[key], **value} if key in reading else value
    if len(warnings) > MAX_WARNINGS:
        left_out = len(warnings) - (MAX_WARNINGS - 1)
        warnings[-left_out:] = [f"{left_out} more warnings are left out"]
    if warnings:
        reading["warnings"] = [sentence(warning) for warning in warnings]
    return reading


def take_reading(settings: Settings, deadline: float) -> Json:
    started = time.monotonic()
    source, survey, failure, passed_over = (
        ask_collectors(settings, deadline)
        if settings.ads is None
        else read_dump(settings.ads, settings, deadline)
    )
    origin = {"collector": sentence(source)}
    if survey.capacity is None:
        # Any text in `error` makes the monitor hide every figure, so nothing else may set it.
        return {**origin, "error": sentence(f"startd query failed: {failure}")}
    parts = [origin, survey.capacity]
    if survey.schedds is None:
        parts.append({"schedd_error": sentence(f"schedd query failed: {failure}")})
    else:
        parts.append(summarise_schedds(survey.schedds))
        if survey.submitters is None:
            parts.append({"warnings": [f"submitter query failed, so no groups: {failure}"]})
        else:
            parts.append(summarise_submitters(survey.submitters, survey.schedds))
    if survey.jobs:
        parts += [*summarise_schedd_answers([]), summarise_jobs(survey.jobs)]
    elif settings.detail and settings.ads is None and survey.schedds is not None:
        parts += summarise_schedd_answers(ask_schedds(survey.schedds, deadline))
    seconds = round(time.monotonic() - started, 2)
    return merge([*parts, {"warnings": passed_over, "collect_seconds": seconds}])


def make_record(settings: Settings, deadline: float) -> Json:
    return {
        "pool": settings.pool,
        "collected_at": time.strftime(TIME_FORMAT, time.gmtime()),
        "reporter_version": __version__,
        "reading": take_reading(settings, deadline),
    }


# ---- Views: the record, and nothing else, as JSON or in a sentence -------------------------------


def problems_in(reading: Json) -> list[str]:
    errors = [f"{key}: {reading[key]}" for key in ("error", "schedd_error") if key in reading]
    return errors + [f"warning: {warning}" for warning in reading.get("warnings", [])]


def as_json(record: Json) -> str:
    return json.dumps(record, indent=2, sort_keys=True, allow_nan=False)


def as_one_line(reading: Json, verb: str) -> str:
    if "error" in reading:
        return f"{verb}, with an error in the reading: {reading['error']}"
    claimed = f"{verb}: {reading['slots']['claimed']} of {reading['slots']['total']} slots claimed"
    if "queue" not in reading:
        return f"{claimed}, queue unknown ({reading['schedd_error']})"
    return f"{claimed}, {reading['queue']['idle']} jobs waiting ahead"


# ---- Terminal: the record, and nothing else, as bars on one screen -------------------------------


class Bar(NamedTuple):
    label: str
    parts: Sequence[float | None]  # drawn as #, then +, then .
    note: str


def in_ascii(text: str) -> str:
    """So that every locale shows it, and every character takes one column."""
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)


def amount(number: float | None) -> str:
    if number is None:
        return "?"
    return f"{number:.2e}" if number >= 1e9 else f"{number:,.1f}".removesuffix(".0")


def percent(share: float | None) -> str:
    return "?" if share is None else f"{share:.1%}"


def chart(title: str, bars: Sequence[Bar], more: int = 0) -> list[str]:
    """Bars on one scale, which the longest sets. With no bars there is no chart."""
    lines = []
    longest = max((total(bar.parts) for bar in bars), default=0) or 1
    for label, parts, note in bars:
        drawn = ""
        for mark, reach in zip("#+.", accumulate(part or 0 for part in parts)):
            drawn = drawn.ljust(round(BAR_COLUMNS * reach / longest), mark)
        label = in_ascii(label) or "(no name)"
        if len(label) > LABEL_COLUMNS:
            label = label[: LABEL_COLUMNS - 1] + "~"
        lines.append(f"  {label:{LABEL_COLUMNS}} {drawn:{BAR_COLUMNS}} {note}")
    return [title, *lines, *([f"  and {more:,} more"] if more else [])] if lines else []


def top_chart(title: str, rows: list[Json], count: int, draw: Callable[[Json], Bar]) -> list[str]:
    shown = rows[:MAX_TEXT_ROWS]
    return chart(title, [draw(row) for row in shown], more=count - len(shown))


def gauge(label: str, part: float | None, whole: float, note: str) -> Bar:
    share = min((part or 0) / whole, 1)
    return Bar(label, (share, 0, 1 - share), f"{percent(part and part / whole):>6}  {note}")


def headlines(reading: Json) -> list[str]:
    cores, slots, lines = reading["cores"], reading["slots"], []
    if slots["total"]:
        lines += [
            f"Full       {percent(cores['claimed_fraction'])} of {counted(cores['total'], 'core')}"
            f" ({slots['claimed']:,} of {counted(slots['total'], 'slot')},"
            f" {counted(reading['machines'], 'machine')})",
            f"Can start  jobs for up to {counted(cores['available'], 'core')} now",
        ]
    if (queue := reading.get("queue")) and queue["schedds"]:
        wanted = f" for {counted(queue['idle_cores'], 'core')}" if queue.get("idle_cores") else ""
        lines.append(
            f"Queue      {counted(queue['idle'], 'job')} waiting{wanted};"
            f" {amount(queue['running'])} running, {amount(queue['held'])} held"
        )
        if queue["unmaterialized"]:
            lines.append(f"           and {amount(queue['unmaterialized'])} not yet materialized")
    return lines


def capacity_chart(reading: Json) -> list[str]:
    cores, memory, gpus = reading["cores"], reading["memory_mib"], reading["gpus"]
    bars = [
        gauge(f"cores {use}", cores[use], cores["total"], amount(cores[use]))
        for use in (*CORE_USES, "backfill")
        if cores[use] and cores["total"]
    ]
    memory_unit = (2**20, "TiB") if (memory["total"] or 0) >= 10 * 2**20 else (2**10, "GiB")
    for label, resource, (scale, unit) in ("memory", memory, memory_unit), ("GPUs", gpus, (1, "")):
        if whole := resource["total"]:
            claimed = resource["claimed"]
            note = f"{amount(claimed and claimed / scale)} of {amount(whole / scale)} {unit}"
            bars.append(gauge(f"{label} claimed", claimed, whole, note))
    return chart("Capacity", bars)


def site_bar(site: Json) -> Bar:
    slots = dict(site["by_activity"])
    busy, idle, other = slots.pop("busy", 0), slots.pop("idle", 0), sum(slots.values())
    note = f"{busy:,} busy, {idle:,} idle" + (f", {other:,} other" if other else "")
    return Bar(site["name"], (busy, other, idle), note)


def demand_bar(running_key: str, idle_key: str, row: Json) -> Bar:
    running, idle = row[running_key], row[idle_key]
    note = f"{amount(running)} running, {amount(idle)} waiting"
    return Bar(row["name"], (running, 0, idle), note)


def demand_charts(reading: Json) -> Iterator[list[str]]:
    sites, groups, queue = reading["sites"], reading.get("groups"), reading.get("queue")
    count = len(sites) + reading["sites_other"]
    yield top_chart("Slots by site (# busy, + other, . idle)", sites, count, site_bar)
    if groups:
        count = len(groups) + reading["groups_other"]
        draw = partial(demand_bar, "running_cores", "idle_cores")
        yield top_chart("Cores by group (# running, . waiting)", groups, count, draw)
    if queue:
        busy = [row for row in queue["busiest"] if row["running"] or row["idle"]]
        draw = partial(demand_bar, "running", "idle")
        yield top_chart("Jobs by schedd (# running, . waiting)", busy, queue["schedds"], draw)


def job_charts(jobs: Json) -> Iterator[list[str]]:
    def span(bucket: Json) -> str:
        return "3d or more" if bucket["name"] == "longer" else f"under {bucket['name']}"

    waits = [Bar(span(b), [b["jobs"]], amount(b["jobs"])) for b in jobs["waiting"]["buckets"]]
    if (longest := jobs["waiting"]["longest_seconds"]) is not None:
        hours, minutes = divmod(int(longest) // 60, 60)
        title = f"Idle jobs by time waited (longest {hours:,}h {minutes:02}m)"
        yield chart(title, [bar for bar in waits if any(bar.parts)])
    for size in JOB_SIZES:
        bars = [
            gauge(span(row), row["cpu_seconds"], row["core_seconds"], counted(row["jobs"], "job"))
            for row in jobs["efficiency"][size]
            if row["core_seconds"]
        ]
        yield chart(f"CPU efficiency of {size.replace('_', '-')} jobs by wall time", bars)


def detail_lines(load: Json, jobs: Json) -> Iterator[str]:
    mean, underused = load.get("mean_per_claimed_core"), load.get("underused_slots")
    if mean is not None or underused:
        per_core = "?" if mean is None else f"{mean:.2f}"
        yield f"Load       {per_core} per claimed core; busy slots underused: {amount(underused)}"
        if load["unmeasured_slots"]:
            yield f"           and {counted(load['unmeasured_slots'], 'busy slot')} not measured"
    if stalled := jobs.get("efficiency", {}).get("stalled_jobs"):
        yield f"Stalled    {counted(stalled, 'job')} below 10% efficiency after an hour"
    if ended := jobs.get("ended"):
        counts = ", ".join(f"{amount(ended[ending]['jobs'])} {ending}" for ending in ENDINGS)
        yield f"Ended      {counts} in the last {ended['window_seconds'] // 60} minutes"


def as_text(record: Json) -> str:
    import textwrap

    reading, jobs = record["reading"], record["reading"].get("jobs", {})
    title = f"Pool {record['pool']} at {record['collected_at']}, from {reading['collector']}"
    blocks = [problems_in(reading), [title]]
    if "error" not in reading:
        blocks[-1] += [*headlines(reading), *detail_lines(reading.get("load", {}), jobs)]
        blocks += [capacity_chart(reading), *demand_charts(reading)]
        blocks += job_charts(jobs) if "by_status" in jobs else []
    wrap = textwrap.TextWrapper(SCREEN_COLUMNS, subsequent_indent="    ", break_on_hyphens=False)
    return "\n\n".join(
        "\n".join(wrap.fill(in_ascii(line)) for line in block) for block in blocks if block
    )


# ---- Metrics: the record, and nothing else, for Prometheus ---------------------------------------

METRIC_PREFIX = "htcondor_pool_"
BASE_UNITS = {"mib": 2**20, "kib": 2**10, "mb": 10**6}  # by the ending of the record's key

# A line is a gauge's name, its path in the reading, and its help. In a path, {label} stands for
# every key of an object or every row of a list, and {label=a|b} for the keys named.
METRICS = """
up                           up                         1 if the slots could be read
part_up                      part_up.{part}             1 if this part could be read in full
reading_timestamp_seconds    timestamp                  When the reading was taken
reading_duration_seconds     collect_seconds            How long the reading took
warnings                     warning_count              Warnings in the reading
slots                        slots.by_state.{state}     Slots of every kind
slots_claimed_ratio          slots_claimed_fraction     Claimed slots over all slots
cores                        cores.{use=USES}           Cores by what holds them
cores_claimed_ratio          cores.claimed_fraction     Claimed cores over all cores
backfill_cores               cores.backfill             Borrowed cores that backfill jobs hold
machines                     machines                   Machines that advertise a slot
memory_bytes                 memory_mib.total           Memory of all slots
memory_claimed_bytes         memory_mib.claimed         Memory of claimed slots
disk_bytes                   disk_kib.total             Disk of all slots
disk_claimed_bytes           disk_kib.claimed           Disk of claimed slots
gpus                         gpus.total                 GPUs of all slots
gpus_claimed                 gpus.claimed               GPUs of claimed slots
domain_slots                 machine_domains.{domain}   Slots in the largest domains
site_machines                sites.{site}.machines      Machines at the largest sites
site_cores                   sites.{site}.cores         Cores at the largest sites
site_claimed_cores           sites.{site}.claimed_cores Claimed cores at the largest sites
site_slots                   sites.{site}.by_activity.{activity}  Slots that have a core
schedds                      queue.schedds              Schedds that advertise
queue_jobs                   queue.{status=QUEUED|unmaterialized}  Jobs, from the schedds' ads
queue_idle_cores             queue.idle_cores           Cores that idle jobs wait for
schedd_jobs                  queue.busiest.{schedd}.{status=QUEUED}  Jobs of the busiest schedds
group_jobs                   groups.{group}.{status=QUEUED}  Jobs of the largest groups
group_running_cores          groups.{group}.running_cores  Cores that a group's jobs hold
group_idle_cores             groups.{group}.idle_cores  Cores that a group's jobs wait for
rows_left_out                left_out.{list}            Rows too small to have series
underused_slots              load.underused_slots       Busy slots under 0.5 load per core
unmeasured_slots             load.unmeasured_slots      Busy slots whose load is not known
load_per_claimed_core        load.mean_per_claimed_core Job load over claimed cores
schedds_asked                jobs.schedds_asked         Schedds asked for their jobs
schedds_answered             jobs.schedds_answered      Schedds that listed their jobs
jobs                         jobs.by_status.{status}    Jobs that the schedds listed
requested_cores              jobs.requested.{status}.cores       Cores that jobs request
requested_memory_bytes       jobs.requested.{status}.memory_mib  Memory that jobs request
requested_disk_bytes         jobs.requested.{status}.disk_kib    Disk that jobs request
waiting_jobs                 jobs.waiting.buckets.{waited}.jobs  Idle jobs by time waited
longest_wait_seconds         jobs.waiting.longest_seconds        Longest wait of an idle job
running_jobs                 BY_WALL.jobs               Running jobs by wall time
running_core_seconds         BY_WALL.core_seconds       Core time of running jobs' current runs
running_cpu_seconds          BY_WALL.cpu_seconds        CPU time of running jobs' current runs
running_efficiency_ratio     BY_WALL.efficiency         CPU time over core time, by wall time
cpu_efficiency_ratio         jobs.efficiency.overall.efficiency  CPU time over core time
stalled_jobs                 jobs.efficiency.stalled_jobs  Jobs under 10% efficiency after an hour
network_jobs                 jobs.network.jobs          Running jobs that report network use
network_input_bytes          jobs.network.input_mb      Received by running jobs that report it
network_output_bytes         jobs.network.output_mb     Sent by running jobs that report it
hs06_jobs                    jobs.hs06.jobs             Running jobs that have a benchmark factor
hs06_cores                   jobs.hs06.cores            Running cores times HS06 per core
hs06_wall_seconds            jobs.hs06.wall_seconds     Running core time times HS06 per core
hs06_cpu_seconds             jobs.hs06.cpu_seconds      Running CPU time times HS06 per core
ended_jobs                   BY_ENDING.jobs             Jobs that ended in the last five minutes
ended_core_seconds           BY_ENDING.core_seconds     Core time of the jobs that just ended
ended_cpu_seconds            BY_ENDING.cpu_seconds      CPU time of the jobs that just ended
"""
PATH_SHORTHANDS = {
    "USES": "|".join(CORE_USES),
    "QUEUED": "running|idle|held",
    "BY_WALL": "jobs.efficiency.{size=" + "|".join(JOB_SIZES) + "}.{wall}",
    "BY_ENDING": "jobs.ended.{ending=" + "|".join(ENDINGS) + "}",
}


def derived_figures(record: Json) -> Json:
    """What the metrics need, and the reading says only by what it has or lacks."""
    from datetime import datetime, timezone

    reading = record["reading"]
    taken = datetime.strptime(record["collected_at"], TIME_FORMAT).replace(tzinfo=timezone.utc)
    parts = {part: part in reading for part in ("slots", "queue", "groups")}
    if jobs := reading.get("jobs"):
        ended, asked = jobs.get("ended", {}), jobs["schedds_asked"]
        parts["jobs"] = jobs["schedds_answered"] == asked
        if asked:
            parts["history"] = ended.get("schedds_answered") == asked and not ended["capped"]
    left_out = {name: reading.get(f"{name}_other") for name in ("sites", "groups")}
    if slots := reading.get("slots"):
        left_out["domains"] = reading.get("machine_domains_other", 0)
    if queue := reading.get("queue"):
        left_out["schedds"] = queue["schedds"] - len(queue["busiest"])
    return {
        "up": "error" not in reading,
        "part_up": parts,
        "timestamp": int(taken.timestamp()),
        "warning_count": len(reading.get("warnings", [])),
        "slots_claimed_fraction": slots and fraction(slots["claimed"], slots["total"]),
        "left_out": left_out,
    }


def samples(node: Any, path: Sequence[str], labels: str) -> Iterator[tuple[str, float]]:
    """Each value at the end of a path, with its labels. What is unknown gives none."""
    if node is None:
        return
    if not path:
        yield labels, node
    elif path[0].startswith("{"):
        label, _, chosen = path[0].strip("{}").partition("=")
        rows = [(row["name"], row) for row in node] if isinstance(node, list) else node.items()
        for key, row in sorted(rows, key=lambda pair: pair[0]):
            if not chosen or key in chosen.split("|"):
                # Names are printable, so JSON's escapes are just the two that Prometheus has.
                value = json.dumps(key, ensure_ascii=False)
                yield from samples(row, path[1:], f"{labels},{label}={value}")
    else:
        yield from samples(node.get(path[0]), path[1:], labels)


def as_prometheus(record: Json) -> str:
    reading, lines = {**record["reading"], **derived_figures(record)}, []
    table = re.sub("|".join(PATH_SHORTHANDS), lambda match: PATH_SHORTHANDS[match[0]], METRICS)
    for row in table.strip().splitlines():
        name, path, meaning = row.split(maxsplit=2)
        unit = re.search(rf"_({'|'.join(BASE_UNITS)})\b", path)
        # Two schedds can share a name, but two series cannot.
        series: defaultdict[str, float] = defaultdict(int)
        for labels, value in samples(reading, path.split("."), f'pool="{record["pool"]}"'):
            series[labels] += value * (BASE_UNITS[unit[1]] if unit else 1)
        if series:
            name = METRIC_PREFIX + name
            lines += [f"# HELP {name} {meaning}.", f"# TYPE {name} gauge"]
            lines += [f"{name}{{{labels}}} {value}" for labels, value in series.items()]
    return "\n".join(lines)


VIEWS = {"json": as_json, "text": as_text, "prometheus": as_prometheus}

# ---- Delivery: POST the record; write the textfile -----------------------------------------------

STATUS_CURES = {
    400: "the monitor rejected the record; see its log",
    401: "the token was refused; check SWF_REPORT_TOKEN",
    403: "access is forbidden; check that SWF_REPORT_TOKEN may post host reports",
    404: "check that the monitor lists this pool name (--pool), and the path in SWF_MONITOR_URL",
    413: "the record is too large for the monitor or its web server; allow 64 KiB",
}
CHECK_URL = "check SWF_MONITOR_URL, and that the monitor is up"


class Refusal(NamedTuple):
    reason: str
    may_pass: bool = False
    retry_after: float = 0


def without_secrets(text: str, token: str) -> str:
    """A server may echo the token, plain or escaped, and a proxy's URL may hold a password."""
    spellings = (c if c.isalnum() else rf"(?:\\?{re.escape(c)}|%{ord(c):02x})" for c in token)
    text = re.sub("".join(spellings), "[token]", text, flags=re.IGNORECASE)
    return tidy(re.sub(r"//[^/\s]*@", "//", text))


def retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    from email.utils import parsedate_to_datetime

    with suppress(TypeError, ValueError, OverflowError):
        if header.strip().isdigit():
            return float(header)
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def judge_reply(status: int, headers: Mapping[str, str], body: bytes, token: str) -> Refusal | None:
    """None means delivered."""
    if 300 <= status < 400:
        # Followed, it would become a GET, which the ingest answers with 200.
        target = without_secrets(headers.get("Location", "nowhere"), token)
        return Refusal(f"HTTP {status}: a redirect to {target}; correct SWF_MONITOR_URL")
    if not 200 <= status < 300:
        may_pass = status in (408, 429) or status >= 500
        usual = "the monitor is busy or down; see its log" if may_pass else CHECK_URL
        reason = f"HTTP {status}: {STATUS_CURES.get(status, usual)}"
        return Refusal(reason, may_pass, retry_after(headers.get("Retry-After", "")))
    if "html" in headers.get("Content-Type", "").lower() or body.lstrip().startswith(b"<"):
        return Refusal(f"HTTP {status} with an HTML page, perhaps a sign-in portal; {CHECK_URL}")
    if len(body) > MAX_REPLY_BYTES:
        return Refusal(f"HTTP {status} with a reply too long to be the ingest's; {CHECK_URL}")
    with suppress(ValueError, AttributeError):
        if json.loads(body).get("stored") is False:
            return Refusal(f"HTTP {status}, but the record was not stored; see the monitor's log")
    return None


def judge_fault(error: BaseException, monitor: Monitor) -> Refusal:
    """Why there was no reply."""
    from requests import exceptions, utils

    root = error
    # urllib3 before 2 reads every reply while it handles a TypeError of its own.
    while (inner := root.__cause__ or root.__context__) and not isinstance(inner, TypeError):
        root = inner
    detail = getattr(root, "verify_message", None) or getattr(root, "strerror", None) or str(root)
    detail = without_secrets(detail, monitor.token)
    if isinstance(error, exceptions.SSLError) and not re.search("EOF|reset|pipe", detail):
        return Refusal(
            f"the monitor's certificate could not be verified ({detail}); set SSL_CERT_FILE or"
            " REQUESTS_CA_BUNDLE to a bundle with the site's CA, and check that the certificate"
            " is current and names the host in SWF_MONITOR_URL"
        )
    may_pass = isinstance(
        error, (exceptions.ConnectionError, exceptions.Timeout, exceptions.ChunkedEncodingError)
    )
    if utils.select_proxy(monitor.url, utils.get_environ_proxies(monitor.url)):
        cure = "check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY, or put the monitor in NO_PROXY"
        return Refusal(f"no answer through the proxy ({detail}); {cure}", may_pass)
    return Refusal(f"no answer from the monitor ({detail}); {CHECK_URL}", may_pass)


def trust_stores(monitor: Monitor) -> Sequence[str | bool]:
    """Values for requests' `verify`. Left alone it ignores SSL_CERT_FILE and the system's store."""
    import ssl

    if monitor.insecure:
        return [False]
    system = ssl.get_default_verify_paths()
    return monitor.ca_bundles or [path for path in (system.cafile, system.capath) if path] or [True]


def post_once(monitor: Monitor, body: bytes, deadline: float) -> Iterator[Refusal | None]:
    """In a child: one attempt. A failed handshake sends nothing, so each store gets a try."""
    import requests

    def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Token {monitor.token}"
        return request

    session = requests.Session()
    # With allow_redirects=False, requests still reads a redirect's whole body, however long.
    session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
    for store in trust_stores(monitor):
        try:
            reply = session.post(
                monitor.url,
                data=body,
                headers={"Content-Type": "application/json", "Accept": "application/json"},
                auth=authorise,  # ~/.netrc would replace a plain header
                verify=store,
                timeout=max((deadline - time.monotonic()) * 0.9, 0.001),
                stream=True,
            )
            content = b""
            chunks = reply.iter_content(MAX_REPLY_BYTES) if reply.status_code < 300 else ()
            for chunk in chunks:
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    break
        except (OSError, ValueError) as error:
            yield judge_fault(error, monitor)
            if not re.search("issuer|self.signed|X509", str(error)):
                return
        else:
            yield judge_reply(reply.status_code, reply.headers, content, monitor.token)
            return


def post(record: Json, monitor: Monitor, deadline: float) -> str | None:
    """Deliver the record, or return why not. The ingest keeps the latest, so a retry is safe."""
    body = json.dumps(record, allow_nan=False).encode()
    for attempt in range(1, POST_ATTEMPTS + 1):
        until = share_of(deadline, min(POST_ATTEMPTS + 1 - attempt, 2), MIN_POST_SECONDS)
        until = min(until, time.monotonic() + MAX_POST_SECONDS)
        verdicts, failure = run_child(partial(post_once, monitor, body, until), until)
        if verdicts and verdicts[-1] is None:
            return None
        if failure:
            reason = f"the monitor {failure}" if failure == TIMED_OUT else failure
            verdicts.append(Refusal(without_secrets(reason, monitor.token), failure == TIMED_OUT))
        reason, may_pass, asked_pause = verdicts[-1]
        if not may_pass or attempt == POST_ATTEMPTS:
            break
        pause = max(asked_pause, attempt / 2)
        if time.monotonic() + pause + MIN_RETRY_SECONDS > deadline:
            return f"{reason} (no time left to try again in {pause:.3g} s)"
        time.sleep(pause)
    return f"{reason} (after {attempt} attempts)" if attempt > 1 else str(reason)


def replace_file(path: str, text: str) -> Iterator[str]:
    """In a child: replace the file in one step, or yield why not."""
    import tempfile

    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        yield "it is not a regular file; name one, such as FOLDER/pool.prom"
        return
    draft = ""
    try:
        # node_exporter reads only *.prom, so it never sees the draft.
        descriptor, draft = tempfile.mkstemp(".tmp", ".pool-reporter-", os.path.dirname(target))
        with open(descriptor, "w", encoding="utf-8") as file:
            print(text, file=file, flush=True)
            os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        os.replace(draft, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        yield f"{error.strerror}; check that its folder exists, has room and can be written to"


def write_textfile(record: Json, path: str, deadline: float) -> str | None:
    """Return why the file was not written, if it was not. A network file system can hang."""
    reasons, failure = run_child(partial(replace_file, path, as_prometheus(record)), deadline)
    return reasons[0] if reasons else failure or None


# ---- Main: wire the sections together, and choose the exit status --------------------------------

EXIT_OK, EXIT_UNDELIVERED, EXIT_USAGE, EXIT_INCOMPLETE = range(4)


class Interrupted(BaseException):
    """Raised by a signal, so that the children are stopped on the way out."""


def interrupt(number: int, _frame: object) -> NoReturn:
    raise Interrupted(signal.Signals(number).name)


def write(stream: Any, text: str) -> str | None:
    """Print a text, or return why not. A reader that has seen enough is no fault."""
    if stream is None:
        return "the output is closed"
    try:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        print(text, file=stream, flush=True)
    except OSError as error:
        # Else the interpreter tries the same bytes again as it exits, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return None if isinstance(error, BrokenPipeError) else error.strerror
    return None


def complain(message: str) -> None:
    write(sys.stderr, tidy(message, 4 * MAX_SENTENCE_BYTES))


def publish(record: Json, settings: Settings, deadline: float) -> list[str]:
    """Send the record everywhere that it should go, and return what failed."""
    failures = []
    if settings.view and (reason := write(sys.stdout, VIEWS[settings.view](record))):
        failures.append(f"cannot print the record: {reason}")
    if (path := settings.textfile) is not None:
        until = share_of(deadline, 3 if settings.monitor else 1)
        if reason := write_textfile(record, path, until):
            failures.append(f"cannot write the textfile {path}: {reason}")
    if settings.monitor and (reason := post(record, settings.monitor, deadline)):
        failures.append(f"post failed: {reason}")
    return failures


def run(flags: argparse.Namespace) -> int:
    deadline = time.monotonic() + flags.timeout - min(EXIT_SECONDS, flags.timeout / 10)
    reading_deadline = deadline - min(DELIVERY_SECONDS, flags.timeout / 3)
    settings = check_settings(flags, reading_deadline)
    for caution in settings.cautions:
        complain(f"warning: {caution}")
    record = make_record(settings, reading_deadline)
    failures = publish(record, settings, deadline)

    reading = record["reading"]
    unremarkable = settings.quiet and "queue" in reading
    if not (failures or settings.view or unremarkable):
        write(sys.stdout, as_one_line(reading, "reported" if settings.monitor else "read"))
    problems = problems_in(reading) if settings.strict else []
    for message in failures + [f"incomplete reading: {problem}" for problem in problems]:
        complain(message)
    if failures:
        return EXIT_UNDELIVERED
    return EXIT_INCOMPLETE if problems else EXIT_OK


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. It forks: call it from the main thread."""
    flags = parse_flags(argv)
    # If the caller closed a standard stream, a child's pipe must not take its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {
        n: signal.signal(n, interrupt) for n in stops if signal.getsignal(n) != signal.SIG_IGN
    }
    handlers[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        return run(flags)
    except UsageError as error:
        complain(f"pool-reporter: {error}")
        return EXIT_USAGE
    except Interrupted as error:
        complain(f"interrupted by {error} before the report was delivered")
        return EXIT_UNDELIVERED
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    sys.exit(main())
