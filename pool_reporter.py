#!/usr/bin/env python3
"""Report how full an HTCondor pool is, and why and how long its jobs wait, to swf-monitor.

The parts stand in the order that data runs. Search for "====" to go from one to the next.

    1. The run      the whole run as plain steps; it calls the other parts
    2. Settings     the flags and the settings file
    3. Read         a collector, the schedds or a dump
    4. Summarise    what was read, as the record
    5. Show         the record as JSON, text, a picture or metrics
    6. Deliver      the POST and the textfile
    7. Tools        errors, text, sums and worker processes; it calls no other part

Parts 2 to 6 use only the tools and the parts above them, and never part 1.

The token is read by choose_monitor and sent by post_once, to SWF_MONITOR_URL alone. Its only other
use is in without_secrets, which removes it from what is printed. Every worker process has it in its
memory, but no command that an HTCondor configuration runs is given it.

The three packages are imported in worker processes, where they are used: the bindings can hang or
end the process that loads them, and a run should not pay for what it does not need.
"""

from __future__ import annotations

import argparse
import errno
import gc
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
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import (
    Callable,
    Collection,
    Generator,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from datetime import datetime
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain, islice
from operator import itemgetter
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NoReturn,
    Optional,
    TypedDict,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

__all__ = [
    "Monitor", "Settings", "UsageError", "__version__", "as_json", "as_prometheus", "as_svg",
    "as_text", "check_settings", "domain_of", "main", "make_record", "parse_flags", "post",
]  # fmt: skip

__version__ = "6.0.0"

Number = Optional[float]  # None means unknown
Text = Optional[str]
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
MIB, KIB, MB = 2**20, 2**10, 10**6

DEFAULT_POOL = "bnl-scdf"
DEFAULT_COLLECTOR = "condorspool01.sdcc.bnl.gov:9665"  # of DEFAULT_POOL, and of no other pool
DEFAULT_SETTINGS_FILE = "~/.swf-pool-reporter.env"
DEFAULT_TIMEOUT_SECONDS = 120  # well inside cron's five minutes, so runs never overlap
MAX_TIMEOUT_SECONDS = 86_400  # more is taken to be a typing error


# ==== 1. The run ==================================================================================

EXIT_SECONDS = 0.25  # reserved for the interpreter to start and to stop
DELIVERY_SECONDS = 30  # reserved from the reading, so that a failed one is still delivered
EXIT_OK, EXIT_UNDELIVERED, EXIT_USAGE, EXIT_INCOMPLETE, EXIT_INTERNAL_ERROR = range(5)


def run(flags: argparse.Namespace) -> int:
    """Do one whole run, and return its exit status."""
    deadline = time.monotonic() + flags.timeout - min(EXIT_SECONDS, flags.timeout / 10)
    reading_deadline = deadline - min(DELIVERY_SECONDS, flags.timeout / 3)
    settings = check_settings(flags, reading_deadline)
    for caution in settings.cautions:
        print_error(f"warning: {caution}")
    record = make_record(settings, reading_deadline)
    failures = publish(record, settings, deadline)
    return conclude(record["reading"], failures, settings, deadline)


def make_record(settings: Settings, deadline: float) -> Record:
    """Read the pool by `deadline`, on the monotonic clock. Only a bad dump raises an error."""
    record = Record(
        pool=settings.pool, collected_at=utc_text(time.time()), reporter_version=__version__
    )
    try:
        return record | take_reading(settings, deadline)
    except UsageError:
        raise
    except Exception as error:
        source = ",".join(settings.collectors) or f"file:{settings.ads}"
        cause = shortage(error) or report_bug(error, settings.token())
        return record | {"reading": failed_reading(source, cause)}


def take_reading(settings: Settings, deadline: float) -> Record:
    """Read the ads and summarise them. Return `reading`, with `ads_at` if a dump gives it."""
    began = time.monotonic()
    if settings.ads is None:
        survey = ask_collectors(settings, deadline)
    else:
        survey = read_dump(settings.ads, settings, deadline)
    if survey.slots is None:
        failure = f"startd query failed: {survey.failures['slots']}"
        return Record(reading=failed_reading(survey.source, failure))
    if survey.schedds is not None and not survey.is_dump:
        survey = with_jobs(with_ages(survey, settings, deadline), settings, deadline)

    reading = summarise(survey, settings)
    if survey.users is None and needs_priorities(survey, reading, settings.group):
        reading = summarise(with_priorities(survey, settings, deadline), settings)
    reading["collect_seconds"] = round(time.monotonic() - began, 2)
    if survey.saved_at and survey.saved_at < YEAR_10000:
        return Record(ads_at=utc_text(survey.saved_at), reading=reading)
    return Record(reading=reading)


def publish(record: Record, settings: Settings, deadline: float) -> list[str]:
    """Send the record everywhere that it should go, and return what failed."""
    failures = []
    try:
        until = deadline_for(deadline, OUTPUT_SHARE if settings.textfile or settings.monitor else 1)
        if settings.view and (reason := write(sys.stdout, VIEWS[settings.view](record), until)):
            failures.append(f"cannot print the record: {reason}")
        if (path := settings.textfile) is not None:
            until = deadline_for(deadline, OUTPUT_SHARE if settings.monitor else 1)
            if reason := write_textfile(record, path, until):
                failures.append(f"cannot write the textfile {path}: {reason}")
    except Exception:  # a bug in the metrics must not cost the monitor its record
        if settings.monitor:
            post(record, settings.monitor, deadline)
        raise
    if settings.monitor and (reason := post(record, settings.monitor, deadline)):
        failures.append(f"post failed: {reason}")
    return failures


def conclude(reading: Reading, failures: list[str], settings: Settings, deadline: float) -> int:
    """Say how the run went, and choose the exit status."""
    is_quiet = settings.quiet and ("queue" in reading or settings.strict)  # which says it below
    if not (failures or settings.view or is_quiet):
        write(
            sys.stdout, as_one_line(reading, "reported" if settings.monitor else "read"), deadline
        )
    problems = problems_in(reading) if settings.strict else []
    for message in failures + [f"incomplete reading: {problem}" for problem in problems]:
        print_error(message, deadline)
    if reading.get("error", "").startswith(INTERNAL_ERROR):
        return EXIT_INTERNAL_ERROR
    if failures:
        return EXIT_UNDELIVERED
    return EXIT_INCOMPLETE if problems else EXIT_OK


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. It forks: call it from the main thread."""
    flags = parse_flags(argv)
    try:
        with process_state():
            return run_or_explain(flags)
    except Interrupted as error:
        print_error(f"interrupted by {error} before the report was delivered")
        return EXIT_UNDELIVERED


def run_or_explain(flags: argparse.Namespace) -> int:
    try:
        return run(flags)
    except UsageError as error:
        print_error(f"pool-reporter: {error}")
        return EXIT_UNDELIVERED if isinstance(error, ShortageError) else EXIT_USAGE
    except Exception as error:
        if lacking := shortage(error):
            print_error(f"pool-reporter: {lacking}")
            return EXIT_UNDELIVERED
        report_bug(error, os.environ.get("SWF_REPORT_TOKEN", ""))
        return EXIT_INTERNAL_ERROR


class Interrupted(BaseException):
    """Raised by a signal, so that the workers are stopped on the way out."""


def interrupt(number: int, _frame: object) -> NoReturn:
    for stop in STOP_SIGNALS:  # a second signal must not cut that short
        if signal.getsignal(stop) is interrupt:
            signal.signal(stop, lambda *_: None)
    raise Interrupted(signal.Signals(number).name)


@contextmanager
def process_state() -> Iterator[None]:
    """Install the signal handlers and pause gc. Afterwards restore both, and the environment."""
    # If the caller closed a standard stream, a worker's pipe must not take its number.
    with suppress(OSError):  # no descriptor is free, which the first worker will report
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(spare)
    keys = set(os.environ)
    # None is a handler that Python did not install, and could not put back.
    stops = [n for n in STOP_SIGNALS if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, interrupt) for number in stops}
    if signal.getsignal(signal.SIGCHLD) is not None:
        handlers[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    was_collecting = gc.isenabled()
    gc.disable()  # slots hold no cycles, and scanning them would nearly double the summary's time
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for key in os.environ.keys() - keys:  # the settings file only adds keys
            del os.environ[key]


INTERNAL_ERROR = "internal error"


def report_bug(error: Exception, token: str) -> str:
    """Print the traceback, and return a sentence without the message, which may name a user."""
    type_name, traceback = as_internal_error(error).args
    summary = f"{INTERNAL_ERROR} ({type_name}): a bug in pool-reporter, not a fault of the pool"
    advice = f"pool-reporter: {summary}; please report it with this traceback"
    write(sys.stderr, without_secrets(traceback, token.strip()) + advice)
    return summary


# ==== 2. Settings: the flags and the settings file, as one checked object =========================


class Monitor(NamedTuple):
    url: str  # of this pool's report
    token: str
    ca_bundles: tuple[str, ...]  # none means the system's store
    insecure: bool

    def __repr__(self) -> str:
        shown = f"url={self.url!r}, token=[token], ca_bundles={self.ca_bundles!r}"
        return f"Monitor({shown}, insecure={self.insecure!r})"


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
    group: str | None = None
    debug: bool = False
    analyze: bool = False

    def token(self) -> str:
        """Return what no output may show, also if nothing is posted."""
        return self.monitor.token if self.monitor else os.getenv("SWF_REPORT_TOKEN", "").strip()

    def show_log(self) -> ShowLog | None:
        is_read = True

        def show(lines: str) -> None:
            """Drop the rest of this step's log once nothing reads it, so that the run goes on."""
            nonlocal is_read
            text, until = without_secrets(lines, self.token()), time.monotonic() + LOG_WAIT_SECONDS
            is_read = is_read and not write(sys.stderr, text, until)

        return show if self.debug else None


LOG_WAIT_SECONDS = 0.3


def check_settings(flags: argparse.Namespace, deadline: float) -> Settings:
    """Load the settings file into the environment, and check it with the flags."""
    if flags.analyze and flags.ads is not None:
        raise UsageError("--analyze needs live daemons; give --collector in place of --ads")
    inherited = set(os.environ)
    cautions = load_settings_file(os.path.expanduser(flags.env), deadline)
    return Settings(
        pool=flags.pool,
        collectors=choose_collectors(flags, deadline) if flags.ads is None else (),
        ads=flags.ads,
        fullness=flags.fullness,
        detail=flags.detail,
        view=flags.view,
        textfile=flags.textfile,
        monitor=None if flags.view or flags.no_post else choose_monitor(flags, inherited),
        strict=flags.strict,
        quiet=flags.quiet,
        cautions=cautions,
        group=flags.group,
        debug=flags.debug,
        analyze=flags.analyze,
    )


CA_BUNDLE_KEYS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")


class CaBundle(str):
    """The path of a bundle, which also knows the setting that named it."""

    origin = ""


def choose_bundles(settings_file: str, inherited: Collection[str]) -> Iterator[CaBundle]:
    for key in filter(os.environ.get, CA_BUNDLE_KEYS):
        bundle = CaBundle(os.environ[key])
        place = f"the environment, which wins over {settings_file}"
        bundle.origin = f"{key} in {place if key in inherited else settings_file}"
        if not os.access(bundle, os.R_OK):
            raise UsageError(f"{bundle} (from {bundle.origin}) cannot be read; name a PEM bundle")
        yield bundle


def choose_monitor(flags: argparse.Namespace, inherited: Collection[str]) -> Monitor:
    """Check the URL, the token and the bundles. No error quotes the URL: it may hold a secret."""
    if missing := [k for k in ("SWF_MONITOR_URL", "SWF_REPORT_TOKEN") if not os.environ.get(k)]:
        raise UsageError(
            f"to post the record, set {' and '.join(missing)} in the environment or in {flags.env};"
            " to look at the pool without posting, add --print text"
        )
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
    if not (is_https(url) or is_loopback(url) or flags.insecure):
        raise UsageError(
            "SWF_MONITOR_URL is http:// and not on loopback, so the token would leave in clear;"
            " give the monitor's https:// URL, or add --insecure to accept that"
        )
    bundles = choose_bundles(flags.env, inherited) if is_https(url) and not flags.insecure else ()
    endpoint = f"{url.rstrip('/')}/api/host-reports/{flags.pool}/"
    return Monitor(endpoint, token, tuple(dict.fromkeys(bundles)), flags.insecure)


def is_https(url: str) -> bool:
    return url.lower().startswith("https:")


def is_loopback(url: str) -> bool:
    """Decide by the text alone: a look-up could give another answer when the token is sent."""
    from ipaddress import ip_address
    from urllib.parse import urlsplit

    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    return False


HOST_AND_PORT = r"(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?"


def is_address(pattern: str, text: str) -> bool:
    """Match `pattern` and check the port. The bindings would take a port modulo 65536."""
    match = re.fullmatch(pattern, text)
    return match is not None and 0 < int(match["port"] or 1) <= 65535


def configured_collectors() -> Iterator[str]:
    yield load_bindings().param.get("COLLECTOR_HOST", "")


def choose_collectors(flags: argparse.Namespace, deadline: float) -> tuple[str, ...]:
    """Return --collector, else the default pool's collector, else COLLECTOR_HOST."""
    if flags.collector is not None:
        origin, listed = "--collector", flags.collector
    elif flags.pool == DEFAULT_POOL:
        return (DEFAULT_COLLECTOR,)
    else:
        origin = f"--pool {flags.pool} has no --collector, and HTCondor's COLLECTOR_HOST"
        values, failure = run_worker(configured_collectors, deadline)
        if failure:
            error = ShortageError if failure in SHORTAGES else UsageError
            raise error(f"{origin} cannot be read: {failure}")
        listed = values[0]
    addresses = tuple(listed.replace(",", " ").split())
    if not addresses:
        raise UsageError(f"{origin} is empty; give --collector HOST[:PORT]")
    for address in addresses:
        if not is_address(rf"(<)?{HOST_AND_PORT}(\?[^<>]+)?(?(1)>)", address):
            raise UsageError(f"{origin} has {address!r}; give HOST[:PORT], the port 1 to 65535")
    return addresses


# ---- Flags ---------------------------------------------------------------------------------------

VIEW_NAMES = ("json", "text", "svg", "prometheus")

HELP_EPILOG = """\
examples:
  pool-reporter --print text              look at the pool
  pool-reporter --print text --group cms --analyze    is it our jobs, or the pool?
  pool-reporter --print svg > pool.svg    draw it for a wiki or a status page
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
  4  an internal error, which is a bug in pool-reporter
"""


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


def group_name(text: str) -> str:
    if text.strip():
        return text.strip()
    raise argparse.ArgumentTypeError("give an accounting group or an account, such as group_atlas")


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pool-reporter",
        description="Report how full an HTCondor pool is, and why its jobs wait, to swf-monitor.",
        epilog=HELP_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    flag, source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    # fmt: off
    flag("--pool", metavar="POOL", type=pool_name, default=DEFAULT_POOL,
         help="the pool's name and the report's key (default: %(default)s)")
    source("--collector", metavar="HOST[:PORT][,...]",
           help=f"collectors, tried in order (default: {DEFAULT_COLLECTOR} for {DEFAULT_POOL},"
                " COLLECTOR_HOST for any other pool)")
    source("--ads", metavar="FILE",
           help="read a saved 'condor_status -any' (-long, -json or -xml); - is standard input")
    flag("--env", metavar="FILE", default=DEFAULT_SETTINGS_FILE,
         help="the settings file, which may be absent (default: %(default)s)")
    flag("--timeout", metavar="SECONDS", type=timeout_seconds, default=DEFAULT_TIMEOUT_SECONDS,
         help="bound on the whole run, delivery included (default: %(default)s)")
    flag("--fullness", choices=("cores", "slots"), default="cores",
         help="what claimed_fraction is a share of (default: %(default)s)")
    flag("--group", metavar="GROUP", type=group_name,
         help="an accounting group, or one account: add queue.ours, and show its answer first")
    flag("--analyze", action="store_true",
         help="read the jobs (of the --group) from their schedds, and match the idle ones")
    flag("--detail", action="store_true",
         help="also read slot load and each schedd's jobs, which loads the schedds")
    flag("--print", dest="view", nargs="?", const="json", choices=VIEW_NAMES,
         help="print the record, as JSON unless another view is named, and post nothing")
    flag("--textfile", metavar="FILE", help="also write the metrics there, for node_exporter")
    flag("--no-post", action="store_true", help="post nothing; for sites that have no monitor")
    flag("--insecure", action="store_true",
         help="do not verify the monitor's certificate, and allow http:// beyond loopback")
    flag("--strict", action="store_true", help="exit 3 if the reading has an error or a warning")
    flag("--quiet", action="store_true", help="say nothing when all is well")
    flag("--debug", action="store_true",
         help="show HTCondor's log and each query's time on standard error")
    flag("--version", action="version", version=f"%(prog)s {__version__}")
    # fmt: on
    return parser.parse_args(argv)


# ---- The settings file ---------------------------------------------------------------------------

MAX_SETTINGS_CHARS = 2**20


def parse_settings(text: str) -> Iterator[tuple[str, str]]:
    """Each key and value in order. Nothing is expanded, and no error quotes the text."""
    from dotenv.parser import parse_stream

    if "\0" in text or len(text) > MAX_SETTINGS_CHARS:
        raise UsageError("it is not a short text file")
    for key, value, (statement, line), failed in parse_stream(io.StringIO(text)):
        # An open quote loses its key, or swallows the lines up to the next quote.
        if (failed or "\n" in statement.strip()) and re.match(r"[\w\s]+=", statement):
            line += statement.removesuffix(statement.lstrip()).count("\n")
            raise UsageError(f"line {line} has an unclosed quote, or a stray word")
        if key and value is not None:
            yield key, value


def read_settings_file(path: str) -> Iterator[tuple[dict[str, str], list[str]]]:
    """In a worker: the file's keys, and what to caution the operator about."""
    try:
        with open_bytes(path) as raw:
            pairs = list(parse_settings(decoded(raw).read(MAX_SETTINGS_CHARS + 1)))
    except UsageError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise UsageError(f"{error}; give KEY=value lines that this user can read") from None
        pairs = []
    keys = dict(reversed(pairs))
    cautions = [
        f"{path} sets {key} more than once and the first counts; remove the others"
        for key in sorted({key for key, value in pairs if value != keys[key]})
    ]
    if os.path.isfile(path) and os.stat(path).st_mode & 0o066:
        cautions.append(f"{path} can be read or changed by others; run: chmod 600 {path}")
    yield keys, cautions


def load_settings_file(path: str, deadline: float) -> tuple[str, ...]:
    """Add the file's keys to the environment, unless they are set; return the cautions."""
    try:
        values, failure = run_worker(partial(read_settings_file, path), deadline)
    except UsageError as error:
        values, failure = [], str(error)
    if failure in SHORTAGES:
        raise ShortageError(failure)
    if failure:
        raise UsageError(f"settings file {path} (--env): {failure}")
    keys, cautions = values[0]
    for key, value in keys.items():
        with suppress(ValueError):  # not a name that a variable can have
            os.environ.setdefault(key, value)
    return tuple(cautions)


# ==== 3. Read: from a collector, the schedds or a dump, to a Survey ===============================
# Each source is read in a worker, which yields the parts of a Survey or a ScheddReply as it goes.


class Survey(NamedTuple):
    """What a collector or a dump gave."""

    source: str
    failures: Mapping[Part, str]  # why each missing part is missing
    warnings: Sequence[str] = ()
    slots: list[Slot] | None = None
    schedds: list[Schedd] | None = None
    submitters: list[Submitter] | None = None
    accounting: list[AccountingAd] | None = None
    users: list[User] | None = None  # only needed if the --group is an account that waits its turn
    negotiators: list[Negotiator] | None = None
    collectors: list[Collector] | None = None
    job_starts: list[JobStart] | None = None  # if YoungJobs needs them
    replies: list[ScheddReply] | None = None  # with --detail, if the schedds could be asked
    jobs: Sequence[Job] = ()  # with --detail, from a dump
    analysis: Analysis | None = None  # with --analyze, if it is known whose jobs wait where
    is_dump: bool = False
    now: Number = None  # by the collector's clock
    saved_at: Number = None  # of a dump: `now`, or the date of its oldest job ad if that is earlier

    def groups(self) -> list[AccountingAd]:
        """Return the groups' ads, less those that a negotiator left when another took over."""
        groups = [account for account in self.accounting or [] if account.is_group]
        advertised = {negotiator.name for negotiator in self.negotiators or []}
        newest = max((g.last_heard or 0 for g in groups if g.negotiator in advertised), default=0)
        return [g for g in groups if g.negotiator in advertised or (g.last_heard or 0) >= newest]

    def dates(self) -> list[float]:
        ads = chain(*(getattr(self, part) or () for part in ("slots", *QUERIES)))
        return [ad.last_heard for ad in ads if ad.last_heard]

    def is_after_restart(self) -> bool:
        """Return whether the collector is too new to have heard from all of an older pool."""
        now = self.now or max(self.dates(), default=0)
        started = max((c.started_at or 0 for c in self.collectors or [] if c.is_own), default=0)
        daemons: Iterable[Any] = chain(self.slots or (), self.schedds or (), self.negotiators or ())
        is_older = (started - (ad.started_at or now) > POOL_START_SECONDS for ad in daemons)
        return now - started < ALL_HEARD_AFTER_SECONDS and any(is_older)


ALL_HEARD_AFTER_SECONDS = 660  # daemons send their ads every 300 s, and the first update is lost
POOL_START_SECONDS = 30  # daemons that are no older than this were started with their collector
RESTARTED = "has just restarted, so its picture of the pool may be incomplete"


Part = Literal[
    "slots", "schedds", "submitters", "accounting", "users", "negotiators", "collectors",
    "job_starts", "jobs", "now", "saved_at", "warnings",
    "slots_in_full", "busy_slots",  # these are merged into other fields of the Survey
]  # fmt: skip
Parts = Iterator[tuple[Part, Any]]


class Resources(NamedTuple):
    cores: Number = None
    memory_mib: Number = None
    disk_kib: Number = None
    gpus: Number = None

    def times(self, factor: float) -> Resources:
        return Resources(*[scaled(amount, factor) for amount in self])


# ---- Ask a collector -----------------------------------------------------------------------------


def ask_collectors(settings: Settings, deadline: float) -> Survey:
    """Return the first collector that knows the pool, else the best answer, else every failure."""
    surveys = []
    for turn, address in enumerate(settings.collectors):
        until = deadline_for(deadline, 1 / (len(settings.collectors) - turn))
        surveys.append(ask_collector(address, settings, until))
        if surveys[-1].slots and not surveys[-1].is_after_restart():
            break
    if not (answered := [survey for survey in surveys if survey.slots is not None]):
        reasons = "; ".join(f"{survey.source}: {survey.failures['slots']}" for survey in surveys)
        return Survey(",".join(settings.collectors), {"slots": reasons})
    chosen = max(answered, key=lambda survey: (bool(survey.slots), not survey.is_after_restart()))
    warnings = []
    for other in (survey for survey in surveys if survey is not chosen):
        fault = f"it {RESTARTED}" if other.slots else "it is empty, with no slots advertised"
        fault = other.failures.get("slots", fault)
        warnings.append(f"collector {other.source} was passed over: {fault}")
    return chosen._replace(warnings=warnings)


SLOTS_PER_BATCH = 200  # kept in a worker's memory before they are sent


def ask_collector(address: str, settings: Settings, deadline: float) -> Survey:
    """Download the slots in one worker, and the other parts in a second. Then fill any gaps."""
    detail, show_log = settings.detail, settings.show_log()
    wanted = f"{NOT_ROLLED_UP} || {MAY_BE_UNDERUSED}" if detail else NOT_ROLLED_UP
    queries = small_queries(address, settings, deadline)

    def download_main() -> Iterator[list[Slot]]:
        return batches(download_slots(address, detail, "capacity", wanted), SLOTS_PER_BATCH)

    def download_others() -> Parts:
        return download_parts(queries, deadline_for(deadline, SMALL_QUERIES_SHARE))

    both = WorkerQueue([download_main, download_others], deadline, 2, show_log, needs_first=True)
    slot_outcome, others_outcome = both.run()
    if slot_outcome.failure:
        return Survey(address, {"slots": slot_outcome.failure})
    slots, parts = list(chain(*slot_outcome.values)), dict(others_outcome.values)

    failures: dict[Part, str] = {}
    missing = {name: query for name, query in queries.items() if name not in parts}
    # The clock is asked last. If nothing else is missing, it was that query which failed.
    has_clock_had_its_turn = missing.keys() == {"now"}
    if has_clock_had_its_turn:
        failures["now"], missing = others_outcome.failure, {}
    if machines := machines_to_refetch(slots, parts.get("slots_in_full", [])):
        rolled_up = f"({wanted}) =!= true && {on_machines(machines)}"
        busy_slots = partial(download_slots, address, detail, "odd machines", rolled_up)
        missing["busy_slots"] = lambda: list(busy_slots())

    more_parts, more_failures = download_apart(missing, settings, deadline)
    parts |= more_parts
    slots = replace_slots(slots, parts.pop("slots_in_full", [])) + parts.pop("busy_slots", [])
    return Survey(address, failures | more_failures, slots=slots, **parts)


Downloads = dict[Part, Callable[[], Any]]  # by the name of the part that each gives


def small_queries(address: str, settings: Settings, deadline: float) -> Downloads:
    """Return how to download each part but the slots, the most important first."""
    ads = {name: partial(download_ads, address, query) for name, query in QUERIES.items()}
    del ads["users"]  # see with_priorities
    slots_with = partial(download_slots, address, settings.detail, "policies and lists")
    return {
        "schedds": ads.pop("schedds"),
        "submitters": ads.pop("submitters"),
        "slots_in_full": lambda: list(slots_with(NEEDS_COSTLY_ATTRIBUTES, *COSTLY_ATTRIBUTES)),
        **ads,
        "now": partial(collector_time, address, deadline),
    }


def machines_to_refetch(slots: list[Slot], in_full: list[Slot]) -> set[str]:
    """Return the machines whose parents cannot count their dynamic slots, even with their lists."""
    odd = replace_slots(list(filter(needs_busy_ads, slots)), in_full)
    return {slot.machine for slot in odd if needs_busy_ads(slot)}


def download_parts(parts: Downloads, deadline: float) -> Parts:
    end_worker_at(deadline)
    for name, download_part in parts.items():
        yield name, download_part()


def download_apart(
    queries: Downloads, settings: Settings, deadline: float
) -> tuple[dict[Any, Any], dict[Part, str]]:
    """Return the parts and the failures. Each has a worker, so one that hangs costs no other."""
    until = deadline_for(deadline, FURTHER_QUERIES_SHARE)
    tasks = [partial(download_parts, {name: query}, until) for name, query in queries.items()]
    outcomes = WorkerQueue(tasks, until, MAX_SILENT_WORKERS, settings.show_log()).run()
    failures = {name: failure for name, (values, failure) in zip(queries, outcomes) if not values}
    return dict(chain(*(values for values, _ in outcomes))), failures


def with_part(
    survey: Survey, name: Part, query: Callable[[], Any], settings: Settings, deadline: float
) -> Survey:
    parts, failures = download_apart({name: query}, settings, deadline)
    return survey._replace(failures={**survey.failures, **failures}, **parts)


def with_ages(survey: Survey, settings: Settings, deadline: float) -> Survey:
    young = YoungJobs(survey, settings.group)
    query = partial(download_job_starts, survey.source, young)
    return with_part(survey, "job_starts", query, settings, deadline) if young.schedds else survey


def with_priorities(survey: Survey, settings: Settings, deadline: float) -> Survey:
    query = partial(download_ads, survey.source, QUERIES["users"])
    return with_part(survey, "users", query, settings, deadline)


@lru_cache  # keeps the ads, since freeing them would delay the worker's end
def download(address: str, ad_type: str, purpose: str, constraint: str, *attributes: str) -> Any:
    """In a worker: return the collector's matching ClassAds. The purpose is for --debug."""
    htcondor = load_bindings()
    collector = call_bindings(htcondor.Collector, address)
    what = f"the {ad_type} query of collector {address} for {purpose}"
    return timed_query(
        what, collector.query, htcondor.AdType[ad_type], constraint, list(attributes)
    )


def download_ads(address: str, query: Query) -> list[Any]:
    attributes = attributes_read_by(query.read)
    classads = download(address, query.ad_type, "those ads", query.constraint, *attributes)
    return [query.read(downloaded_ad(classad)) for classad in classads]


def download_slots(
    address: str, detail: bool, purpose: str, constraint: str, *more: str
) -> Iterator[Slot]:
    attributes = [*SLOT_ATTRIBUTES, *(LOAD_ATTRIBUTES if detail else ()), *more]
    classads = download(address, "Startd", purpose, constraint, *attributes)
    return read_downloaded_slots(classads, detail)


MAX_REFETCHED_MACHINES = 100  # with more odd machines than this, every slot is downloaded


def on_machines(machines: set[str]) -> str:
    """Return a constraint for these machines' slots, or for every slot if they cannot be named."""
    if "" in machines or len(machines) > MAX_REFETCHED_MACHINES:
        return "true"
    return may_be_one_of("Machine", machines)


def download_job_starts(address: str, young: YoungJobs) -> list[JobStart]:
    ask, attributes = partial(download, address, "Startd"), ("JobStart", *ACCOUNT_ATTRIBUTES)
    classads = ask("jobs that just started", f"{young.constraint()} && {RUNS_A_JOB}", *attributes)
    # With none, either every job is old, or the collector has no job's age.
    classads = classads or ask("older jobs", f"JobStart > 0 && {RUNS_A_JOB}", *attributes)
    # There are thousands, and reading each as an Ad takes five times as long.
    return [(account_in(classad), classad.eval("JobStart")) for classad in classads]


CLOCK_TOLERANCE_SECONDS = 10  # between this host and the collector


def collector_time(address: str, deadline: float) -> Number:
    """Return this host's time if the collector's agrees, else None. No query returns its clock."""
    end_worker_at(deadline_for(deadline, CLOCK_SHARE, at_least=1))
    for ad_type in "Collector", "Schedd":  # a collector that has just started has no ad of its own
        now, slack = int(time.time()), CLOCK_TOLERANCE_SECONDS
        disagrees = f"time() < {now - slack} || time() > {now + slack}"
        if download(address, ad_type, "its clock", disagrees, "Name"):
            return None
    return int(time.time())


def replace_slots(slots: list[Slot], better: list[Slot]) -> list[Slot]:
    """Return the slots, with each that is also in `better` taken from there."""
    replaced: defaultdict[tuple[str, Number], set[str]] = defaultdict(set)
    for slot in better:
        replaced[slot.startd, slot.started_at].update(slot.names)
    kept = []
    for slot in slots:
        if not (names := replaced.get((slot.startd, slot.started_at))):
            kept.append(slot)
        elif rest := tuple(name for name in slot.names if name not in names):
            kept.append(slot._replace(names=rest))
    return kept + better


# ---- Ask the schedds, for --detail and --analyze -------------------------------------------------


class ScheddReply(NamedTuple):
    """What a schedd gave. Its worker yields each field's name and value as it gets them."""

    name: str
    failure: str = ""  # why a part is missing
    has_answered: bool = False  # sent first, since a worker that has sent nothing gives way sooner
    job_sums: Sequence[JobSums] = ()  # with --analyze
    idle_kinds: list[IdleKind] | None = None
    kinds_with_ads: list[IdleKind] | None = None  # the same, once their whole ads have come
    queue: list[Job] | None = None
    history: list[Job] | None = None
    is_capped: bool = False  # its history may hold more recent jobs


def with_jobs(survey: Survey, settings: Settings, deadline: float) -> Survey:
    """Add what --detail and --analyze need from the schedds. One worker asks each for both."""
    scope = analysis_scope(survey, settings.group) if settings.analyze else None
    until = deadline_for(deadline, SCHEDDS_SHARE_BEFORE_MATCHING if scope else 1)
    replies = ask_schedds(survey.schedds or [], scope, settings, until)
    if settings.detail:
        survey = survey._replace(replies=replies)
    return with_analysis(survey, scope, replies, settings, deadline) if scope else survey


SCHEDDS_AT_ONCE = 4  # bounds the memory; a schedd that is slow to answer is not counted


def ask_schedds(
    schedds: list[Schedd], scope: Scope | None, settings: Settings, deadline: float
) -> list[ScheddReply]:
    """Ask the smallest first, so that the time they do not use is left for the large ones."""
    names, tasks = [], []
    for schedd in sorted(schedds, key=lambda s: (known_total([s.running, s.idle, s.held]), s.name)):
        its_scope = scope if scope and schedd.name.lower() in scope.by_schedd else None
        if settings.detail or its_scope:
            names.append(schedd.name)
            tasks.append(partial(survey_schedd, schedd, its_scope, settings.detail))
    outcomes = WorkerQueue(tasks, deadline, SCHEDDS_AT_ONCE, settings.show_log()).run()
    return [
        ScheddReply(name, failure)._replace(**dict(fields))
        for name, (fields, failure) in zip(names, outcomes)
    ]


def survey_schedd(
    advertised: Schedd, scope: Scope | None, detail: bool
) -> Iterator[tuple[str, Any]]:
    htcondor, name = load_bindings(), advertised.name
    import classad2

    if not advertised.location["MyAddress"]:  # the bindings would ask this host's own schedd
        raise QueryError("its ad has no MyAddress")
    schedd = call_bindings(htcondor.Schedd, classad2.ClassAd(advertised.location))

    # The jobs' dates are by the schedd's clock. This short answer also shows that it is not silent.
    what, only_summary = f"the clock query of schedd {name}", htcondor.QueryOpt.SummaryOnly
    summary = timed_query(what, schedd.query, "false", opts=only_summary)
    clock = downloaded_ad(summary[0]).number("ServerTime") if summary else None
    skew = clock - time.time() if clock else 0
    yield "has_answered", True

    ask = partial(timed_query, f"the job query of schedd {name}", schedd.query)
    if scope:
        listed = list_jobs(ask, name, scope)
        kinds = idle_kinds(advertised, listed)
        counted = (jobs for jobs in listed if scope.groups or jobs.state == "waiting")
        by_account = grouped(counted, lambda jobs: jobs.account).values()
        yield "job_sums", [add_up_account(name, some) for some in by_account]
        yield "idle_kinds", kinds
        share = scope.share_of_kinds(name, sum(kind.jobs for kind in kinds))
        ask_whole = partial(timed_query, f"the whole job query of schedd {name}", schedd.query)
        yield "kinds_with_ads", with_job_ads(ask_whole, kinds[:share]) + kinds[share:]
    if not detail:
        return

    classads = download_jobs(ask, "true", USAGE_ATTRIBUTES + QUEUE_ATTRIBUTES)
    yield "queue", add_up_by_category(read_downloaded_jobs(classads))

    ask = partial(timed_query, f"the history query of schedd {name}", schedd.history, "true")
    history = read_history(partial(download_history, ask), time.time() + skew)
    yield "is_capped", history.is_capped
    yield "history", add_up_by_category(history.recent)


JobId = tuple[int, int]  # the cluster and the process
AskSchedd = Callable[..., Any]  # takes a constraint, a projection and perhaps a limit
SCHEDDS_OWN_ATTRIBUTES = "ClusterId ProcId JobStatus JobUniverse User ServerTime".split()


def job_id_in(classad: Any) -> JobId:
    return classad["ClusterId"], classad["ProcId"]


def download_jobs(ask: AskSchedd, constraint: str, attributes: list[str]) -> Any:
    """Return the jobs' ads. Those that cannot be parsed have only what their schedd sets.

    One expression that is nested too deep fails a whole reply, and a user can write one anywhere.
    """
    try:
        return ask(constraint, attributes)
    except QueryError:
        shortest = {job_id_in(ad): ad for ad in ask(constraint, SCHEDDS_OWN_ATTRIBUTES)}
    whole, unread = download_readable(ask, shortest, attributes)
    short, unread = download_readable(ask, unread, [*SCHEDDS_OWN_ATTRIBUTES, "AccountingGroup"])
    return whole + short + [shortest[job_id] for job_id in unread]


MAX_HALVING_QUERIES = 100  # enough for 40 bad ads in a row, or for 3 among 20,000


def download_readable(
    ask: AskSchedd, job_ids: Collection[JobId], attributes: list[str]
) -> tuple[list[Any], set[JobId]]:
    """Return these jobs' ads, and the ids of those whose own ads fail while others can be read."""
    classads, unread = [], set(job_ids)
    pending = deque([sorted(unread)] if unread else [])
    for turn in range(MAX_HALVING_QUERIES):
        if not pending:
            break
        some = pending.popleft()
        try:
            classads += ask(is_one_of_jobs(some), attributes, limit=len(some))
            unread.difference_update(some)
        except QueryError:  # the first failure may be only a dropped connection
            pending += halves_of(some) if turn else [some]
    if pending:
        raise QueryError(REPLIES_KEEP_FAILING)
    if unread:
        clusters = classad_source(sorted({cluster for cluster, _ in unread}))
        others = f"{is_one_of_jobs({*job_ids} - unread)} || !member(ClusterId, {clusters})"
        if not ask(others, attributes, limit=1):
            raise QueryError("no job's ad could be read")
    return classads, unread


def is_one_of_jobs(job_ids: Iterable[JobId]) -> str:
    """Return a constraint. A schedd looks a name up in a nested ad far faster than in a list."""
    listed = ad_source({f"j{cluster}_{process}": "true" for cluster, process in job_ids})
    return f'{listed}[strcat("j", ClusterId, "_", ProcId)] =?= true'


def halves_of(job_ids: list[JobId]) -> list[list[JobId]]:
    """Cut between two clusters if there are several, since a cluster's jobs share their faults."""
    cuts = [n for n in range(1, len(job_ids)) if job_ids[n][0] != job_ids[n - 1][0]]
    cut = cuts[len(cuts) // 2] if cuts else len(job_ids) // 2
    return [job_ids[:cut], job_ids[cut:]] if cut else []


def read_downloaded_jobs(classads: Iterable[Any]) -> Iterator[Job]:
    """Read ads that are alike once, since the idle jobs of a cluster usually are."""
    for batch in batches(classads, JOBS_PER_BATCH):
        for text, alike in grouped(batch, json_text).items():
            if not is_routed(ad := downloaded_ad(alike[0], text)):
                yield from [read_job(ad)] * len(alike)


def download_history(ask: AskSchedd, limit: int) -> Any:
    """If a user's request cannot be parsed, the cores that each job was given must do."""
    attributes = USAGE_ATTRIBUTES + HISTORY_ATTRIBUTES
    try:
        return ask(attributes, limit)
    except QueryError:
        return ask([name for name in attributes if name != "RequestCpus"], limit)


# A history is out of order, so `since` could end a search too early, or never. Every job is asked
# for, newest first: a few, and then more if those did not reach far enough.
FIRST_HISTORY_JOBS = 600
MAX_HISTORY_JOBS = 10_000  # if the last of the first jobs are still recent
MAX_UNSURE_HISTORY_JOBS = 3000  # if too few of the first jobs are certain to be old
OLD_JOBS_TO_PASS = 500
LAST_JOBS = 100  # if none of these is recent, the search has passed the recent jobs
HISTORY_DISORDER_SECONDS = 3600  # the history is only roughly in time order


def ended_at(ad: Ad) -> float:
    """A job that was removed after it had completed ended when it completed."""
    statuses = [JOB_STATUSES.get(ad.number(name)) for name in ("LastJobStatus", "JobStatus")]
    was_completed = statuses == ["completed", "removed"]
    return ad.number("CompletionDate" if was_completed else "EnteredCurrentStatus") or 0


def was_left_in_queue(ad: Ad) -> bool:
    """Such a job, as every spooled one is, can reach the history days after it ended."""
    return bool(ad.as_written("LeaveJobInQueue"))


ENDED_WITHIN_SECONDS = 300  # cron's period


class History:
    """The newest `limit` jobs of a schedd's history."""

    def __init__(self, ask: Callable[[int], Any], limit: int, now: float) -> None:
        self.recent: list[Job] = []
        self.old_jobs = 0  # so old that no recent job is likely to stand behind them
        count = last_recent = 0
        since = now - ENDED_WITHIN_SECONDS
        for count, classad in enumerate(ask(limit), 1):
            ad = downloaded_ad(classad)
            if (ended := ended_at(ad.without_warnings())) >= since:
                last_recent = count
                if not is_routed(ad):
                    self.recent.append(read_ended_job(ad))
            elif not was_left_in_queue(ad):
                self.old_jobs += ended < since - HISTORY_DISORDER_SECONDS
        self.has_more = count == limit
        self.is_capped = self.has_more and last_recent > limit - LAST_JOBS


def read_history(ask: Callable[[int], Any], now: float) -> History:
    history = History(ask, FIRST_HISTORY_JOBS, now)
    if history.is_capped:
        return History(ask, MAX_HISTORY_JOBS, now)
    if history.has_more and history.old_jobs < OLD_JOBS_TO_PASS:
        return History(ask, MAX_UNSURE_HISTORY_JOBS, now)
    return history


# ---- List the jobs, for --analyze ----------------------------------------------------------------


MAX_KINDS = 12  # that have a row in the record, and whose slots are counted
MAX_JUDGED_KINDS = 1000


class Scope(NamedTuple):
    """Whose jobs are analyzed."""

    names: GroupNames
    groups: set[str]  # with their subgroups; none means every job
    by_schedd: Mapping[str, list[Submitter]]  # of the schedds to ask, in lower case
    pool_tags: Mapping[str, set[str]]  # the RemotePool of each schedd's jobs that run in this pool
    constraint: str

    def includes(self, account: str) -> bool:
        return not self.groups or not self.groups.isdisjoint(self.names.path_of(account))

    def idle_on(self, schedd: str) -> float:
        """Return the idle jobs that the collector counts."""
        return known_total(submitter.idle for submitter in self.by_schedd[schedd.lower()])

    def share_of_kinds(self, schedd: str, listed: int) -> int:
        elsewhere = sum(self.idle_on(name) for name in self.by_schedd if name != schedd.lower())
        return max(int(MAX_JUDGED_KINDS * listed / max(listed + elsewhere, 1)), MAX_KINDS)


def analysis_scope(survey: Survey, ours: str | None) -> Scope | None:
    """Return None if the Submitter ads do not show where those jobs are."""
    submitters = current_submitters(survey.submitters or [], survey.schedds or [])
    names = GroupNames(survey.accounting or [], submitters, ours)
    groups = names.our_groups()
    if total_waiting([s.idle for s in submitters], survey.schedds or []) is None:
        return None
    if ours and why_group_is_uncounted(survey, groups):
        return None
    constraint = "true" if ours else f"({WANTS_A_SLOT}) || ({HOLDS_A_LIMIT})"
    if ours and NO_GROUP not in groups:
        account = 'isString(AccountingGroup) && AccountingGroup != "" ? AccountingGroup : User'
        constraint = may_be_one_of(f"substr({account}, 0, {len(ours)})", [ours])
    pool_tags = defaultdict(set)
    for submitter in survey.submitters or []:
        if submitter.pool_tag is not None:  # the ad of an account with no jobs lacks it
            pool_tags[schedd_of(submitter)].add(submitter.pool_tag)
    scope = Scope(names, groups, {}, pool_tags, constraint)
    # An ad's counts can be five minutes old, so a group's schedd is asked even if they are 0.
    asked = (s for s in submitters if (s.idle or (ours and s.schedd)) and scope.includes(s.name))
    return scope._replace(by_schedd=dict(grouped(asked, schedd_of)))


# Where a job stands for this pool. One that is "elsewhere" needs no slot of it. One that is
# "unplaced" holds a slot, but no ad shows whether of this pool.
State = Literal[
    "waiting", "running", "suspended", "held", "completed", "removed", "flocked", "unplaced",
    "elsewhere",
]  # fmt: skip


class AlikeJobs(NamedTuple):
    """Jobs of one cluster whose listed attributes differ only in ProcId."""

    ad: Ad
    cluster: int
    processes: list[int]
    account: str  # it names a user: never put it in the record
    state: State


LISTED_ATTRIBUTES = """
    AccountingGroup AutoClusterId ConcurrencyLimits DAGManJobId EnteredCurrentStatus Managed
    JobCoolDownExpiration JobMaterializeDate JobMaterializeNextProcId LastRejMatchReason
    LastRejMatchTime NumJobStarts NumShadowStarts RoutedToJobId TotalSubmitProcs
    WantParallelScheduling
""".split()
GROUP_ATTRIBUTES = """
    CurrentHosts HoldReasonCode JobCurrentStartDate JobStartDate MachineAttrSlotWeight0 QDate
    RemotePool
""".split()
# A user can put any expression in these, so they are compared as written, and never evaluated.
REQUEST_ATTRIBUTES = "RequestCpus RequestMemory RequestGPUs RequestDisk DeferralTime".split()
PRIORITY_ATTRIBUTES = "PreJobPrio1 PreJobPrio2 JobPrio PostJobPrio1 PostJobPrio2".split()


def list_jobs(ask: AskSchedd, schedd: str, scope: Scope) -> list[AlikeJobs]:
    """List all of a group's jobs, or everyone's idle ones. One query gives each job one state."""
    attributes = SCHEDDS_OWN_ATTRIBUTES + LISTED_ATTRIBUTES + REQUEST_ATTRIBUTES
    attributes += PRIORITY_ATTRIBUTES + (GROUP_ATTRIBUTES if scope.groups else [])
    pool_tags, by_text = scope.pool_tags[schedd.lower()], dict[str, AlikeJobs]()
    for classad in download_jobs(ask, scope.constraint, attributes):
        process = classad.pop("ProcId")
        if (text := json_text(classad)) not in by_text:
            by_text[text] = read_alike_jobs(downloaded_ad(classad, text), pool_tags)
        by_text[text].processes.append(process)
    includes = lru_cache(scope.includes)
    return [jobs for jobs in by_text.values() if includes(jobs.account)]


def read_alike_jobs(ad: Ad, pool_tags: set[str]) -> AlikeJobs:
    """The caller adds the processes."""
    account = ad.text("AccountingGroup") or ad.text("User")
    return AlikeJobs(ad, ad.as_written("ClusterId"), [], account, state_of(ad, pool_tags))


STATES: dict[Text, State] = {
    "idle": "waiting", "running": "running", "transferring_output": "running",
    "suspended": "suspended", "held": "held", "completed": "completed", "removed": "removed",
}  # fmt: skip


def state_of(ad: Ad, pool_tags: set[str]) -> State:
    state = STATES.get(JOB_STATUSES.get(ad.number("JobStatus")), "elsewhere")
    if is_routed(ad) or (state in ("waiting", "running", "suspended") and not needs_slot(ad)):
        return "elsewhere"
    if state in ("running", "suspended") and ad.text("RemotePool") not in pool_tags:
        return "flocked" if pool_tags else "unplaced"
    return state


def plain_number(ad: Ad, name: str) -> Number:
    """Return None for an expression, whose evaluation may never end."""
    return None if type(ad.as_written(name)) is Expression else ad.number(name)


class JobSums(NamedTuple):
    """The sums of one account's jobs that a schedd listed."""

    schedd: str
    account: str  # it names a user: never put it in the record
    by_state: Counter[State]
    slots: Counter[tuple[Number, Number]]  # that they hold, by slot weight and requested cores
    ages: list[float]  # of the runs in this pool that have a date
    hold_codes: Counter[Number]
    submissions: list[Submission]
    to_come: float  # from its factories
    may_have_more: bool  # than that


def add_up_account(schedd: str, listed: list[AlikeJobs]) -> JobSums:
    by_state: Counter[State] = Counter()
    slots: Counter[tuple[Number, Number]] = Counter()
    hold_codes: Counter[Number] = Counter()
    for ad, _, processes, _, state in listed:
        by_state[state] += len(processes)
        if state in ("running", "suspended"):
            size = plain_number(ad, "MachineAttrSlotWeight0"), plain_number(ad, "RequestCpus")
            slots[size] += len(processes) * int(plain_number(ad, "CurrentHosts") or 1)
        elif state == "held" and (code := ad.count("HoldReasonCode")) is not None:
            hold_codes[code] += len(processes)
    clusters = grouped(listed, lambda jobs: jobs.cluster).values()
    to_come = [count_to_come(cluster[0].ad) for cluster in clusters]
    is_in_dag = any(jobs.ad.as_written("DAGManJobId") is not None for jobs in listed)
    return JobSums(
        schedd=schedd,
        account=listed[0].account,
        by_state=by_state,
        slots=slots,
        ages=ages_of(jobs for jobs in listed if jobs.state == "running"),
        hold_codes=hold_codes,
        submissions=[found for some in clusters if (found := submission_of(schedd, some))],
        to_come=known_total(to_come),
        may_have_more=is_in_dag or None in to_come,
    )


def count_to_come(ad: Ad) -> Number:
    """Return how many jobs a cluster's factory has yet to make, or None if it does not say."""
    made = plain_number(ad, "JobMaterializeNextProcId")
    if made and (planned := plain_number(ad, "TotalSubmitProcs")):
        return max(planned - made, 0)
    return 0 if ad.as_written("JobMaterializeDate") is None else None


def ages_of(running: Iterable[AlikeJobs], since: str = "JobCurrentStartDate") -> list[float]:
    dated = ((jobs.ad.seconds_between(since, "ServerTime"), jobs) for jobs in running)
    return [age for age, jobs in dated if age is not None for _ in jobs.processes]


def processes_of(listed: Iterable[AlikeJobs]) -> list[int]:
    return [process for jobs in listed for process in jobs.processes]


class Submission(NamedTuple):
    """How far a cluster has got that has jobs both running and waiting."""

    schedd: str
    cluster: int
    waiting: int
    running: int  # in this pool
    ended: int
    more_may_have_ended: bool  # its last jobs have gone, and may have been removed or have run
    ends_per_hour: float  # in this pool
    ages: list[float]  # of its runs


def submission_of(schedd: str, cluster: list[AlikeJobs]) -> Submission | None:
    """Count the jobs that have left the queue, and bound their rate by the jobs that run."""
    by_state = grouped(cluster, lambda jobs: jobs.state)
    here, waiting = (len(processes_of(by_state[state])) for state in ("running", "waiting"))
    ad, runs = cluster[0].ad, by_state["running"] + by_state["flocked"]
    if not (here and waiting) or (seconds := ad.seconds_between("QDate", "ServerTime")) is None:
        return None
    running, highest = processes_of(runs), max(processes_of(cluster))
    unfinished = processes_of(jobs for jobs in cluster if jobs.state != "completed")
    made = plain_number(ad, "JobMaterializeNextProcId") or plain_number(ad, "TotalSubmitProcs")
    gone_above = max(int(made or 0) - highest - 1, 0)
    has_run = highest in running or highest not in unfinished
    ended_above = gone_above if has_run else 0  # else the end was probably removed
    ended = highest + 1 - len(unfinished) + ended_above

    rate = ended / max(seconds, 1)
    if first_starts := ages_of(runs, since="JobStartDate"):
        oldest, among = max(*first_starts, 1), range(min(running), max(running) + 1)
        if len(running) >= MIN_TURNOVER_JOBS:  # it may have waited long before it began
            rate = max(rate, len(running) / oldest)
        ended_among = len(among) - sum(process in among for process in unfinished)
        rate = min(rate, (len(running) + ended_among) / oldest)  # earlier jobs may have failed
    return Submission(
        schedd=schedd,
        cluster=cluster[0].cluster,
        waiting=waiting,
        running=here,
        ended=ended,
        more_may_have_ended=gone_above > ended_above,
        ends_per_hour=rate * 3600 * here / len(running),
        ages=ages_of(runs),
    )


# ---- Sort the idle jobs into kinds ---------------------------------------------------------------


class IdleJob(NamedTuple):
    job_id: JobId
    account: str  # it names a user: never put it in the record
    match_key: Hashable  # the same for jobs that match the same slots
    turn: tuple[float, ...]  # the schedd offers an account's jobs in this order
    cores: Number
    waited: Number
    rejection: Rejection
    limit_holders: int
    starts: float


RETRIED_FROM_STARTS = 2  # one earlier start may be only a hold and a release


def is_cooling_down(ad: Ad) -> bool:
    return bool(ad.seconds_between("ServerTime", "JobCoolDownExpiration"))


def under_one_limit(jobs: AlikeJobs) -> Hashable:
    """Return a key for an account's jobs that name the same limits, or else for a cluster."""
    limits = jobs.ad.as_written("ConcurrencyLimits")
    return jobs.account, limits if type(limits) is str else jobs.cluster


def idle_jobs_among(fellows: list[AlikeJobs]) -> Iterator[IdleJob]:
    """The negotiator writes its refusal on the next job to start, which keeps it as it runs."""
    refused = [(found, jobs.cluster) for jobs in fellows if (found := read_rejection(jobs.ad))]
    newest, cluster = max(refused, default=((0, False), None))
    holders = len(processes_of(jobs for jobs in fellows if jobs.state == "running"))
    for jobs in fellows:
        if jobs.state == "waiting":
            since = jobs.ad.number("EnteredCurrentStatus") or 0
            is_theirs = cluster == jobs.cluster or newest[0] >= since
            yield from idle_jobs_in(jobs, newest if is_theirs else None, holders)


def idle_jobs_in(jobs: AlikeJobs, rejection: Rejection, holders: int) -> Iterator[IdleJob]:
    ad = jobs.ad
    alike: Hashable = ad.number("AutoClusterId")
    if alike is None and ad.as_written("RequestCpus") is not None:
        # One cluster's jobs can differ, and one job must not take another's blame.
        alike = jobs.cluster, str([ad.as_written(name) for name in REQUEST_ATTRIBUTES])
    # A start that fails before the job executes counts only as a shadow's.
    starts = max(plain_number(ad, f"Num{what}Starts") or 0 for what in ("Job", "Shadow"))
    is_parallel = str(ad.as_written("WantParallelScheduling"))
    restarts = min(starts, RETRIED_FROM_STARTS)
    handling = is_parallel, ad.number("JobUniverse"), is_cooling_down(ad), restarts
    priorities = [-p if type(p) in NUMBERS else 0 for p in map(ad.as_written, PRIORITY_ATTRIBUTES)]
    cores, waited = plain_number(ad, "RequestCpus"), seconds_waited(ad)
    for process in jobs.processes:
        job_id = jobs.cluster, process
        key, turn = (job_id if alike is None else alike, handling), (*priorities, *job_id)
        yield IdleJob(job_id, jobs.account, key, turn, cores, waited, rejection, holders, starts)


# The values that the record shows. Causes says which of them a waiting job gets.
Reason = Literal[
    "schedd_silent", "negotiator_down", "negotiation_failed", "schedd_limit", "quota", "pool_full",
    "machines_closed", "too_large", "not_matched",
]  # fmt: skip
Verdict = Literal["no_machine", "no_room", "could_start", "not_analyzed"]
SlotTest = Literal["cores", "memory", "gpus", "disk", "requirements", "policy"]  # in this order
OwnObstacle = Literal[
    "concurrency_limit", "behind", "deferred", "not_offered", "retried", "bad_request",
    "bad_expression", "ceiling",
]  # fmt: skip
Obstacle = Optional[Literal[SlotTest, OwnObstacle, Reason]]


class Match(NamedTuple):
    """What matching one job against the slots showed."""

    verdict: Verdict = "not_analyzed"
    obstacle: Obstacle = None
    request: Mapping[SlotTest, Number] = {}
    slots: Number = None
    slots_with_room: Number = None
    most_on_offer: Number = None
    attributes: tuple[str, ...] = ()
    is_offered: bool = True  # by its schedd, to the negotiator
    is_too_early: bool = False  # no slot would take it until time has passed
    pool_makes_room: bool | None = None  # most running jobs do; None if that is not known
    group_makes_room: bool = False  # failing that, nearly all of its group's do
    can_reuse_claim: bool = False  # a running job of its account does, on a young claim
    open_cores: float = 0  # that are free in slots where it lacks nothing else

    def is_judged(self) -> bool:
        return self.verdict != "not_analyzed" or bool(self.obstacle)

    def is_scarce(self) -> bool:
        return self.pool_makes_room is False and not self.group_makes_room

    def is_too_wide(self) -> bool:
        return self.obstacle == "cores" and (self.request["cores"] or 0) > 1

    def finds_slots_closed(self) -> bool:
        """Return whether the slots' policy fails for nothing that a job could change."""
        return self.obstacle == "policy" and not self.attributes


class IdleKind(NamedTuple):
    """An account's idle jobs on one schedd that match the same slots."""

    job_id: JobId  # of the one that has waited longest
    schedd: str
    account: str  # it names a user: never put it in the record
    jobs: int
    longest_wait: Number
    first_turns: list[tuple[float, ...]]  # of the jobs that the schedd would offer first
    at_concurrency_limit: bool
    limit_holders: int  # its account's running jobs under that limit, whose ends make room
    most_starts: float  # 0 if none of them has started before; else all have
    match: Match
    classad: str = ""  # that job's whole ad, as text
    failure: str = ""  # the fault that kept it from being judged

    def key(self) -> tuple[str, JobId]:
        return self.schedd, self.job_id

    def cluster(self) -> tuple[str, int]:
        return self.schedd, self.job_id[0]


def idle_kinds(schedd: Schedd, listed: list[AlikeJobs]) -> list[IdleKind]:
    jobs = chain.from_iterable(map(idle_jobs_among, grouped(listed, under_one_limit).values()))
    alike = grouped(jobs, lambda job: (job.account, job.match_key)).values()
    return in_judging_order(idle_kind(schedd, some) for some in alike)


def idle_kind(schedd: Schedd, jobs: list[IdleJob]) -> IdleKind:
    oldest = min(jobs, key=lambda job: (-(job.waited or 0), job.job_id))
    return IdleKind(
        job_id=oldest.job_id,
        schedd=schedd.name,
        account=oldest.account,
        jobs=len(jobs),
        longest_wait=oldest.waited,
        first_turns=sorted(job.turn for job in jobs)[: schedd.offers_per_cycle or 0],
        at_concurrency_limit=is_at_concurrency_limit(job.rejection for job in jobs),
        limit_holders=max(job.limit_holders for job in jobs),
        most_starts=max(job.starts for job in jobs),
        match=Match(request={"cores": oldest.cores}),
    )


def size_order(kind: IdleKind) -> tuple[Any, ...]:
    return -kind.jobs, -(kind.longest_wait or 0), kind.key()


def in_judging_order(kinds: Iterable[IdleKind]) -> list[IdleKind]:
    """Put the largest first, then one of each cluster in turn, so that no cluster hides another."""
    by_size = sorted(kinds, key=size_order)
    clusters = grouped(by_size[MAX_KINDS:], IdleKind.cluster).values()
    numbered = chain.from_iterable(map(enumerate, clusters))
    return by_size[:MAX_KINDS] + [kind for _, kind in sorted(numbered, key=itemgetter(0))]


def with_job_ads(ask: AskSchedd, kinds: list[IdleKind]) -> list[IdleKind]:
    classads, unread = download_readable(ask, [kind.job_id for kind in kinds], [])
    texts = {job_id_in(classad): repr(classad) for classad in classads}
    return [
        with_bad_expression(kind)
        if kind.job_id in unread
        else kind._replace(classad=texts.get(kind.job_id, ""))
        for kind in kinds
    ]


def with_bad_expression(kind: IdleKind) -> IdleKind:
    """That is for the jobs' owner to mend, so it is a cause and no failure."""
    return kind._replace(match=kind.match._replace(obstacle="bad_expression"))


# ---- Match those kinds against the slots ---------------------------------------------------------
# A wrong no_machine sends a user to change a job that is fine. So what cannot be judged passes.


class Analysis(NamedTuple):
    scope: Scope
    kinds: list[IdleKind]  # most jobs first
    job_sums: list[JobSums]
    failures: Mapping[str, str]  # why each schedd that was not read was not


def with_analysis(
    survey: Survey, scope: Scope, replies: list[ScheddReply], settings: Settings, deadline: float
) -> Survey:
    kinds, failures, by_name = [], {}, {reply.name.lower(): reply for reply in replies}
    for name, submitters in scope.by_schedd.items():
        unadvertised = ScheddReply(submitters[0].schedd, "the collector has no ad for it")
        reply = by_name.get(name, unadvertised)
        if reply.idle_kinds is None:
            failures[reply.name] = reply.failure
        elif reply.kinds_with_ads is not None:
            kinds += reply.kinds_with_ads
        else:
            kinds += failed(reply.idle_kinds, f"the query for their ads failed: {reply.failure}")
    kinds = in_judging_order(kinds)
    chosen = [kind for kind in kinds if kind.classad][:MAX_JUDGED_KINDS]
    task = partial(match_kinds, survey.source, scope.names, kinds[:MAX_KINDS])
    judged = {kind.key(): kind for kind in judge_all(task, chosen, settings, deadline)}
    kinds = sorted((judged.get(kind.key(), kind) for kind in kinds), key=size_order)
    job_sums = [sums for r in replies if r.idle_kinds is not None for sums in r.job_sums]
    return survey._replace(analysis=Analysis(scope, kinds, job_sums, failures))


def failed(kinds: list[IdleKind], failure: str) -> list[IdleKind]:
    return [kind._replace(failure=failure) for kind in kinds]


MAX_MATCHING_WORKERS = 10  # each downloads the slots


def judge_all(
    match: Callable[..., Iterable[Any]], kinds: list[IdleKind], settings: Settings, deadline: float
) -> Iterator[IdleKind]:
    """Yield the kinds that are matched. If one of them ends the worker, go on in another."""
    for _ in range(MAX_MATCHING_WORKERS):
        if not kinds:
            return
        queue = WorkerQueue([partial(match, kinds)], deadline, 1, settings.show_log())
        ((values, failure),) = queue.run()
        yield from (kind._replace(match=found) for kind, found in zip(kinds, values[1:]))
        kinds = kinds[len(values[1:]) :]
        if not (values and kinds) or failure == TIMED_OUT:
            step = "matching" if values else "query for the slots"
            yield from failed(kinds, f"the {step} failed: {failure}")
            return
        stuck, *kinds = kinds
        is_owners_fault = failure == NEVER_ENDS
        yield with_bad_expression(stuck) if is_owners_fault else stuck._replace(failure=failure)
        kinds.sort(key=lambda kind: kind.cluster() == stuck.cluster())  # these may do the same


# The bound on matching is a count and not a time, so that one pool gives one answer.
STEPS_PER_EVALUATION = 25  # a step is a look at one slot, or at an answer that is remembered
MAX_STEPS = 200_000 * STEPS_PER_EVALUATION
MIN_STEPS_PER_KIND = 100 * STEPS_PER_EVALUATION
# A job that takes this much CPU time has an expression that may never end.
STUCK_AFTER_SECONDS, STUCK_AFTER_SECONDS_PER_SLOT = 2, 0.005


def match_kinds(
    address: str, names: GroupNames, largest: list[IdleKind], kinds: list[IdleKind]
) -> Iterator[Match | None]:
    """In a worker: yield None once the slots are there, and then each kind's Match."""
    load_bindings()
    jobs = {}
    for number, kind in enumerate(kinds):
        with suppress(CannotJudgeError):
            jobs[number] = read_job_to_match(kind.classad)
    wanted = {name for job in jobs.values() for name in job.slot_attributes}
    if not (slots := download_slots_to_match(address, wanted)):
        raise QueryError("the collector lists none that is current; it may have just restarted")
    pool = PoolToMatch(slots, names)
    yield None

    steps_left = MAX_STEPS
    for number, kind in enumerate(kinds):
        end_worker_after_cpu(STUCK_AFTER_SECONDS + STUCK_AFTER_SECONDS_PER_SLOT * len(slots))
        match, is_large = kind.match, kind in largest
        if job := jobs.pop(number, None):
            max_steps = math.inf if is_large else max(steps_left, MIN_STEPS_PER_KIND)
            matcher = Matcher(job, pool, max_steps)
            match = matcher.match(kind.account, counts_slots=is_large)
            steps_left -= matcher.steps
        yield match


class CannotJudgeError(Exception):
    """A job's ad is too odd to match, or the job has used up its steps."""


def call_on_job(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call into the bindings, which refuse bad syntax, a circle and text that is not UTF-8."""
    import classad2

    try:
        return function(*arguments)
    except (ValueError, classad2.ClassAdException):
        raise CannotJudgeError from None


MAX_DEVICES = 5000  # GPUs and the like whose properties are asked for by name


def download_slots_to_match(address: str, wanted: set[str]) -> list[SlotToMatch]:
    """Return the slots, those with room first, with these attributes and their own policy."""
    is_current = f"(time() - LastHeardFrom >= {SILENT_AFTER_SECONDS}) =!= true"
    constraint = f"DynamicSlot =!= true && Offline =!= true && {is_current}"
    resources = {name.lower() for name in SIZES.values()}
    resources |= {name.removeprefix("request") for name in wanted if name.startswith("request")}
    attributes = {"requirements", "state", "draining", "partitionableslot", *wanted, *resources}
    accounts = {name.lower() for name in ACCOUNT_ATTRIBUTES}
    attributes |= {"numdynamicslots", *accounts, *(f"totalslot{name}" for name in resources)}
    attributes |= {f"child{name}" for name in (*resources, *accounts, CLAIM_DATE)} | {CLAIM_DATE}
    # A projection brings the properties of a parent's free GPUs, but not of those in use.
    for name in sorted(name for name in resources if f"available{name}" in wanted):
        in_use = f"{constraint} && TotalSlot{name} > {name}"
        parents = download(address, "Startd", f"{name} in use", in_use, f"assigned{name}")
        devices = set(chain(*(devices_of(downloaded_ad(parent), name) for parent in parents)))
        attributes |= {f"assigned{name}", *sorted(devices)[:MAX_DEVICES]}
    classads = download(address, "Startd", "matching", constraint, *sorted(attributes - {""}))
    by_text = defaultdict(list)
    for classad in classads:
        claim, text = without_claim(classad, needs_date=CLAIM_DATE in wanted)
        by_text[text].append((claim, classad))
    slots = [read_slot_to_match(*zip(*alike)) for _, alike in sorted(by_text.items())]
    return sorted(slots, key=lambda slot: -PROGRESS[slot.best_stop()])


CLAIM_DATE = "enteredcurrentstate"
CLAIM_WORKLIFE_SECONDS = 1200  # its default: an older claim takes no further job


class Claim(NamedTuple):
    account: str
    is_young: bool
    place: int = 0  # in its parent's lists


def is_young_claim(date: Any) -> bool:
    """One whose date is not known may be."""
    return type(date) not in NUMBERS or time.time() - date < CLAIM_WORKLIFE_SECONDS


def without_claim(classad: Any, needs_date: bool) -> tuple[Claim, str]:
    """Take from a slot's ad whose job it runs and since when, so that static slots are alike.

    Return that, and the text of the rest. A free slot keeps its date if an expression reads it.
    """
    account, date = account_in(classad), None
    for name in filter(classad.__contains__, ACCOUNT_ATTRIBUTES if account else ()):
        del classad[name]
    with suppress(UnicodeDecodeError):
        date = classad.pop(CLAIM_DATE, None)
    text = repr(classad)
    if not account and date is not None and (needs_date or READS_CLAIM_DATE.search(text)):
        classad[CLAIM_DATE] = date
        text = repr(classad)
    return Claim(account, is_young_claim(date)), text


READS_CLAIM_DATE = re.compile(rf"(?i)\b{CLAIM_DATE}\b")


def devices_of(ad: Ad, resource: str) -> list[str]:
    """Return the attributes, such as gpus_gpu_a, that hold the properties of a parent's devices."""
    ids = re.findall(r"[^,\s]+", ad.text(f"Assigned{resource}").lower())
    return [re.sub(r"\W", "_", f"{resource}_{device}", flags=re.ASCII) for device in ids]


# ---- The clauses of an ad's Requirements, and what they refer to ---------------------------------

# The sizes that are tested before any expression: X in the slot, and RequestX in the job.
SIZES: dict[SlotTest, str] = {"cores": "Cpus", "memory": "Memory", "gpus": "GPUs", "disk": "Disk"}
SIZE_LIMITS = "withinresourcelimits"
# A whole comparison of a size with its request, in either ad and either way round.
SIZE_TEST = re.compile(
    r"(?<![^(])(?:(?:\w+\.)?(cpus|memory|gpus|disk) >= (?:\w+\.)?request\1"
    r"|(?:\w+\.)?request(cpus|memory|gpus|disk) <= (?:\w+\.)?\2)(?![^)])",
    re.IGNORECASE,
)
GPU_COUNT = re.compile(r"(?i)(?<=AvailableGPUs\) >= )RequestGPUs$")  # as require_gpus writes it


@lru_cache(maxsize=1024)
def terms_of(source: str) -> list[str]:
    """Take off an expression's outer brackets, or else split it at its outer &&."""
    outer, depth = [], 0
    for token in TOKEN.finditer(source):
        depth -= token[0] in (")", "]", "}")
        if depth == 0:
            outer.append(token)
        depth += token[0].endswith(("(", "[", "{"))
    texts = [token[0] for token in outer]
    if texts == ["(", ")"]:
        return [source.strip()[1:-1].strip()]
    ands = [] if {"||", "?"} & set(texts) else [token for token in outer if token[0] == "&&"]
    starts, ends = [0, *(a.end() for a in ands)], [*(a.start() for a in ands), len(source)]
    return [source[start:end].strip() for start, end in zip(starts, ends)]


class Expressions:
    """An ad's expressions, by lower-cased name. Ads that differ only in values share one."""

    def __init__(self, sources: frozenset[tuple[str, str]]) -> None:
        self.sources = dict(sources)

    def opened(self, source: str, closed: Collection[str] = ()) -> list[str]:
        """Split at && and open each name. With A = B && C, "A && D" gives B, C and D."""
        clauses, pending, unopened = [], [source], self.sources.keys() - closed
        while pending:
            source = pending.pop()
            if (name := source.lower().removeprefix("my.")) in unopened:
                unopened.remove(name)
                pending.append(self.sources[name])
            elif terms_of(source) == [source]:
                clauses.append(source)
            else:
                pending += reversed(terms_of(source))
        return clauses

    @cached_property
    def clauses(self) -> list[str]:
        """Return the terms of Requirements, less those that only repeat a plain size's test."""
        clauses = self.opened("Requirements", closed={SIZE_LIMITS})
        plain = {name.lower() for name in SIZES.values()}
        tested = {f"target.{n} >= request{n}" for n in plain if f"request{n}" not in self.sources}
        return [clause for clause in clauses if clause.lower() not in tested]

    @cached_property
    def tested_sizes(self) -> frozenset[str]:
        """Return the sizes that a term of Requirements compares with their requests."""
        terms = [term.lower() for term in self.opened("Requirements", closed={SIZE_LIMITS})]
        if SIZE_LIMITS in terms:
            return frozenset(SIZES)
        tested = {test[1] or test[2] for test in map(SIZE_TEST.fullmatch, terms) if test}
        tested |= {"gpus" for term in terms if GPU_COUNT.search(term)}
        return frozenset(size for size, name in SIZES.items() if name.lower() in tested)

    @cached_property
    def sizeless_clauses(self) -> list[str]:
        """Return the clauses as they would be if the slot were large enough."""
        clauses = (clause for clause in self.clauses if clause.lower() != SIZE_LIMITS)
        return [GPU_COUNT.sub("1", SIZE_TEST.sub("true", clause)) for clause in clauses]

    @cached_property
    def conditions(self) -> list[str]:
        """Join the clauses. The size limits stand apart, so that many jobs share the rest."""
        parts = grouped(self.clauses, lambda clause: clause.lower() == SIZE_LIMITS)
        return [conjunction(parts[key]) for key in sorted(parts)]

    @cached_property
    def sizeless_conditions(self) -> list[str]:
        return [conjunction(self.sizeless_clauses)] if self.sizeless_clauses else []


@lru_cache(maxsize=4096)
def innermost_terms(source: str, expressions: Expressions) -> list[str]:
    return expressions.opened(source)


def conjunction(clauses: list[str]) -> str:
    return " && ".join(f"({clause})" for clause in clauses)


shared_expressions = lru_cache(maxsize=None)(Expressions)


def expressions_of(ad: Ad) -> Expressions:
    written = {"requirements": True} | {name: ad.as_written(name) for name in ad.attributes}
    names = {name for name, value in written.items() if type(value) in (Expression, list, dict)}
    # A parent's lists refer to nothing, and would give every parent Expressions of its own.
    names -= {name for name in names if name.startswith("child") and type(written[name]) is list}
    sources = ((name, classad_source(written[name])) for name in names | {"requirements"})
    return shared_expressions(frozenset(sources))


@lru_cache(maxsize=2**14)
def names_reached(source: str, *ads: Expressions) -> frozenset[str]:
    """Return the names that an expression uses, itself or through the expressions of these ads."""
    names, found = set(), set(names_in(source))
    while found:
        names |= found
        sources = (ad.sources[name] for ad in ads for name in found if name in ad.sources)
        found = names_in_all(sources) - names
    return frozenset(names)


OWN_AD = "my|self|parent|root|toplevel"  # as in MY["Name"], where a subscript hides the name
# Names that have another value, or none, here. A clause that reaches one of them passes.
UNKNOWN_HERE = (
    r"submitt[eo]r(user|group|prio|negotiating|autoregroup)\w*"  # the negotiator adds these
    r"|remote(userprio|userresources|group|negotiating)\w*|negotiatormatchexpr\w+"
    r"|(random|eval|usermap|userhome)\("
    f"|{OWN_AD}|target|other|'.*"  # a name in quotes cannot go into a projection
)
CHANGES_WITH_TIME = (
    r"enteredcurrent(state|activity)|\w*loadavg|(keyboard|console)idle|clock(min|day)|\w+time\("
)
CHANGES_WITH_JOBS = (
    r"state|activity|numdynamicslots|child\w+|slot\d+_\w+|remote(user|owner)|jobstart"
)


@lru_cache(maxsize=2**14)
def has_any(pattern: str, names: frozenset[str]) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)


@lru_cache(maxsize=4096)
def parsed(source: str) -> Any:
    import classad2

    return classad2.ExprTree(source)


# ---- The slots to match against, and the jobs that they run --------------------------------------


class SlotView(NamedTuple):
    """A slot as it is, or as if it were empty."""

    ad: Ad
    copies: int
    resources: dict[str, Number]  # by the keys of SIZES
    enforced: frozenset[str]  # the sizes that it holds any job to
    expressions: Expressions
    unknown: str  # a pattern for the names that cannot be judged in this view
    hides_policy: bool
    is_as_if_empty: bool
    answers: dict[str, int]  # see Matcher.answer


class SlotToMatch(NamedTuple):
    now: SlotView | None  # None if it has no room for any job
    empty: SlotView
    is_closed: bool
    claims: list[Claim]  # of the jobs that it and its copies run

    def best_stop(self) -> Stop:
        """Return the furthest that any job can get with it now."""
        return "passed" if self.now else "closed" if self.is_closed else "cores"


def child_value(ad: Ad, name: str, place: int) -> Any:
    values = ad.attributes.get(f"child{name}".lower())
    return values[place] if type(values) is list and place < len(values) else None


def read_slot_to_match(own_claims: Sequence[Claim], alike: Sequence[Any]) -> SlotToMatch:
    """Copying an ad is slow, so only a parent that is partly used is copied."""
    import classad2

    ad = downloaded_ad(alike[0])
    state = ad.text("State").lower()
    is_draining = state == "drained" or ad.flag("Draining")
    is_closed = is_draining or state == "owner"
    resources: dict[str, Number] = {test: ad.amount_left(name) for test, name in SIZES.items()}
    resources["gpus"] = ad.number_or_zero("GPUs")
    expressions = expressions_of(ad)
    # At such a subscript, the collector stops adding what a policy refers to.
    is_partial = has_any(OWN_AD, names_reached("Requirements", expressions))
    is_parent = ad.flag("PartitionableSlot")
    enforced = frozenset(SIZES) if is_parent else expressions.tested_sizes
    now = SlotView(
        ad, len(alike), resources, enforced, expressions, UNKNOWN_HERE, is_partial, False, {}
    )
    has_room = state == "unclaimed" and resources["cores"] != 0 and not is_closed

    divisible = ad.attributes if is_parent else ()
    wholes = {name: ad.number(f"TotalSlot{name}") for name in divisible}
    given_back = {name: n for name, n in wholes.items() if n and n > (ad.number(name) or 0)}
    if has_room and given_back:
        ad = downloaded_ad(classad2.ClassAd(repr(ad.classad)))
    unknown = [UNKNOWN_HERE, CHANGES_WITH_TIME]
    if given_back or state != "unclaimed":
        unknown.append(CHANGES_WITH_JOBS)
    for name, whole in given_back.items():
        ad.classad[name], devices = whole, devices_of(ad, name)
        if devices and ad.attributes.keys() >= set(devices):
            ad.classad[f"Available{name}"] = classad2.ExprTree("{" + ", ".join(devices) + "}")
        else:
            unknown.append(re.escape(f"available{name}"))
    empty = now._replace(
        ad=ad,
        resources={
            test: given_back.get(name.lower(), resources[test]) for test, name in SIZES.items()
        },
        unknown="|".join(unknown),
        # In these states the startd advertises false in place of its policy.
        hides_policy=is_partial or is_draining or state in ("matched", "preempting"),
        is_as_if_empty=True,
        answers={},
    )
    if type(listed := ad.attributes.get("childcpus")) is list:
        places = (place for place, cores in enumerate(listed) if cores != 0)  # not a data slot
        claims = [child_claim(ad, place) for place in places] * len(alike)
    else:
        is_busy = state == "claimed" and not divisible and resources["cores"] != 0
        claims = sorted(own_claims) if is_busy else []
    return SlotToMatch(now if has_room else None, empty, is_closed, claims)


def child_claim(ad: Ad, place: int) -> Claim:
    account = first_text(child_value(ad, name, place) for name in ACCOUNT_ATTRIBUTES)
    account = account.translate(UNDECODED)
    return Claim(account, is_young_claim(child_value(ad, CLAIM_DATE, place)), place)


class RunningJob(NamedTuple):
    slot: SlotToMatch
    room: dict[str, Number]  # what it holds, with what is free in its slot


MAX_SAMPLED_JOBS = 100


class PoolToMatch:
    """The slots, and samples of the jobs that they run."""

    def __init__(self, slots: list[SlotToMatch], names: GroupNames) -> None:
        self.slots, self.group_of = slots, lru_cache(maxsize=None)(names.group_of)
        self.with_free_cores = [slot.now for slot in slots if slot.now]
        self.by_size: dict[str, list[tuple[float, int]]] = {
            size: sorted(
                (n, i) for i, s in enumerate(slots) if (n := s.empty.resources[size]) is not None
            )
            for size in SIZES
        }
        self.enforced_by_all = frozenset(SIZES).intersection(*(s.empty.enforced for s in slots))
        self.advertised = {name for slot in slots for name in slot.empty.ad.attributes}
        totals = {n.removeprefix("totalslot") for n in self.advertised if n.startswith("totalslot")}
        self.custom_resources = totals - {name.lower() for name in SIZES.values()}

    @cached_property
    def jobs(self) -> list[tuple[SlotToMatch, Claim]]:
        """Return the running jobs, with like sizes together, or none if most are in no list."""
        resources = ["gpus", *sorted(self.custom_resources), "cpus", "memory"]

        def size_of(job: tuple[SlotToMatch, Claim]) -> list[float]:
            ad, place = job[0].empty.ad, job[1].place
            if "childcpus" in ad.attributes:
                sizes = [child_value(ad, name, place) for name in resources]
            else:
                sizes = [ad.attributes.get(name) for name in resources]
            return [size if type(size) in NUMBERS else 0 for size in sizes]

        jobs = [(slot, claim) for slot in self.slots for claim in slot.claims]
        unlisted = [s.empty for s in self.slots if "childcpus" not in s.empty.ad.attributes]
        missing = sum(slot.copies * (slot.ad.number("NumDynamicSlots") or 0) for slot in unlisted)
        return sorted(jobs, key=size_of) if len(jobs) >= missing else []

    @cached_property
    def of_pool(self) -> list[RunningJob]:
        return self.sample(self.jobs)

    @cached_property
    def of_group(self) -> Callable[[str], list[RunningJob]]:
        return self.samples_by(lambda claim: self.group_of(claim.account))

    @cached_property
    def on_young_claims_of(self) -> Callable[[str], list[RunningJob]]:
        return self.samples_by(lambda claim: user_of(claim.account) if claim.is_young else None)

    def samples_by(self, owner_of: Callable[[Claim], Text]) -> Callable[[str], list[RunningJob]]:
        by_owner = grouped(self.jobs, lambda job: owner_of(job[1]))
        return lru_cache(lambda owner: self.sample(by_owner[owner]))

    def too_small(self, size: str, wanted: float) -> list[tuple[float, int]]:
        """Return the size and the index of each slot that has less even if empty, largest first."""
        amounts = self.by_size.get(size, [])
        return amounts[: bisect_left(amounts, (wanted,))][::-1]

    def sample(self, jobs: list[tuple[SlotToMatch, Claim]]) -> list[RunningJob]:
        """Take one job of each equal run. Even steps could fall in with the order of machines."""
        from random import Random

        size, chance = min(len(jobs), MAX_SAMPLED_JOBS), Random(0)  # one pool gives one answer
        runs = (jobs[n * len(jobs) // size : (n + 1) * len(jobs) // size] for n in range(size))
        return [self.running_job(*chance.choice(run)) for run in runs]

    def running_job(self, slot: SlotToMatch, claim: Claim) -> RunningJob:
        """A static slot's job holds all of it, as may a job that a list leaves out."""
        ad, room = slot.empty.ad, {}
        for resource, name in chain(SIZES.items(), ((n, n) for n in self.custom_resources)):
            if type(in_use := child_value(ad, name, claim.place)) in NUMBERS:
                room[resource] = in_use + (ad.number(name) or 0)
            elif resource in self.custom_resources:
                room[resource] = ad.first_number(f"TotalSlot{name}", name) or 0
        return RunningJob(slot, slot.empty.resources | room)


# ---- One job against the slots -------------------------------------------------------------------

FAILS, ERRS, HOLDS_LATER, HOLDS = range(4)  # what a clause gives
# How far a slot gets with a job. An error may come from a function that only the daemons have.
Stop = Literal["later", "closed", SlotTest, "error", "passed"]
PROGRESS: dict[Stop, int] = {stop: number for number, stop in enumerate(get_args(Stop))}
ByStop = dict[Stop, list[SlotView]]


def furthest(by_stop: ByStop) -> tuple[Stop, list[SlotView]]:
    """Return the stop of the slots that get furthest, and those slots."""
    return max(by_stop.items(), key=lambda pair: PROGRESS[pair[0]], default=("closed", []))


PARALLEL_UNIVERSE = 11  # such a job needs several slots at once, which one match cannot show
CRON_ATTRIBUTES = {"cronminute", "cronhour", "crondayofmonth", "cronmonth", "crondayofweek"}
SCHEDD_INTERVAL_SECONDS = 300  # its default
WAIT_DATES = ("qdate", "enteredcurrentstatus", "jobmaterializedate")
DAY = 86_400
MAX_NAMES_IN_A_JOB = 1000  # each goes into the collector's projection
MAX_POLICY_SLOTS = 50  # that are asked which clause of their policy fails
MAX_ATTRIBUTES, MAX_ATTRIBUTE_BYTES = 3, 40


def is_deferred(ad: Ad) -> bool:
    """Return whether it is too early for the job to be matched."""
    now, starts = ad.number("ServerTime") or time.time(), ad.number("DeferralTime") or 0
    if ad.attributes.keys() & CRON_ATTRIBUTES and starts <= now:
        return True  # the schedd has yet to work out its next run
    interval = min(ad.number("ScheddInterval") or math.inf, SCHEDD_INTERVAL_SECONDS)
    return starts - now > (ad.number("DeferralPrepTime") or 0) + interval


class JobToMatch(NamedTuple):
    ad: Ad
    expressions: Expressions
    slot_attributes: set[str]  # that it may refer to

    def request(self, test: SlotTest, advertised: set[str]) -> Number:
        """Return None for a request that has no value without a slot."""
        name = f"Request{SIZES[test]}"
        names = names_reached(name, self.expressions)
        in_slot = (names & advertised) - self.ad.attributes.keys()
        if in_slot or has_any(UNKNOWN_HERE, names) or self.ad.depends_on_target(name):
            return None
        return self.ad.number_or_zero(name) if test == "gpus" else self.ad.number(name, True)


def read_job_to_match(text: str) -> JobToMatch:
    import classad2

    classad = call_on_job(classad2.ClassAd, text)
    try:
        ad = downloaded_ad(classad)
        expressions = expressions_of(ad)
    except RecursionError:  # its lists are nested some hundreds deep
        raise CannotJudgeError from None
    # Any of its expressions may refer to the slot, and a policy compares each Request...
    names = names_in_all(expressions.sources.values())
    names.update(name for name in ad.attributes if name.startswith("request"))
    names = {name for name in names if name.isidentifier() and name.isascii()}
    if len(names) > MAX_NAMES_IN_A_JOB:
        raise CannotJudgeError
    return JobToMatch(ad, expressions, names)


class Matcher:
    """Matches one job against the pool, in `max_steps` at most."""

    def __init__(self, job: JobToMatch, pool: PoolToMatch, max_steps: float) -> None:
        self.request = {test: job.request(test, pool.advertised) for test in SIZES}
        self.odd_requests = job.ad.invalid_attributes
        self.ad, self.expressions, self.pool = job.ad.without_warnings(), job.expressions, pool
        custom = {name: self.ad.number(f"Request{name}") for name in sorted(pool.custom_resources)}
        needs = chain([("gpus", self.request["gpus"])], custom.items(), self.request.items())
        self.needs = {name: amount for name, amount in needs if amount}  # in the order of blame
        self.questions: dict[tuple[SlotTest, str, Expressions], str] = {}
        self.steps, self.max_steps = 0, max_steps

    def match(self, account: str, counts_slots: bool) -> Match:
        ad, found = self.ad, Match(request=self.request)
        if ad.number("JobUniverse") == PARALLEL_UNIVERSE:
            return found._replace(is_offered=False)
        if ad.value("WantParallelScheduling", (bool, int)):
            return found._replace(obstacle="not_offered", is_offered=False)
        if is_cooling_down(ad) or is_deferred(ad):
            return found._replace(obstacle="deferred", is_offered=not is_cooling_down(ad))
        if wrong := [name for name in self.odd_requests if ad.as_written(name) is not None]:
            return found._replace(obstacle="bad_request", attributes=names_to_show(wrong))
        if self.odd_requests:  # it lacks one
            return found
        with suppress(CannotJudgeError):
            call_on_job(ad.classad.externalRefs, parsed("Requirements"))  # it refuses a circle
            return self.with_verdict(found, account, counts_slots)
        return found

    # Which slots would take it

    def sort_slots(self, needs_all: bool) -> tuple[ByStop, ByStop]:
        """Return the slots that would take the job, and the others that are large enough.

        Unless all are needed, a slot is passed over if it gets no further than an earlier one.
        """
        suitable: ByStop = defaultdict(list)
        refusing: ByStop = defaultdict(list)
        to_beat = -1
        for slot in self.pool.slots:
            if PROGRESS[slot.best_stop()] <= to_beat:
                break  # they are sorted by this
            stop = self.stop_at(slot.now) if slot.now else slot.best_stop()
            if PROGRESS[stop] > to_beat:
                is_suitable, stop, view = self.judge_slot(slot, stop)
                if is_suitable:
                    suitable[stop].append(view)
                    to_beat = -1 if needs_all else max(to_beat, PROGRESS[stop])
                elif stop not in SIZES:
                    refusing[stop].append(view)
        return suitable, refusing

    def judge_slot(self, slot: SlotToMatch, stop_now: Stop) -> tuple[bool, Stop, SlotView]:
        """Return whether the slot would ever take the job, what stops it, and in which view."""
        if stop_now != "passed":  # some policies take a job only on a machine that is partly used
            if (refusal := self.stop_at(slot.empty, HOLDS_LATER)) != "passed":
                return False, refusal, slot.empty
            if self.stop_at(slot.empty) != "passed":
                return True, "later", slot.empty
        return True, stop_now, slot.now or slot.empty

    def with_verdict(self, found: Match, account: str, counts_slots: bool) -> Match:
        fits_none = any(
            len(self.pool.too_small(size, wanted)) == len(self.pool.slots)
            for size, wanted in self.needs.items()
            if size in self.expressions.tested_sizes or size in self.pool.enforced_by_all
        )
        suitable, refusing = ({}, {}) if fits_none else self.sort_slots(needs_all=counts_slots)
        stop, slots = furthest(suitable or refusing)
        if stop == "error":
            return found
        if counts_slots:
            counts = Counter({stop: copies_in(some) for stop, some in suitable.items()})
            found = found._replace(slots=sum(counts.values()), slots_with_room=counts["passed"])
        if not suitable:
            return self.with_blame(found._replace(verdict="no_machine"), refusing)
        if stop == "later":
            found = found._replace(verdict="no_room", is_too_early=True)
            return self.with_obstacle(found, *furthest(grouped(slots, self.stop_at)))
        found = found._replace(verdict="could_start" if stop == "passed" else "no_room")
        found = self.with_room(found, account)
        if found.is_scarce() and stop not in ("passed", "closed"):
            return self.with_scarcity(found, self.pool.of_pool)
        return found if stop == "passed" else self.with_obstacle(found, stop, slots)

    def stop_at(self, slot: SlotView, enough: int = HOLDS) -> Stop:
        if self.steps > self.max_steps:
            raise CannotJudgeError
        if sizes := self.lacks(slot):
            first_tested: Stop = min(sizes, key=PROGRESS.__getitem__)
            return first_tested
        for condition in self.expressions.conditions:
            if (answer := self.answer("requirements", condition, slot)) < enough:
                return "error" if answer == ERRS else "requirements"
        for condition in () if slot.hides_policy else slot.expressions.conditions:
            if (answer := self.answer("policy", condition, slot)) < enough:
                return "error" if answer == ERRS else "policy"
        return "passed"

    def sizeless_stop_at(self, slot: SlotView, enough: int = HOLDS) -> Stop:
        """Return what would stop the job if the slot were large enough. An error passes."""
        if self.steps > self.max_steps:
            raise CannotJudgeError
        for condition in self.expressions.sizeless_conditions:
            if (answer := self.answer("requirements", condition, slot)) < enough and answer != ERRS:
                return "requirements"
        for condition in () if slot.hides_policy else slot.expressions.sizeless_conditions:
            if (answer := self.answer("policy", condition, slot)) < enough and answer != ERRS:
                return "policy"
        return "passed"

    def lacks(self, slot: SlotView, room: Mapping[str, Number] | None = None) -> list[Any]:
        """Return what it requests more of than the slot, or that room in it, has. Blame the first.

        A static slot takes a job of any size, unless one of the two Requirements tests that size.
        """
        self.steps += 1
        return [
            name
            for name, wanted in self.needs.items()
            if (amount := (room or slot.resources).get(name)) is not None and wanted > amount
            if name in slot.enforced or name in self.expressions.tested_sizes or name not in SIZES
        ]

    # Which running jobs make room for it

    def makes_room(self, job: RunningJob) -> bool:
        return not self.lacks(job.slot.empty, job.room) and self.what_rules_out(job) == "passed"

    def what_rules_out(self, job: RunningJob) -> Stop:
        """Return why the running job's slot would not take this job, even if it were empty."""
        sizes: list[Stop] = self.lacks(job.slot.empty)
        stop = sizes[0] if sizes else self.sizeless_stop_at(job.slot.empty)
        return "closed" if stop == "passed" and job.slot.is_closed else stop

    def with_room(self, found: Match, account: str) -> Match:
        """Add whose running jobs make room for it, and the free cores that are open to it."""
        pool = self.pool
        if running := pool.of_pool:
            reusable = pool.on_young_claims_of(user_of(account))
            found = found._replace(
                pool_makes_room=2 * sum(map(self.makes_room, running)) >= len(running),
                can_reuse_claim=any(map(self.makes_room, reusable)),
            )
        if not found.pool_makes_room and (own := pool.of_group(pool.group_of(account))):
            making_room = sum(map(self.makes_room, own))
            found = found._replace(group_makes_room=10 * making_room >= 9 * len(own))
        open_cores = 0.0
        for now in () if found.is_scarce() else pool.with_free_cores:
            if self.lacks(now) in ([], ["cores"]) and self.sizeless_stop_at(now) == "passed":
                open_cores += now.copies * (now.resources["cores"] or 0)
        return found._replace(open_cores=open_cores)

    # What to blame

    def with_scarcity(self, found: Match, running: list[RunningJob]) -> Match:
        """Blame what the running jobs do not free, or else what rules out their slots."""
        others = grouped(running, self.what_rules_out)
        suitable = others.pop("passed", [])
        short = Counter(chain(*(self.lacks(job.slot.empty, job.room) for job in suitable)))
        most = len(suitable) // 2 + 1
        if others and max(short.values(), default=0) < most:
            stop, jobs = max(others.items(), key=lambda pair: (len(pair[1]), PROGRESS[pair[0]]))
            return self.with_obstacle(found, stop, [job.slot.empty for job in jobs])
        resource: Any = max(self.needs, key=lambda name: min(short[name], most))
        if resource in SIZES:
            return found._replace(obstacle=resource)
        names = call_on_job(list, self.ad.classad)
        (request,) = (name for name in names if name.lower() == f"request{resource}")
        name = escape_and_truncate(request[len("Request") :], MAX_ATTRIBUTE_BYTES)
        return found._replace(obstacle="requirements", attributes=(name,))

    def with_blame(self, found: Match, large_enough: ByStop) -> Match:
        """Blame a size only of a slot that would otherwise take the job, so that less would do."""
        sizes: list[Any] = list(self.needs)[::-1]  # a slot that lacks a later one gets further
        for size in sizes:
            if slot := self.best_too_small(size):
                if test := next((t for t in ("requirements", "policy") if t in large_enough), None):
                    found = self.with_obstacle(found, test, large_enough[test], HOLDS_LATER)
                most = slot.resources[size] or 0
                most //= KIB if size == "disk" else 1
                return found._replace(obstacle=size, most_on_offer=rounded(most))
        too_small = chain.from_iterable(map(self.first_short_of, sizes))
        by_stop = large_enough or grouped(
            too_small, lambda s: self.sizeless_stop_at(s, HOLDS_LATER)
        )
        return self.with_obstacle(found, *furthest(by_stop), HOLDS_LATER)

    def first_short_of(self, size: str) -> Iterator[SlotView]:
        """Yield the empty slots whose first lack is of that size, largest first."""
        slots = (self.pool.slots[n].empty for _, n in self.pool.too_small(size, self.needs[size]))
        return (slot for slot in slots if self.lacks(slot)[:1] == [size])

    def best_too_small(self, size: str) -> SlotView | None:
        """Of those that would take a smaller job, prefer the largest that lacks nothing else."""
        largest = None
        for slot in self.first_short_of(size):
            if self.sizeless_stop_at(slot, HOLDS_LATER) == "passed":
                if self.lacks(slot) == [size]:
                    return slot
                largest = largest or slot
        return largest

    def with_obstacle(
        self, found: Match, stop: Any, slots: list[SlotView], enough: int = HOLDS
    ) -> Match:
        if stop == "requirements":
            found = found._replace(attributes=self.lacking_in(slots, enough))
        elif stop == "policy":
            found = found._replace(attributes=self.refused_by(slots[:MAX_POLICY_SLOTS], enough))
        return found._replace(obstacle="policy" if stop == "closed" else stop)

    def lacking_in(self, slots: list[SlotView], enough: int) -> tuple[str, ...]:
        """Name the job's clause that stops the last of them: by their attributes, else its own."""
        for clause in *self.expressions.sizeless_clauses, *self.expressions.clauses:
            slots = [slot for slot in slots if self.answer("requirements", clause, slot) >= enough]
            if not slots:
                return outside_names(clause, self.ad, self.expressions) or own_names(clause)
        return ()

    def refused_by(self, slots: list[SlotView], enough: int) -> tuple[str, ...]:
        """Return the job's attributes in the clause that most of these policies fail on."""

        def failing(slot: SlotView, clauses: list[str]) -> list[str]:
            return [clause for clause in clauses if self.answer("policy", clause, slot) < enough]

        by_clause = defaultdict(list)
        for slot in slots:
            own = slot.expressions
            # The size limits can refuse a job that fits, as when a request is rounded up.
            clauses = failing(slot, own.sizeless_clauses)
            for clause in clauses or failing(slot, own.opened("Requirements")):
                by_clause[clause].append(slot)
        for clause, (slot, *_) in sorted(by_clause.items(), key=lambda pair: -copies_in(pair[1])):
            if names := outside_names(clause, slot.ad, slot.expressions):
                return names
        return ()

    # What one clause gives

    def answer(self, test: SlotTest, source: str, slot: SlotView) -> int:
        """A slot remembers each answer, for every job that has the same values for the source."""
        self.steps += 1
        if not (question := self.questions.get((test, source, slot.expressions))):
            names = sorted(names_reached(source, self.expressions, slot.expressions))
            values = {name: self.ad.attributes.get(name) for name in names}
            question = sys.intern(f"{test} {source} {values}")
            self.questions[test, source, slot.expressions] = question
            self.steps += STEPS_PER_EVALUATION
        if question not in slot.answers:
            slot.answers[question] = self.work_out(test, source, slot)
        return slot.answers[question]

    def work_out(self, test: SlotTest, source: str, slot: SlotView) -> int:
        """Evaluate a clause, with two exceptions that are made for each of its terms.

        A term that reads what is not known here, such as SubmitterGroup, gives HOLDS. On an empty
        slot, one that will be true tomorrow, such as time() - QDate > 600, gives HOLDS_LATER.
        """
        names = names_reached(source, self.expressions, slot.expressions)
        is_unknown = has_any(slot.unknown, names)
        if not is_unknown:
            answer = self.evaluate(test, source, self.ad.classad, slot)
            may_open = slot.is_as_if_empty and not names.isdisjoint([*CLOCKS, *WAIT_DATES])
            if answer == HOLDS or not may_open:
                return answer
        own = slot.expressions if test == "policy" else self.expressions
        if source not in (terms := innermost_terms(source, own)):
            return min(self.answer(test, term, slot) for term in terms)
        if is_unknown:
            return HOLDS
        if self.evaluate(test, source, self.a_day_older, slot) == HOLDS:
            return HOLDS_LATER
        tomorrow = without_this_host(source, int(time.time()) + DAY)
        return min(self.evaluate(test, tomorrow, self.ad.classad, slot), HOLDS_LATER)

    @cached_property
    def a_day_older(self) -> Any:
        import classad2

        classad = call_on_job(classad2.ClassAd, call_on_job(repr, self.ad.classad))
        for name in WAIT_DATES:
            if date := self.ad.number(name):
                classad[name] = date - DAY
        return classad

    def evaluate(self, test: SlotTest, source: str, job: Any, slot: SlotView) -> int:
        import classad2

        self.steps += STEPS_PER_EVALUATION
        own, other = (slot.ad.classad, job) if test == "policy" else (job, slot.ad.classad)
        try:
            value = parsed(source).eval(own, other)
        except (ValueError, classad2.ClassAdException):  # as for text that is not UTF-8
            return ERRS
        if value is classad2.Value.Error:
            return ERRS
        return HOLDS if type(value) in (bool, *NUMBERS) and value else FAILS


def copies_in(slots: list[SlotView]) -> int:
    return sum(slot.copies for slot in slots)


def outside_names(clause: str, ad: Ad, expressions: Expressions) -> tuple[str, ...]:
    """Return the attributes that a clause of this ad looks for in the other ad of a match."""
    references = call_on_job(ad.classad.externalRefs, call_on_job(parsed, clause))
    reached = names_reached(clause, expressions)
    own = {name[len("my.") :] for name in reached if name.startswith("my.")}
    own -= {name.removeprefix("target.") for name in reached if name.startswith("target.")}
    outside = (name for name in references if name and name.lower() not in own)
    return names_to_show(re.sub(r"(?i)^(target|other)\.(_cp_orig_)?", "", name) for name in outside)


def own_names(clause: str) -> tuple[str, ...]:
    """Return the attributes in a clause that refers to its own ad alone."""
    names = (name for _, name, call, _ in TOKEN.findall(clause) if name and not call)
    return names_to_show(name for name in names if name.lower() not in KEYWORDS)


KEYWORDS = ("true", "false", "undefined", "error", "is", "isnt")


def names_to_show(names: Iterable[str]) -> tuple[str, ...]:
    first = sorted(set(names))[:MAX_ATTRIBUTES]
    return tuple(escape_and_truncate(name, MAX_ATTRIBUTE_BYTES) for name in first)


# ---- Read a dump ---------------------------------------------------------------------------------
# The bindings' parser holds the whole file in memory, and ignores damage without an error.
# No message here quotes the file: it may be the settings file, named by mistake.


MAX_POSTED_AGE_SECONDS = 900  # a collector drops an ad of this age


def read_dump(path: str, settings: Settings, deadline: float) -> Survey:
    try:
        parts, failure = run_worker(partial(survey_dump, path, settings.detail), deadline)
    except UsageError as error:
        cure = "make one with: condor_status -any -long > FILE (or -json, or -xml)"
        cure += ", plain or compressed by gzip"
        raise UsageError(f"--ads {path}: {error}; {cure}") from None
    source = f"file:{path}"
    if failure:
        return Survey(source, {"slots": failure})
    survey = Survey(source, {}, is_dump=True, **dict(parts))
    age = time.time() - survey.saved_at if survey.saved_at else 0
    if settings.monitor and age > MAX_POSTED_AGE_SECONDS:
        which = "its newest ad" if survey.saved_at == survey.now else "a job ad in it"
        raise UsageError(
            f"--ads {path}: {which} is {duration(age)} old, and the monitor would show it as the"
            f" present; post a dump from the last {duration(MAX_POSTED_AGE_SECONDS)}, made with >"
            " and not added to an older one, or read this one with --print or --no-post"
        )
    return survey


def survey_dump(path: str, detail: bool) -> Parts:
    # The bindings add MY. and some functions to ClassAds. They need no configuration for that.
    os.environ["CONDOR_CONFIG"] = "ONLY_ENV"
    load_bindings()

    contents, gap = DumpContents(detail), Gap()
    try:
        with open_bytes(0 if path == "-" else path) as raw:
            for number, ad in enumerate(saved_ads(raw, gap), 1):
                contents.add(ad, number)
    except RecursionError:
        raise UsageError("an ad's lists are nested deeper than Python's recursion limit") from None
    parts = contents.parts()
    if not (parts["jobs"] or parts["slots"] or parts["schedds"] or parts["submitters"]):
        raise UsageError("it has no slot, schedd or submitter ads, and job ads need --detail")
    has_parents = any(slot.allocation and slot.allocation.dynamic_slots for slot in parts["slots"])
    if has_parents and not any(slot.is_dynamic for slot in parts["slots"]):
        del parts["job_starts"]  # most are missing
    if gap.saw_failure:
        parts["warnings"] = ["the file says that a query failed, so it may lack some ads"]
    yield from parts.items()


def type_in_dump(ad: Ad, number: int) -> str:
    """Return the lower-cased MyType, with Machine as "slot". Job ads may lack one."""
    my_type = ad.text("MyType").lower()
    if not (my_type or ad.number("JobStatus")):
        raise UsageError(f"ad {number} has no MyType: it is cut, split, or not an ad")
    return "slot" if my_type == "machine" else my_type or "job"


class SavedAd(NamedTuple):
    """What one daemon's ad in a dump gives."""

    parts: Sequence[tuple[Part, Any]]
    date: float  # 0 if it has none
    port: str  # this and the next tell its daemon from a namesake on the same host
    started_at: Number


def without_repeats(namesakes: list[SavedAd]) -> Iterator[SavedAd]:
    """Yield each daemon's newest ad, or else its last, unless the daemon has restarted since."""
    seen, last_start = set(), 0.0
    for ad in sorted(namesakes, key=lambda ad: ad.date)[::-1]:
        if (ad.port, ad.started_at) not in seen and not 0 < ad.date <= last_start:
            yield ad
        seen.add((ad.port, ad.started_at))
        last_start = max(last_start, ad.started_at or 0)


SNAPSHOT_GAP_SECONDS = 10  # a schedd dates each job's ad as it sends it, so one list has no gap


class SavedJobs:
    """A dump's jobs. A later ad may replace any, so all are kept, in compressed batches."""

    def __init__(self) -> None:
        self.newest: dict[str, float] = {}  # the date of each GlobalJobId
        self.dates: defaultdict[str, set[float]] = defaultdict(set)  # by schedd, and by its clock
        self.batch: list[tuple[str, str, float, Job]] = []
        self.packed: list[bytes] = []

    def add(self, schedd: str, job_id: str, date: float, job: Job) -> None:
        if job_id:
            self.newest[job_id] = max(date, self.newest.get(job_id, 0))
            self.dates[schedd].add(date)
        self.batch.append((schedd, job_id, date, job))
        if len(self.batch) == JOBS_PER_BATCH:
            self.packed.append(zlib.compress(pickle.dumps(self.batch), 1))
            self.batch = []

    def take(self, emptied: Collection[str], dates: set[float]) -> Iterator[Job]:
        """Yield each job's newest ad, if it is of its schedd's last snapshot. Add to `dates`."""
        starts = {schedd: last_gap_end(sorted(some)) for schedd, some in self.dates.items()}
        earlier = (pickle.loads(zlib.decompress(batch)) for batch in reversed(self.packed))
        last_first = chain.from_iterable(map(reversed, chain([self.batch], earlier)))
        for schedd, job_id, date, job in last_first:
            if job_id and self.newest.get(job_id) != date:
                continue
            self.newest.pop(job_id, None)
            if schedd not in emptied and not 0 < date < starts.get(schedd, 0):
                dates.add(date)
                yield job


def last_gap_end(dates: list[float]) -> float:
    ends = (end for start, end in zip(dates, dates[1:]) if end - start > SNAPSHOT_GAP_SECONDS)
    return max(ends, default=0)


class DumpContents:
    """The ads of a dump, each once."""

    def __init__(self, detail: bool) -> None:
        self.detail, self.jobs = detail, SavedJobs()
        self.now: Number = None
        self.namesakes: defaultdict[tuple[Any, ...], list[SavedAd]] = defaultdict(list)
        self.schedd_dates: dict[str, float] = {}  # of each schedd's last ad so far
        self.with_jobs_below: set[tuple[str, Number]] = set()  # such ads, by schedd and date

    def add(self, ad: Ad, number: int) -> None:
        my_type, labels = type_in_dump(ad, number), ad.without_warnings()
        if my_type == "job":
            if self.detail and not is_routed(labels):
                job_id, date = labels.text("GlobalJobId"), labels.number("ServerTime") or 0
                schedd = job_id.partition("#")[0].lower()
                self.jobs.add(schedd, job_id, date, read_job(ad))
                self.with_jobs_below.add((schedd, self.schedd_dates.get(schedd)))
            return
        # An ad that came straight from its daemon has no LastHeardFrom.
        if date := labels.first_number("LastHeardFrom", "MyCurrentTime") or 0:
            self.now = max(self.now or 0, date)
        if my_type == "scheduler":
            self.schedd_dates[labels.text("Name").lower()] = date
        if not (parts := self.read(ad, my_type)):
            return
        host, _, port = labels.text("MyAddress").partition("?")[0].strip("<>").rpartition(":")
        owners = [labels.text(owner) for owner in ("ScheddName", "NegotiatorName")]
        if my_type == "slot" and not date:  # neither of two sites can be called the newer
            owners.append(parts[0][1].site)
        saved = SavedAd(parts, date, port, labels.number("DaemonStartTime"))
        self.namesakes[(my_type, labels.text("Name") or number, host, *owners)].append(saved)

    def read(self, ad: Ad, my_type: str) -> list[tuple[Part, Any]]:
        if my_type != "slot":
            return [(part, q.read(ad)) for part, q in QUERIES.items() if q.my_type == my_type]
        slot, hints = read_slot(ad, self.detail), ad.without_warnings()
        if slot.size.cores == 0 or not (date := hints.number("JobStart")):  # as in RUNS_A_JOB
            return [("slots", slot)]
        account = first_text(map(hints.text, ACCOUNT_ATTRIBUTES))
        return [("slots", slot), ("job_starts", (account, date))]

    def parts(self) -> dict[Part, Any]:
        parts: dict[Part, Any] = {"slots": [], "job_starts": []}
        parts |= {part: [] for part in QUERIES}
        emptied = set()  # an empty queue leaves no job ad, so only its schedd's new ad shows it
        for (my_type, name, *_), namesakes in self.namesakes.items():
            kept = list(without_repeats(namesakes))
            for part, value in chain.from_iterable(saved.parts for saved in kept):
                parts[part].append(value)
            if my_type == "scheduler" and kept[0].parts[0][1].has_no_jobs:
                replaced = {saved.date for saved in namesakes} - {0, *(s.date for s in kept)}
                if replaced:
                    emptied.add((str(name).lower(), kept[0].date))
        dates: set[float] = set()
        jobs = self.jobs.take({name for name, _ in emptied - self.with_jobs_below}, dates)
        parts["jobs"] = add_up_by_category(jobs)
        saved_at = min(filter(None, [self.now, *dates]), default=None)
        return parts | {"now": self.now, "saved_at": saved_at}


MAX_DUMP_BYTES = 2 * 2**30  # twice the -long dump of a pool of 50,000 slots
MAX_AD_CHARS = 2**24  # a real ad has about 20,000
OVER_AD_LIMIT = f"over the limit of {MAX_AD_CHARS // MIB} MiB"


def dump_lines(raw: io.BufferedReader, gap: Gap) -> Iterator[str]:
    """Yield the lines, unpacked if they are gzipped, up to the size limit."""
    import gzip

    too_large = UsageError(f"it is over the limit of {MAX_DUMP_BYTES // 2**30} GiB, unpacked")
    try:
        known_size = os.fstat(raw.fileno()).st_size  # 0 for a pipe
        if raw.peek().startswith(b"\x1f\x8b"):
            unpacked: Any = gzip.GzipFile(fileobj=raw)
            if known_size:
                known_size = unpacked.seek(MAX_DUMP_BYTES + 1)
                unpacked.seek(0)
            raw = io.BufferedReader(unpacked)
        file, size = decoded(raw), 0
        while max(size, known_size) <= MAX_DUMP_BYTES:
            if not (line := file.readline(MAX_AD_CHARS)):
                return
            size += len(line)
            line = line.lstrip("\ufeff")  # files that were joined keep their BOMs
            if " = " not in line and TOOL_FAILURE.match(line):
                gap.saw_failure = True
            yield line
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise UsageError("its gzip data is cut off or damaged") from None
    raise too_large


# A name that holds a user's, such as Owner_www-data_FileTransferUploadBytes, is not quoted.
ATTRIBUTE_LINE = re.compile(r"\s*([A-Za-z_]\w*|[A-Za-z_][^\s=]*(?= = ))\s*=(.*)", re.DOTALL)
JSON_START = re.compile(r"\s*\[\s*([{\]]|$)")
XML_START = re.compile(r"\s*<(\?xml|!DOCTYPE|classads)")


def saved_ads(raw: io.BufferedReader, gap: Gap) -> Iterator[Ad]:
    """The first line that starts an ad tells the form. Any text above it is ignored."""
    lines, blank = dump_lines(raw, gap), True
    for number, line in enumerate(lines, 1):
        if ATTRIBUTE_LINE.match(line):
            return long_ads(chain([line], lines), number, gap)
        if JSON_START.match(line):
            return json_ads(chain([line], lines), gap)
        if XML_START.match(line):
            return xml_ads(chain([line], lines), gap)
        blank = blank and line.isspace()
    raise UsageError("it is empty" if blank else "it has no ads; -long:new and tables are not read")


# Blank lines, comments, banners, log lines, commands and prompts.
TERMINAL_NOISE = re.compile(
    r"^\s*($|#|--|\*\*\*|All queues are empty|\d\d/\d\d/\d\d \d\d:)"
    r"|\bcondor_(status|q|history)\b|[$#>%]\s*$"
)

TOOL_WARNING = re.compile(r"\W*(\w+: )?(\w*warning|note)\b", re.IGNORECASE)
TOOL_FAILURE = re.compile(r"[][{},\s]*(-- Failed|[A-Z]+:\d+:)")  # as in CEDAR:6001:Failed to


class Gap:
    """Checks the lines between ads."""

    def __init__(self) -> None:
        self.in_warning = False  # a warning runs on to the next blank line or ad
        self.saw_failure = False  # anywhere, since a tool's errors can land inside an ad

    def allows(self, line: str) -> bool:
        starts_warning = TOOL_WARNING.match(line) or TOOL_FAILURE.match(line)
        self.in_warning = bool(line.strip() and (self.in_warning or starts_warning))
        return self.in_warning or bool(TERMINAL_NOISE.search(line))


def long_value(text: str) -> Any:
    if re.fullmatch(r"-?[0-9]+", text):  # ClassAds would read an integer that overflows as 0
        return int(text) if len(text) < 19 else float(text)
    if re.fullmatch(r'(?s)".*"', text) and not re.search(r'(?<!\\)"', text[1:-1]):
        return text[1:-1].replace('\\"', '"')  # the only escape that -long has
    expression = Expression(text.replace("\\", "\\\\").replace('\\\\"', '\\"'))
    return {"true": True, "false": False}.get(text.lower(), expression)


OPEN_STRING = re.compile(r'"(\\"|[^"])*(?<!.")')  # -long does not escape a line break in a string


def long_ads(lines: Iterable[str], first_number: int, gap: Gap) -> Iterator[Ad]:
    attributes: dict[str, str] = {}
    name, continued = "", list[str]()  # the further lines of that attribute's string
    for number, line in enumerate(chain(lines, ["\n"]), first_number):
        attribute = ATTRIBUTE_LINE.match(line)
        if not attribute and line.endswith("\n") and line.strip():
            so_far = f'"{continued[-1]}' if continued else attributes.get(name, "")
            if OPEN_STRING.fullmatch(so_far):
                continued.append(line.rstrip())
                continue
        if continued:
            attributes[name], continued = "\n".join([attributes[name], *continued]), []
        if attribute and line.endswith("\n"):
            name = attribute[1].lower()
            if name == "mytype" and name in attributes:
                raise UsageError(f"two ads run together at line {number}")
            attributes[name] = attribute[2].strip()
            gap.in_warning = False
        elif len(line) >= MAX_AD_CHARS - 1:  # less a BOM
            raise UsageError(f"line {number} is {OVER_AD_LIMIT}")
        elif attribute or not gap.allows(line):
            fault = "is not 'Name = value'" if line.endswith("\n") else "is cut off"
            raise UsageError(f"line {number} {fault}")
        elif attributes and not line.lstrip().startswith("#"):
            yield Ad(attributes, long_value)
            attributes = {}


JSON_AD_START = re.compile(r"(?:^|[\[,}])[ \t]*{", re.MULTILINE)  # not a brace in a warning
DAMAGED_JSON = "its JSON is cut off or damaged, or it is in the -long:new form"
# Commas and brackets at the start of a line, but not a bracket that opens a word, as in a prompt.
JSON_PUNCTUATION = re.compile(r"^(?:[\s,\]]|\[(?![^\s\]]))*")


def is_in_list_after(between_ads: str, in_list: bool, gap: Gap) -> bool:
    """Check the text between two JSON ads, and return whether a list is open at its end."""
    gap.in_warning = False
    for line in between_ads.split("\n"):
        words = JSON_PUNCTUATION.sub("", line)
        for bracket in re.findall(r"[][]", line.removesuffix(words)):
            if in_list and bracket == "[":  # the list before this one was cut short
                raise UsageError(DAMAGED_JSON)
            in_list = bracket == "["
        if not gap.allows(words):
            raise UsageError(DAMAGED_JSON)
    return in_list


def json_ads(lines: Iterator[str], gap: Gap) -> Iterator[Ad]:
    """Yield the objects of a JSON list, or of several lists saved one after another."""
    pending, in_list = "", False
    while len(pending) < MAX_AD_CHARS and (more := "".join(islice(lines, 4096))):
        pending, end = pending + more, 0
        with suppress(ValueError):  # the rest of the ad may be yet to come
            while start := JSON_AD_START.search(pending, end):
                brace = start.end() - 1
                attributes, next_end = JSON_DECODER.raw_decode(pending, brace)
                in_list = is_in_list_after(pending[end:brace], in_list, gap)
                end = next_end
                yield json_ad(attributes)
        pending = pending[end:]
    if len(pending) >= MAX_AD_CHARS:
        raise UsageError(f"an ad is {OVER_AD_LIMIT}, or is damaged so that it has no end")
    if is_in_list_after(pending, in_list, gap) or JSON_AD_START.search(pending):
        raise UsageError(DAMAGED_JSON)


def unescaped(text: str) -> str:
    """Undo the escapes of -xml, which writes a string's bytes as C does."""

    def byte_of(escape: re.Match[bytes]) -> bytes:
        return escape[0].decode("unicode_escape").encode("latin-1")

    raw = re.sub(rb"\\([abfnrtv\\]|[0-3][0-7]{2})", byte_of, text.encode())
    return raw.decode(errors="surrogateescape")


def xml_value(element: Any) -> Any:
    text = element.text or ""
    if element.tag == "l":
        return [xml_value(item) for item in element]
    if element.tag == "c":
        return {a.get("n", ""): xml_value(a[0]) for a in element if len(a)}
    if element.tag in ("i", "r"):
        return long_value(text.strip())
    if element.tag == "s":
        return unescaped(text)
    if element.tag == "b":
        return element.get("v") == "t"
    return Expression({"e": text.strip(), "un": "undefined"}.get(element.tag, "error"))


# Tables for str.translate, which write a character as the byte that it stands for: \xNN.
UNDECODED = {0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)}  # bytes not in UTF-8
NOT_XML = UNDECODED | {byte: f"\\x{byte:02x}" for byte in range(0x20) if chr(byte) not in "\t\n\r"}


def xml_document_ads(lines: Iterable[str]) -> Generator[Ad, None, str]:
    """Yield the ads of one XML document, and return what follows it on its last line."""
    from xml.etree.ElementTree import TreeBuilder
    from xml.parsers import expat

    def refuse(*_: object) -> NoReturn:
        raise UsageError("its XML declares or uses entities, which are not read")

    builder, parser = TreeBuilder(), expat.ParserCreate()  # expat fetches no DTD by itself
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    top, size = builder.start("top", {}), 0
    with suppress(expat.ExpatError):
        for line in lines:
            inside, end, after = line.partition("</classads>")
            parser.Parse((inside + end).translate(NOT_XML), bool(end))
            size += len(line)
            while len(top) and len(top[0]) > (0 if end else 1):  # the last ad may be unfinished
                yield Ad({a.get("n", "").lower(): a[0] for a in top[0][0] if len(a)}, xml_value)
                del top[0][0]
                size = 0
            if end:
                return after
            if size > MAX_AD_CHARS:
                raise UsageError(f"an ad is {OVER_AD_LIMIT}")
    raise UsageError("its XML is cut off or damaged")


def xml_ads(lines: Iterator[str], gap: Gap) -> Iterator[Ad]:
    """Yield the ads of one or more XML documents, saved one after another."""
    for line in lines:
        while XML_START.match(line):
            line = yield from xml_document_ads(chain([line.lstrip()], lines))
            gap.in_warning = False
        if re.match(r"\s*<", line) or not gap.allows(line):
            raise UsageError("it has other text after its XML")


# ---- One ad's attributes, as checked values ------------------------------------------------------

NUMBERS = (int, float)


class Expression(str):
    """The text of a value that is not a plain number, string or boolean."""


class Ad:
    """One ad. A value that cannot be read is None, and its name goes in `invalid_attributes`.

    A missing attribute is None too, but is invalid only if it is read with `required=True`.
    """

    def __init__(
        self, attributes: dict[str, Any], parse: Callable[[Any], Any], classad: Any = None
    ) -> None:
        self.attributes = attributes  # by lower-cased name, and not yet parsed
        self.parse = parse
        self.classad = classad  # the same ad in the bindings, if it came from them
        self.invalid_attributes: list[str] = []

    def without_warnings(self) -> Ad:
        """Return the same ad, for reading values that get no warning if they are invalid."""
        return type(self)(self.attributes, self.parse, self.classad)

    def as_written(self, name: str) -> Any:
        """Return a plain value or an Expression, or None if the ad lacks the attribute."""
        key = name.lower()
        return self.parse(self.attributes[key]) if key in self.attributes else None

    def sources(self, *names: str, without: Collection[str] = ()) -> dict[str, str]:
        """Return these attributes, and all that they refer to, in ClassAd syntax."""
        sources: dict[str, str] = {}
        needed = {name.lower() for name in names}
        while needed := (needed & self.attributes.keys()).difference(sources, without):
            found = {
                key: classad_source(self.parse(self.attributes[key])) for key in sorted(needed)
            }
            sources |= found
            needed = names_in_all(found.values())
        return sources

    def evaluate(self, name: str, **replaced: float) -> Any:
        """Evaluate an attribute in this ad, with some values replaced. Undefined gives None."""
        import classad2

        source = ""
        if self.classad is None or replaced:
            numbers = {key: str(number) for key, number in replaced.items()}
            source = ad_source(self.sources(name) | numbers)
        try:
            value = (classad2.ClassAd(source) if source else self.classad).eval(name)
        except MemoryError:
            raise
        except Exception:  # bad syntax, or an expression that refers to itself
            return classad2.Value.Error
        return None if value is classad2.Value.Undefined else value

    def depends_on_target(self, name: str) -> bool:
        """Return whether an expression refers to the other ad of a match, and so has no value."""
        expression = self.as_written(name)
        if type(expression) is not Expression or expression.lower() == "undefined":
            return False
        names = names_in_all(self.sources(name).values())
        return any(word.startswith("target.") for word in names) or self.evaluate(name) is None

    def value(self, name: str, types: tuple[type, ...], required: bool = False) -> Any:
        """Return the attribute's value if it has one of these types."""
        value = self.as_written(name)
        if type(value) is Expression:
            value = self.evaluate(name)
        if type(value) in types:  # not isinstance, to which true and error are both integers
            return value
        if required or value is not None:
            self.invalid_attributes.append(name)
        return None

    def number(self, name: str, required: bool = False) -> Number:
        raw = self.attributes.get(name.lower())
        # A number from JSON, the usual case, needs no parsing.
        value: Number = raw if type(raw) in NUMBERS else self.value(name, NUMBERS, required)
        if not value or 1 / MAX_NUMBER <= value <= MAX_NUMBER:
            return value
        self.invalid_attributes.append(name)
        return None

    def count(self, name: str, required: bool = False) -> Number:
        """Read a number of jobs or slots, which must be whole."""
        value = self.number(name, required)
        if value is None or value == int(value):
            return value
        self.invalid_attributes.append(name)
        return None

    def first_number(self, *names: str, required: bool = False) -> Number:
        """Return the value of the first of these attributes that has one."""
        for name in names:
            if (value := self.number(name, required and name == names[-1])) is not None:
                return value
        return None

    def amount_left(self, name: str, required: bool = False) -> Number:
        """Read a slot's resource. A parent's jobs can hold more disk or memory than it now has."""
        value = self.as_written(name)
        is_overdrawn = type(value) in NUMBERS and -MAX_NUMBER <= value < 0
        if is_overdrawn and name in ("Disk", "Memory") and self.flag("PartitionableSlot"):
            return 0
        return self.number(name, required)

    def number_or_zero(self, name: str) -> Number:
        """Read a count that ads leave out when it is 0."""
        value = self.number(name)
        return value if name.lower() in self.attributes else 0

    def sum_of_list(self, name: str, length: float) -> Number:
        """Return the sum of a list of that many valid numbers, else None."""
        values = self.without_warnings().value(name, (list,))
        if values is None or not set(map(type, values)).issubset(NUMBERS):
            return None
        is_valid = len(values) == length and min(values) >= 0 and sum(values) <= MAX_NUMBER
        return sum(values) if is_valid else None

    def seconds_between(self, start: str, end: str, required: bool = False) -> Number:
        """Return `end` less `start`, but at least 0, since two hosts' clocks may disagree."""
        first, last = self.number(start, required), self.number(end, required)
        return None if first is None or last is None else max(last - first, 0)

    def text(self, name: str, required: bool = False) -> str:
        """Return a string, or "". Bytes that are not UTF-8 become escapes."""
        text: str = self.value(name, (str,), required) or ""
        return text if text.isascii() else text.translate(UNDECODED)

    def flag(self, name: str) -> bool:
        return self.value(name, (bool,)) or False


# Every reading of an expression's text goes by these tokens, so a string is never taken for a name.
TOKEN = re.compile(
    r"""
    "(?:\\.|[^"\\])*" | \d[\w.]*
    | (?P<scope> (?:my|target)\. )? (?P<name> \w+ | '(?:\\.|[^'\\])*' )
      (?P<call> \s*\( (?P<no_arguments> \s*\) )? )?
    | =[?!]= | && | \|\| | \S
    """,
    re.IGNORECASE | re.VERBOSE,
)


@lru_cache(maxsize=4096)
def names_in(source: str) -> frozenset[str]:
    """Return an expression's names in lower case: for TARGET.A + f(B), a, target.a, f( and b."""
    names = set()
    for scope, name, call, _ in TOKEN.findall(source.lower()):
        names |= {f"{name}("} if call else {name, scope + name}
    return frozenset(names - {""})


def names_in_all(sources: Iterable[str]) -> set[str]:
    return set().union(*map(names_in, sources))


def classad_source(value: Any) -> str:
    """Write a value in ClassAd syntax."""
    if type(value) in (Expression, bool):
        return str(value)
    if type(value) is list:
        return "{" + ", ".join(classad_source(json_value(item)) for item in value) + "}"
    if type(value) is dict:
        return ad_source({name: classad_source(json_value(item)) for name, item in value.items()})
    if type(value) is str:
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return json.dumps(value)


def may_be_one_of(expression: str, names: Collection[str]) -> str:
    """Return a constraint that passes at least the ads where the expression is one of the names.

    The bindings rewrite escapes on the way to a daemon, so no quoting keeps an odd name as text.
    With such a name every ad passes, and the caller must choose among them.
    """
    if not all(re.fullmatch(r"[\w.+-]*", name, re.ASCII) for name in names):
        return "true"
    if len(names) == 1:  # a daemon evaluates this faster than a list
        return f"{expression} == {classad_source(*names)}"
    return f"member({expression}, {classad_source(sorted(names))})"


def ad_source(sources: Mapping[str, str]) -> str:
    return "[" + "; ".join(f"{name} = ({source})" for name, source in sources.items()) + "]"


def json_value(value: Any) -> Any:
    if type(value) is str and value.startswith("/Expr(") and value.endswith(")/"):
        return Expression(value[len("/Expr(") : -len(")/")])
    return Expression("undefined") if value is None else value


def json_ad(attributes: dict[str, Any]) -> Ad:
    return Ad({name.lower(): value for name, value in attributes.items()}, json_value)


JSON_DECODER = json.JSONDecoder(strict=False)  # HTCondor does not escape every control character


def json_text(classad: Any) -> str:
    """Get a whole ClassAd in one call, which is faster than one call for each attribute."""
    try:
        return str(classad.printJson())
    except UnicodeDecodeError as error:
        return error.object.decode(errors="surrogateescape")


def downloaded_ad(classad: Any, text: str = "") -> Ad:
    """`text` is the ad's json_text, if the caller has it already."""
    ad = json_ad(JSON_DECODER.decode(text or json_text(classad)))
    ad.classad = classad
    return ad


def attributes_read_by(read: Callable[[Ad], object]) -> list[str]:
    """Return the projection for a query: the attributes that `read` looks for in an empty ad."""
    names = set()

    class EmptyAd(Ad):
        def value(self, name: str, types: tuple[type, ...], required: bool = False) -> None:
            names.add(name)

    read(EmptyAd({}, json_value))
    return sorted(names)


# ---- What a slot's ad says -----------------------------------------------------------------------
# Each constraint stands above its rule in Python, and must let through every slot for which that
# rule matters. The collector evaluates it on every ad, so it rejects a busy slot in few steps.


class Allocation(NamedTuple):
    """What a partitionable slot says about its dynamic slots."""

    dynamic_slots: Number
    in_use: Resources = Resources()
    from_lists: tuple[bool, ...] = (False,) * 4  # for each resource; else it is by subtraction
    needs_busy_ads: bool = False  # its busy dynamic slots cannot be counted from it


def needs_busy_ads(slot: Slot) -> bool:
    return slot.allocation is not None and slot.allocation.needs_busy_ads


# What holds a slot's cores: their key in the record's `cores`.
Use = Literal["claimed", "available", "stranded", "draining", "unavailable", "backfill"]


class Slot(NamedTuple):
    """One slot, or several that are alike."""

    names: tuple[str, ...]  # each Name, up to the @
    startd: str  # the rest of the Name
    started_at: Number  # when that startd started
    last_heard: Number
    machine: str
    domain: str
    site: str
    state: str
    activity: str
    use: Use
    size: Resources  # of one slot as read; of all its copies once they are counted
    is_dynamic: bool
    is_rolled_up: bool
    taken_from_parent: Resources  # more than its size if it is broken
    allocation: Allocation | None  # only of a partitionable slot
    weight_is_cores: bool
    underused: bool | None  # None if its load was not asked for, or not given
    startd_load: Number  # of all the jobs under its startd
    invalid_attributes: Sequence[str]
    copies: int = 1  # how many slots it stands for, once they are counted


RESOURCE_ATTRIBUTES = ("Cpus", "Memory", "Disk", "GPUs")

SLOT_ATTRIBUTES = """
    Name Machine State Activity Cpus Memory Disk GPUs CloudSite GLIDEIN_Site BackfillSlot Draining
    Offline PartitionableSlot DynamicSlot PslotRollupInformation NumDynamicSlots TotalSlotCpus
    TotalSlotMemory TotalSlotDisk TotalSlotGPUs ChildDisk DaemonStartTime LastHeardFrom SlotWeight
""".split()

LOAD_ATTRIBUTES = "CondorLoadAvg TotalCondorLoadAvg EnteredCurrentActivity".split()
# These are large: the collector sends an expression with every attribute that it refers to.
COSTLY_ATTRIBUTES = "Start Requirements Healthy ChildCpus ChildMemory ChildGPUs".split()


def read_slot(ad: Ad, detail: bool) -> Slot:
    name, _, startd = ad.text("Name", required=True).lower().partition("@")
    machine = ad.text("Machine", required=True).lower()
    domain = escape_and_truncate(domain_of(machine))
    site = ad.text("CloudSite") or ad.text("GLIDEIN_Site")
    state, activity = read_word(ad, "State"), read_word(ad, "Activity")
    size = Resources(
        ad.number("Cpus", required=True),
        ad.amount_left("Memory", required=True),
        ad.amount_left("Disk", required=True),
        ad.number_or_zero("GPUs"),
    )
    partitionable = ad.flag("PartitionableSlot")
    use = core_use(ad, state, size, partitionable)
    allocation = read_allocation(ad, size, use, bool(name)) if partitionable else None
    dynamic = ad.flag("DynamicSlot")
    has_parent = not partitionable and ad.flag("PslotRollupInformation")
    taken = size
    if dynamic and size.cores == 0:  # a broken slot shows its size only in its totals
        totals = (ad.number(f"TotalSlot{name}") for name in RESOURCE_ATTRIBUTES)
        taken = Resources(*(whole or part for whole, part in zip(totals, size)))
    return Slot(
        names=(name,),
        startd=startd or machine,
        started_at=ad.number("DaemonStartTime"),
        last_heard=ad.number("LastHeardFrom"),
        machine=machine,
        domain=domain,
        site=escape_and_truncate(site.lower()) or domain,
        state=state,
        activity=activity,
        use=use,
        size=size,
        is_dynamic=dynamic or has_parent,
        is_rolled_up=is_rolled_up(dynamic, has_parent, activity, use),
        taken_from_parent=taken,
        allocation=allocation,
        weight_is_cores=weight_is_cores(ad, size, allocation),
        underused=is_underused(ad, size.cores) if detail and activity == "busy" else None,
        startd_load=ad.number("TotalCondorLoadAvg") if detail else None,
        invalid_attributes=ad.invalid_attributes,
    )


MAX_WORD_BYTES = 24  # a state or an activity


def read_word(ad: Ad, name: str) -> str:
    return escape_and_truncate(ad.text(name, required=True).lower() or "unknown", MAX_WORD_BYTES)


SLOT_NAME = re.compile(r'\n  "Name": "([\w.-]+)@')


def read_downloaded_slots(classads: Iterable[Any], detail: bool) -> Iterator[Slot]:
    """Read static slots that differ only in their names once, since a machine's are alike."""
    static: dict[str, tuple[Slot, list[str]]] = {}
    for classad in classads:
        text = json_text(classad)
        name = SLOT_NAME.search(text)
        rest = text.replace(name[0], "", 1) if name else ""
        if name and rest in static:
            static[rest][1].append(sys.intern(name[1].lower()))
            continue
        slot = read_slot(downloaded_ad(classad, text), detail)
        # An expression that refers to the name can make such slots differ.
        if name and not (slot.is_dynamic or slot.allocation or "name" in rest.lower()):
            static[rest] = slot, list(slot.names)
        else:
            yield slot
    yield from (slot._replace(names=tuple(names)) for slot, names in static.values())


def domain_of(machine: str) -> str:
    """Return a host's domain. The monitor applies the same rule to its jobs' hosts."""
    host = machine.rpartition("@")[2].strip().lower()
    _, dot, domain = host.partition(".")
    return domain if dot else host.rstrip("0123456789") or host


STRANDED_BELOW_MIB = 512  # too little memory for a typical job


def core_use(ad: Ad, state: str, size: Resources, partitionable: bool) -> Use:
    if ad.flag("BackfillSlot"):
        return "backfill"
    if state == "claimed":
        return "claimed"
    if state == "drained" or ad.flag("Draining"):
        return "draining"
    if state != "unclaimed" or ad.flag("Offline") or (size.cores != 0 and takes_no_job(ad)):
        return "unavailable"
    starved = size.memory_mib is not None and size.memory_mib < STRANDED_BELOW_MIB
    return "stranded" if partitionable and (starved or size.disk_kib == 0) else "available"


NOT_ROLLED_UP = '(DynamicSlot && PslotRollupInformation ? Activity : 0) =!= "Busy" || BackfillSlot'


def is_rolled_up(is_dynamic: bool, has_parent: bool, activity: str, use: Use) -> bool:
    """Return whether this is a busy dynamic slot, which is counted from its parent."""
    return is_dynamic and has_parent and activity == "busy" and use != "backfill"


UNDERUSED_BELOW_LOAD = 0.5  # per core
SETTLING_SECONDS = 120  # a load average says nothing about a job younger than this

MAY_BE_UNDERUSED = (
    f"(CondorLoadAvg >= {UNDERUSED_BELOW_LOAD} * Cpus"
    f" || LastHeardFrom - EnteredCurrentActivity < {SETTLING_SECONDS}) =!= true"
)


def is_underused(ad: Ad, cores: Number) -> bool | None:
    """Return whether a busy slot's load is low, or None if the ad does not say."""
    busy_for = ad.seconds_between("EnteredCurrentActivity", "LastHeardFrom")
    if busy_for is not None and busy_for < SETTLING_SECONDS:
        return False
    load = ad.number("CondorLoadAvg")
    if load is None or cores is None:
        return None
    if load >= UNDERUSED_BELOW_LOAD * cores:
        return False
    return None if busy_for is None else True


UPDATE_SECONDS = 300  # how often a startd sends a slot's ad again

# The collector has no flatten, so this lets some open slots through. It evaluates a policy at its
# own time, which for an overdue ad is past the times that takes_no_job tries.
MAY_TAKE_NO_JOB = f"""
    (Start ?: true) =!= true || (Requirements ?: true) =!= true || Healthy == false
    || regexp("(^|@)[(]*undefined[)]*(@|$)", strcat(unparse(Start), "@", unparse(Requirements)))
    || (time() - LastHeardFrom > {UPDATE_SECONDS} && unparse(Start) != "true")
"""


def takes_no_job(ad: Ad) -> bool:
    """Return whether the slot's policy is false whatever the job."""
    for policy in ad.as_written("Requirements"), ad.as_written("Start"):
        if policy == 0 or type(policy) is str:  # a string gives the reason
            return True
        if type(policy) is Expression and policy.strip("()").lower() in ("error", "undefined"):
            return True
    if ad.as_written("Healthy") is not None and ad.evaluate("Healthy") == 0:
        return True
    # A slot that has run out of a resource is not closed, but full or stranded.
    ignored = "withinresourcelimits", "currenttime"
    sources = ad.sources("Requirements", "Start", without=ignored)
    source, reads_clock = ad_source(sources), names_in_all(sources.values()) & CLOCKS
    if reads_clock and (heard := ad.without_warnings().number("LastHeardFrom")):
        # It may open before its next ad is due, as after a warm-up.
        return is_always_false(source, heard) and is_always_false(source, heard + UPDATE_SECONDS)
    return is_always_false(source, None)


CLOCKS = {"time(", "currenttime"}
DEPENDS_ON_HOST = re.compile(r"(random|eval\w*|usermap|userhome|\w+time)\(")


def without_this_host(source: str, clock: Number) -> str:
    """Set the clock, and give an unknown argument to each call whose value depends on the host."""

    def replacement(token: re.Match[str]) -> str:
        text = token[0].lower().replace(" ", "")
        if text in ("time()", "currenttime", "my.currenttime"):
            return str(clock or "Unknown")
        if token["call"] and DEPENDS_ON_HOST.match(text):
            return f"{token['name']}(Unknown{')' if token['no_arguments'] else ', '}"
        return token[0]

    return TOKEN.sub(replacement, source)


@lru_cache(maxsize=1024)
def is_always_false(source: str, clock: Number) -> bool:
    """Unlike eval, flatten leaves open whatever a job could supply, and any call that needs it."""
    import classad2

    try:
        classad = classad2.ClassAd(without_this_host(source, clock))
    except (ValueError, classad2.ClassAdException):  # bad syntax
        return False
    for name in "Requirements", "Start":
        with suppress(ValueError, classad2.ClassAdException):  # a circle
            value = classad.flatten(classad2.ExprTree(name))
            if type(value) in (bool, int, float) and not value:
                return True
    return False


MAY_NEED_CHILD_LISTS = """
    NumDynamicSlots > 0 && (
        TotalSlotCpus >= Cpus && TotalSlotMemory >= Memory
        && (TotalSlotGPUs =?= 0 || ChildGPUs =?= undefined
            || TotalSlotGPUs - GPUs == sum(ChildGPUs))
    ) =!= true
"""


def allocated_resource(ad: Ad, name: str, left: Number, slots: float) -> tuple[Number, bool]:
    """Return what the dynamic slots hold of one resource, and whether a Child... list gave it."""
    # Subtraction is wrong when something else fills the disk, or a GPU is taken offline.
    if name in ("Disk", "GPUs") and (listed := ad.sum_of_list(f"Child{name}", slots)) is not None:
        return listed, True
    whole = ad.number(f"TotalSlot{name}")
    if whole is None and name == "GPUs" and left == 0:
        whole = 0
    if whole is not None and left is not None and (whole >= left or name == "Disk"):
        return max(whole - left, 0), False  # free disk is measured anew, and can grow
    if (listed := ad.sum_of_list(f"Child{name}", slots)) is None and left is not None:
        ad.invalid_attributes.append(f"TotalSlot{name}")
    return listed, True


def read_allocation(ad: Ad, left: Resources, use: Use, has_name: bool) -> Allocation:
    rolls_up = ad.flag("PslotRollupInformation")
    slots = ad.count("NumDynamicSlots", required=rolls_up) if has_name else None
    # A backfill parent also shrinks with the primary slot's jobs, so it cannot be subtracted.
    if use == "backfill" or not slots:
        in_use = Resources(0, 0, 0, 0) if slots == 0 and use != "backfill" else Resources()
        return Allocation(
            slots, in_use, needs_busy_ads=slots is None and rolls_up and use != "backfill"
        )
    resources = zip(RESOURCE_ATTRIBUTES, left)
    sums, from_lists = zip(*[allocated_resource(ad, *resource, slots) for resource in resources])
    return Allocation(slots, Resources(*sums), from_lists, needs_busy_ads=rolls_up and None in sums)


NEEDS_COSTLY_ATTRIBUTES = f"""
    Activity =!= "Busy" && (
        (State == "Unclaimed" && Cpus =!= 0 && ({MAY_TAKE_NO_JOB})) =?= true
        || {MAY_NEED_CHILD_LISTS}
    )
"""


def weight_is_cores(ad: Ad, size: Resources, allocation: Allocation | None) -> bool:
    """Return False if the slot shows that SLOT_WEIGHT is not cores."""
    if ad.as_written("SlotWeight") in (None, "Cpus"):
        return True
    cores, memory = size.cores, size.memory_mib
    if not cores and allocation and allocation.dynamic_slots:
        # A full machine's busy slots are not downloaded, so weigh one of their mean size.
        cores, memory, _, _ = allocation.in_use.times(1 / allocation.dynamic_slots)
    if not cores:
        return True
    weight = ad.evaluate("SlotWeight", cpus=cores, memory=memory or 0)
    return type(weight) not in NUMBERS or weight == 0 or math.isclose(weight, cores)


# ---- What the ads of schedds, submitters and negotiators say -------------------------------------


def count_requeued(ad: Ad, prefix: str) -> float:
    """Count the exits after which the job was still in the queue."""
    ways = "ShouldRequeue", "ExitException", "NotStarted"
    return known_total(ad.count(f"{prefix}Jobs{way}") for way in ways)


MIN_JOBS_FOR_A_LENGTH = 10
MIN_TURNOVER_JOBS = 3  # fewer give no rate
MIN_SHARE_OF_PREDICTED = 1 / 3  # if the window shows fewer exits, today's jobs are longer


def mean_job_seconds(ad: Ad, prefix: str) -> Number:
    """Return the running time for each job that left the queue. It includes requeued runs."""
    # A run that ends in a hold or a removal held its slot too, and counts as badput.
    seconds = total(ad.number(f"{prefix}JobsAccum{kind}Time") for kind in ("Running", "Badput"))
    jobs = (ad.count(f"{prefix}JobsExited") or 0) - count_requeued(ad, prefix)
    return seconds / jobs if seconds and jobs >= MIN_JOBS_FOR_A_LENGTH else None


OFFERS_FEW_FROM = (25, 11)  # earlier versions offer the negotiator every job
UPLOADS_PER_OFFER, USUAL_MAX_UPLOADS = 5, 100
LIMITS_SET_AFTER_SECONDS = 60  # a new schedd advertises 0 for both limits, usually for 10 s


def count_offers(ad: Ad) -> int | None:
    """Return how many of an account's jobs the schedd offers in a cycle, or None for all."""
    version = version_in(ad.text("CondorVersion"))
    uploads, downloads = (ad.count(f"TransferQueueMax{way}loading") for way in ("Up", "Down"))
    age = ad.seconds_between("DaemonStartTime", "LastHeardFrom")
    is_unset = uploads == downloads == 0 and age is not None and age < LIMITS_SET_AFTER_SECONDS
    offers = int(USUAL_MAX_UPLOADS if uploads is None or is_unset else uploads) // UPLOADS_PER_OFFER
    return offers if offers and version >= OFFERS_FEW_FROM else None


class Schedd:
    def __init__(self, ad: Ad) -> None:
        self.invalid_attributes = ad.invalid_attributes
        self.name = escape_and_truncate(ad.text("Name", required=True))
        self.running = ad.count("TotalRunningJobs", required=True)
        self.idle = ad.count("TotalIdleJobs", required=True)
        self.held = ad.count("TotalHeldJobs", required=True)
        self.unmaterialized = ad.number_or_zero("JobsUnmaterialized")
        self.location = {name: ad.text(name) for name in ("MyAddress", "CondorVersion")}

        hints = ad.without_warnings()  # without one of these, a rule about waits is skipped
        self.last_heard = hints.number("LastHeardFrom")
        self.started_at = hints.number("DaemonStartTime")
        in_any_state = hints.count("TotalJobAds")
        self.has_no_jobs = self.running == self.idle == self.held == 0 and not in_any_state
        shadows, limit = hints.count("ShadowsRunning"), hints.count("MaxJobsRunning")
        curbed = bool(hints.value("CurbMatchmaking", (bool, int)))
        self.at_limit = curbed or (shadows is not None and limit is not None and shadows >= limit)
        self.offers_per_cycle = count_offers(hints)
        self.window = hints.count("RecentStatsLifetime") or 0  # the seconds that Recent... covers
        self.starts = hints.count("RecentJobsStarted")
        self.exits = hints.count("RecentJobsExited")
        self.requeued = count_requeued(hints, "Recent")
        recent_length, length = mean_job_seconds(hints, "Recent"), mean_job_seconds(hints, "")
        self.job_seconds = recent_length or length
        no_slot = (hints.count(f"Total{kind}JobsRunning") for kind in ("Scheduler", "Local"))
        self.slot_jobs = max((self.running or 0) - known_total(no_slot), 0)

    def turnover(self, now: Number) -> Number:
        """Return how many jobs left the queue and made room for another, within the window."""
        if self.starts is None or self.exits is None or not self.window:
            return None
        if is_silent(self.last_heard, now):
            return None
        # The lesser, because a pool that has just filled has many starts and no turnover.
        return min(self.starts, max(self.exits - self.requeued, 0))

    def starts_per_hour(self, now: Number) -> Number:
        turnover = self.turnover(now)
        return None if turnover is None else turnover * 3600 / self.window

    def rate_here(self, running_here: float, now: Number) -> float:
        """Return its hourly starts in this pool: by its jobs' length, unless too few have ended."""
        if (turnover := self.turnover(now)) is None or not running_here:
            return 0
        if length := self.job_seconds:
            predicted = self.slot_jobs * self.window / length
            if turnover + 1 >= MIN_SHARE_OF_PREDICTED * predicted:
                return running_here * 3600 / length
        if turnover < MIN_TURNOVER_JOBS:
            return 0
        # A schedd that flocks runs some of its jobs in other pools.
        return turnover * 3600 / self.window * running_here / max(running_here, self.slot_jobs)


def read_weight(ad: Ad, name: str, jobs: Number) -> Number:
    """Read a Weighted... attribute, which DedicatedScheduler lacks. With no jobs it is 0."""
    is_dedicated = ad.without_warnings().text("Name").partition("@")[0] == "DedicatedScheduler"
    if ad.as_written(name) is not None:  # it can add up requests, so an odd one is a user's doing
        ad = ad.without_warnings()
    weight = ad.number(name, required=bool(jobs) and not is_dedicated)
    return 0 if weight is None and jobs == 0 else weight


class Submitter:
    """One user's jobs on one schedd. A weight is slot weight, which is cores by default."""

    def __init__(self, ad: Ad) -> None:
        self.invalid_attributes = ad.invalid_attributes
        self.name = ad.text("Name", required=True)  # it names a user: never put it in the record
        self.schedd = escape_and_truncate(ad.text("ScheddName"))
        self.running = ad.count("RunningJobs", required=True)
        self.idle = ad.count("IdleJobs", required=True)
        self.held = ad.count("HeldJobs", required=True)
        self.running_weight = read_weight(ad, "WeightedRunningJobs", self.running)
        self.idle_weight = read_weight(ad, "WeightedIdleJobs", self.idle)
        hints = ad.without_warnings()
        self.last_heard = hints.number("LastHeardFrom")
        self.pool_tag: Text = hints.value("SubmitterTag", (str,))  # "" in its schedd's own pool

    def has_jobs(self) -> bool:
        """Its ad stays in the collector, with zeros, after its last job has gone."""
        return bool(self.running or self.idle or self.held or self.idle_weight)

    def with_counts(self, running: Number, idle: Number, held: Number, weight: Number) -> Submitter:
        """Return a copy with these jobs and this running weight. The rest of its ad stands."""
        changed = copy(self)
        changed.running, changed.idle, changed.held = running, idle, held
        changed.running_weight, changed.idle_weight = weight, None
        return changed


class AccountingAd:
    """An Accounting ad: a group or a user, as one negotiator sees it."""

    # Of the users, only those with a ceiling matter, and there can be thousands of others.
    CONSTRAINT = "IsAccountingGroup =?= true || Ceiling >= 0"

    def __init__(self, ad: Ad) -> None:
        self.name = ad.text("Name")
        self.is_group = ad.flag("IsAccountingGroup")
        self.negotiator = ad.text("NegotiatorName").lower()
        self.quota = ad.number("SubtreeQuota")
        self.own_quota = ad.number("EffectiveQuota")  # less its subgroups'
        self.surplus_policy = ad.text("SurplusPolicy").lower()
        self.ceiling = ad.number("Ceiling")  # -1, for no ceiling, is read as None
        self.used_weight = ad.number("WeightedResourcesUsed")
        self.last_heard = ad.first_number("LastHeardFrom", "LastUpdate")  # sent after each cycle


class User:
    """A user's Accounting ad. There is none before the user's first match."""

    def __init__(self, ad: Ad) -> None:
        self.name = ad.text("Name").lower()  # it names a user: never put it in the record
        self.group = ad.text("AccountingGroup")
        self.negotiator = ad.text("NegotiatorName").lower()
        self.priority = ad.number("Priority")  # the effective one; lower is better
        self.last_heard = ad.number("LastHeardFrom")


class Negotiator:
    def __init__(self, ad: Ad) -> None:
        self.name = ad.text("Name").lower()
        self.last_heard = ad.number("LastHeardFrom")
        self.started_at = ad.number("DaemonStartTime")
        self.cycle_end = ad.number("LastNegotiationCycleEnd0")
        self.cycle_seconds = ad.number("LastNegotiationCycleDuration0")
        self.cycle_period = ad.number("LastNegotiationCyclePeriod0")
        failed = ad.text("LastNegotiationCycleSubmittersFailed0")
        self.failed_submitters = {name.strip().lower() for name in failed.split(",")} - {""}


class Collector:
    def __init__(self, ad: Ad) -> None:
        self.last_heard = ad.number("LastHeardFrom")
        self.is_own = not ad.text("UpdatesHistory")  # which it adds to the ads that it is sent
        # Its own ad lacks DaemonStartTime for 900 s. Its age is renewed, but LastHeardFrom is not.
        age, aged_at = ad.number("MonitorSelfAge"), ad.number("MonitorSelfTime") or self.last_heard
        by_age = None if age is None or aged_at is None else aged_at - age
        self.started_at = ad.number("DaemonStartTime") or by_age


class Query(NamedTuple):
    """How to get one kind of ad, other than slots."""

    ad_type: str  # in the bindings' AdType
    my_type: str  # in a dump, lower-cased
    read: Callable[[Ad], Any]
    constraint: str = ""  # it only saves bytes: a dump is read without it


QUERIES: dict[Part, Query] = {
    "schedds": Query("Schedd", "scheduler", Schedd),
    "submitters": Query("Submitter", "submitter", Submitter),
    "accounting": Query("Accounting", "accounting", AccountingAd, AccountingAd.CONSTRAINT),
    "users": Query("Accounting", "accounting", User, "IsAccountingGroup =!= true"),
    "negotiators": Query("Negotiator", "negotiator", Negotiator),
    "collectors": Query("Collector", "collector", Collector),
}


RUNS_A_JOB = "Cpus =!= 0"  # a data slot has a JobStart and an account too, but no core
JobStart = tuple[str, float]  # the account of a slot's job, and when that job started
ACCOUNT_ATTRIBUTES = ("AccountingGroup", "RemoteUser")  # of a running job; the first one counts


def first_text(values: Iterable[Any]) -> str:
    return next((value for value in values if type(value) is str and value), "")


def account_in(classad: Any) -> str:
    """Return whose job a downloaded slot runs."""
    try:
        return first_text(map(classad.get, ACCOUNT_ATTRIBUTES))
    except UnicodeDecodeError as error:
        return error.object.decode(errors="backslashreplace")


def submitter_with_no_jobs(name: str = "", schedd: str = "") -> Submitter:
    counts = dict.fromkeys(["runningjobs", "idlejobs", "heldjobs"], 0)
    return Submitter(Ad({"name": name, "scheddname": schedd, **counts}, lambda plain: plain))


SILENT_AFTER_SECONDS = 660  # two missed updates


def is_silent(last_heard: Number, now: Number) -> bool:
    return now is not None and last_heard is not None and now - last_heard >= SILENT_AFTER_SECONDS


LEFTOVER_AFTER_SECONDS = 360  # a schedd sends its Submitter ads at least every 300 s


def schedds_by_name(schedds: list[Schedd]) -> dict[str, Schedd]:
    """Key them in lower case. Leave out namesakes, since no submitter can be traced to one."""
    named = grouped(schedds, lambda schedd: schedd.name.lower())
    return {name: alike[0] for name, alike in named.items() if name and len(alike) == 1}


def current_submitters(submitters: list[Submitter], schedds: list[Schedd]) -> list[Submitter]:
    """Empty each ad that its schedd has stopped sending, since it has no jobs for this pool."""
    heard = {name: schedd.last_heard for name, schedd in schedds_by_name(schedds).items()}

    def is_leftover(submitter: Submitter) -> bool:
        ours, schedds = submitter.last_heard, heard.get(schedd_of(submitter))
        return bool(ours and schedds and schedds - ours > LEFTOVER_AFTER_SECONDS)

    return [submitter_with_no_jobs() if is_leftover(s) else s for s in submitters]


def schedd_of(submitter: Submitter) -> str:
    return submitter.schedd.lower()


def running_jobs_of(submitters: Iterable[Submitter]) -> float:
    return known_total(submitter.running for submitter in submitters)


def total_waiting(amounts: list[Number], schedds: list[Schedd]) -> Number:
    """Add up the submitters' idle jobs or cores. With no submitter, only the schedds can say 0."""
    if not schedds or (not amounts and any(schedd.idle != 0 for schedd in schedds)):
        return None
    return total(amounts)


ROOT_GROUP = "<none>"  # in HTCondor
NO_GROUP = ""  # of a user who is in none
NO_GROUP_NAME = "other"  # in the record; a real group may have this name too


class GroupNames:
    """The pool's groups, which are matched in any case, and spelled as the pool spells them."""

    def __init__(
        self, accounting: list[AccountingAd], submitters: list[Submitter], ours: str | None
    ) -> None:
        advertised = sorted(a.name for a in accounting if a.is_group and a.name != ROOT_GROUP)
        prefixes = (re.match(r"(?i)(group_[^.@]+)\.", submitter.name) for submitter in submitters)
        guessed = sorted(prefix[1] for prefix in prefixes if prefix)
        self.spellings = {name.lower(): escape_and_truncate(name) for name in guessed + advertised}
        self.asked = ours.lower() if ours else ""
        self.account: Text = None  # that --group names, which is a group below its real one
        self.is_known = True
        self.meant: list[str] = []  # by a --group that is only the end of a name
        if ours and self.asked not in (*self.spellings, NO_GROUP_NAME):
            users = sorted({submitter.name.partition("@")[0] for submitter in submitters})
            if spelled := [user for user in users if user.lower() == self.asked]:
                self.account = escape_and_truncate(spelled[0])
            elif not advertised and any(is_within(user, ours) for user in users):
                self.spellings[self.asked] = escape_and_truncate(ours)  # the operator's word
            elif not self.is_misspelled(users):  # the collector forgets an account with no jobs
                self.account, self.is_known = escape_and_truncate(ours), False
            elif group := self.spellings.get(f"group_{self.asked}"):
                self.meant = [group]
            else:
                self.meant = [user for user in users if user.lower().endswith(f".{self.asked}")]

    def is_misspelled(self, users: list[str]) -> bool:
        """Return whether --group has a domain, or is only a part of a name that is known."""
        known = (f".{name}.".lower() for name in (*self.spellings, *users))
        is_part = any(f".{self.asked}." in name or f"group_{self.asked}." in name for name in known)
        lacks_prefix = f"group_{self.asked}".partition(".")[0] in self.spellings
        return is_part or lacks_prefix or "@" in self.asked

    def path_of(self, account: str) -> list[str]:
        """Return the groups of group.user@domain, from the top level down, or [NO_GROUP]."""
        name = user_of(account)
        prefixes = (name[: dot.start()] for dot in re.finditer(r"\.", name))
        path = [self.spellings[p] for p in prefixes if p in self.spellings] or [NO_GROUP]
        return [*path, self.account] if self.account and name == self.asked else path

    def group_of(self, account: str) -> str:
        return self.path_of(account)[-1]

    def our_groups(self) -> set[str]:
        """Return the groups that --group means, or none if it names no group or account."""
        name = self.account or self.spellings.get(self.asked)
        groups = {name} if name else set()
        return groups | {NO_GROUP} if self.asked == NO_GROUP_NAME else groups


def is_within(name: str, group: str) -> bool:
    """Return whether the name is that of the group, or of one of its subgroups."""
    return f"{name}.".lower().startswith(f"{group}.".lower())


ALL_USERS = "AllSubmittersAt@"  # starts the name of a schedd's one ad for all its users


def user_of(account: str) -> str:
    return account.partition("@")[0].lower()


def why_group_is_uncounted(survey: Survey, groups: Collection[str]) -> str:
    """Return why the Submitter ads cannot give the jobs of the --group, or "" if they can."""
    if not groups:
        return "the pool advertises no such group or account"
    if survey.submitters is None:
        return "no submitter ad could be read"
    if any(s.name.startswith(ALL_USERS) and s.has_jobs() for s in survey.submitters):
        return "a schedd sends one count for all its users"
    return ""


SMALL_GROUP_JOBS = 100  # a group that runs fewer starts too few in one window to show its pace
SMALL_GROUP_WINDOWS = 3


class YoungJobs:
    """Whose running jobs' ages are needed, and how far back, going by the collector's ads.

    The ages show each group's part of a schedd's rate, and whether the running jobs bear it out.
    """

    def __init__(self, survey: Survey, ours: str | None) -> None:
        submitters = current_submitters(survey.submitters or [], survey.schedds or [])
        names = GroupNames(survey.accounting or [], submitters, ours)
        self.members = grouped(submitters, lambda submitter: names.group_of(submitter.name))
        waiting = {group for group, some in self.members.items() if any(s.idle for s in some)}
        groups_on = defaultdict(set)
        for submitter in submitters:
            path = names.path_of(submitter.name)
            # An ad shows a start up to 300 s late, but the --group's schedds can show it at once.
            if submitter.running or (submitter.idle and names.our_groups().intersection(path)):
                groups_on[schedd_of(submitter)].add(path[-1])
        self.schedds = {  # that have a rate, and run the jobs of a group that waits
            name: schedd
            for name, schedd in schedds_by_name(survey.schedds or []).items()
            if schedd.rate_here(1, None) and groups_on[name] & waiting
        }
        self.window = max((schedd.window for schedd in self.schedds.values()), default=0)
        groups = set(chain(*(groups_on[name] for name in self.schedds)))
        self.small = {g for g in groups if running_jobs_of(self.members[g]) < SMALL_GROUP_JOBS}

    def windows_of(self, group: str) -> int:
        """Return over how many of a schedd's windows the group's ages are taken."""
        return SMALL_GROUP_WINDOWS if group in self.small else 1

    def constraint(self) -> str:
        young = f"JobStart >= time() - {self.window}"
        if not self.small:
            return young
        users = {user_of(member.name) for group in self.small for member in self.members[group]}
        user = 'splitUserName(AccountingGroup ?: RemoteUser ?: "")[0]'
        is_small = may_be_one_of(user, users | {""} if NO_GROUP in self.small else users)
        longer = SMALL_GROUP_WINDOWS * self.window
        return f"JobStart >= time() - {longer} && ({young} || {is_small})"


# ---- What a job's ad says ------------------------------------------------------------------------

USAGE_ATTRIBUTES = """
    JobStatus JobUniverse MaxHosts MinHosts RequestCpus CpusProvisioned RemoteWallClockTime
    RemoteUserCpu RemoteSysCpu CumulativeSuspensionTime Managed RoutedToJobId
""".split()

QUEUE_ATTRIBUTES = """
    RequestMemory RequestDisk MemoryProvisioned DiskProvisioned ServerTime EnteredCurrentStatus
    JobCurrentStartDate JobCurrentStartExecutingDate LastSuspensionTime NetworkIn NetworkOut
    NetworkInputMb NetworkOutputMb MachineAttrScalingFactorHEPSPEC060 RequestGPUs HoldReasonCode
    AutoClusterId LastRejMatchReason LastRejMatchTime JobMaterializeDate
""".split()

HISTORY_ATTRIBUTES = """
    LastJobStatus ExitCode ExitBySignal CumulativeRemoteUserCpu CumulativeRemoteSysCpu
    EnteredCurrentStatus CompletionDate LeaveJobInQueue
""".split()

JOB_STATUSES: dict[Number, str] = {
    1: "idle", 2: "running", 3: "removed", 4: "completed", 5: "held", 6: "transferring_output",
    7: "suspended", 9: "blocked", 10: "preparing",
}  # fmt: skip

GRID_UNIVERSE = 9
UNIVERSES_WITHOUT_A_SLOT = (7, GRID_UNIVERSE, 12)  # with scheduler and local
WANTS_A_SLOT = " && ".join(
    ["JobStatus == 1", *(f"JobUniverse =!= {n}" for n in UNIVERSES_WITHOUT_A_SLOT)]
)
HOLDS_A_LIMIT = "JobStatus == 2 && ConcurrencyLimits =!= undefined"


Rejection = Optional[tuple[float, bool]]  # when, and whether for a concurrency limit


class JobCategory(NamedTuple):
    """What decides the rows of the record that a job is counted in."""

    status: str  # of an ended job: completed, failed or removed
    bucket: str = ""  # of the time waited if idle, or of the wall time if running; "" if unknown
    multi_core: bool = False
    needs_slot: bool = True
    node_request: Resources | None = None  # of an idle job, without its disk
    autocluster: tuple[str, int] | None = None  # its schedd, and its id there
    rejection: Rejection = None
    hold_code: Number = None
    invalid_attributes: tuple[str, ...] = ()


class Amounts(NamedTuple):
    """What is added up over jobs."""

    jobs: Number = 1
    cores: Number = 0
    memory_mib: Number = 0
    disk_kib: Number = 0
    unsized_jobs: Number = 0
    core_seconds: Number = 0
    cpu_seconds: Number = 0
    stalled_jobs: Number = 0
    network_jobs: Number = 0
    input_mb: Number = None
    output_mb: Number = None
    hs06_jobs: Number = 0
    hs06_cores: Number = 0
    hs06_wall_seconds: Number = 0
    hs06_cpu_seconds: Number = 0


class Job(NamedTuple):
    """One job, or the sum of several jobs of one category."""

    category: JobCategory
    amounts: Amounts = Amounts()
    longest_wait: Number = None


class Usage(NamedTuple):
    cores: float
    wall_seconds: float
    cpu_seconds: float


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


def bucket_of(seconds: Number) -> str:
    return "" if seconds is None else next(b for b, limit in BUCKETS.items() if seconds < limit)


def needs_slot(ad: Ad) -> bool:
    return ad.number("JobUniverse") not in UNIVERSES_WITHOUT_A_SLOT


def is_routed(ad: Ad) -> bool:
    """Return whether a router made a copy of the job, whose status and usage this one mirrors."""
    if ad.as_written("Managed") in ("External", "ScheddDone"):
        return ad.number("JobUniverse") != GRID_UNIVERSE  # the grid manager sets those too
    # The router gives a job back to its schedd when it is removed.
    has_copy = ad.as_written("RoutedToJobId") is not None
    return has_copy and JOB_STATUSES.get(ad.number("JobStatus")) == "removed"


def count_nodes(ad: Ad) -> float:
    """A parallel job's request, and what it was given, are for each of its nodes."""
    return ad.first_number("MaxHosts", "MinHosts") or 1


def read_usage(ad: Ad, wall_seconds: Number, *prefixes: str) -> Usage | None:
    """Read the cores, and the CPU time under the first of these prefixes that the ad has."""
    if wall_seconds is None or not needs_slot(ad):
        return None
    cores = ad.first_number("CpusProvisioned", "RequestCpus", required=True)
    user = ad.first_number(*(f"{prefix}UserCpu" for prefix in prefixes), required=True)
    system = ad.first_number(*(f"{prefix}SysCpu" for prefix in prefixes))
    if cores is None or user is None:
        return None
    return Usage(cores * count_nodes(ad), wall_seconds, user + (system or 0))


def current_run_seconds(ad: Ad) -> Number:
    """Return how long the job has run since its last start, less any time suspended."""
    executing = ad.number("JobCurrentStartExecutingDate")
    if executing is None or executing < (ad.number("JobCurrentStartDate") or 0):
        return None  # its input is still being transferred
    suspended = ad.number("CumulativeSuspensionTime") or 0
    if suspended and ad.number("RemoteWallClockTime"):
        return None  # the ad does not say in which of its runs it was suspended
    if (now := ad.number("ServerTime", required=True)) is None:
        return None
    suspended_since = ad.number("LastSuspensionTime") or 0
    until = suspended_since if suspended_since >= executing else now
    return max(until - executing - suspended, 0)


def read_request(ad: Ad, resource: str, running: bool) -> Number:
    """Read one node's request. If it depends on the machine, only a running job has a value.

    Its user wrote it, so an odd one gives no warning.
    """
    name, hints = f"Request{resource}", ad.without_warnings()
    value = None if ad.depends_on_target(name) else hints.number(name)
    return hints.number(f"{resource}Provisioned") if value is None and running else value


def read_node_request(ad: Ad, running: bool) -> Resources:
    cores, memory, disk = (read_request(ad, name, running) for name in ("Cpus", "Memory", "Disk"))
    wants_gpus = not running and ad.as_written("RequestGPUs") not in (None, "undefined")
    return Resources(cores, memory, disk, read_request(ad, "GPUs", running) if wants_gpus else 0)


def requested_amounts(ad: Ad, node_request: Resources) -> Amounts:
    cores, memory, disk, _ = node_request.times(count_nodes(ad))
    is_unsized = None in node_request
    return Amounts(cores=cores, memory_mib=memory, disk_kib=disk, unsized_jobs=is_unsized)


STALLED_AFTER_SECONDS = 3600  # CPU counters reach the schedd every 900 s, so young jobs read low
STALLED_BELOW_EFFICIENCY = 0.1


def read_running_job(ad: Ad) -> Job:
    received = ad.first_number("NetworkInputMb", "NetworkIn")
    sent = ad.first_number("NetworkOutputMb", "NetworkOut")
    request = read_node_request(ad, running=True) if needs_slot(ad) else Resources(0, 0, 0, 0)
    amounts = requested_amounts(ad, request)._replace(
        network_jobs=received is not None or sent is not None, input_mb=received, output_mb=sent
    )
    if not (usage := read_usage(ad, current_run_seconds(ad), "Remote")):
        return Job(JobCategory("running", needs_slot=needs_slot(ad)), amounts)
    cores, wall, cpu = usage
    hs06 = ad.number("MachineAttrScalingFactorHEPSPEC060") or 0
    amounts = amounts._replace(
        core_seconds=cores * wall,
        cpu_seconds=cpu,
        stalled_jobs=wall > STALLED_AFTER_SECONDS and cpu < STALLED_BELOW_EFFICIENCY * cores * wall,
        hs06_jobs=hs06 > 0,
        hs06_cores=hs06 * cores,
        hs06_wall_seconds=hs06 * cores * wall,
        hs06_cpu_seconds=hs06 * cpu,
    )
    return Job(JobCategory("running", bucket_of(wall), multi_core=cores > 1), amounts)


def read_rejection(ad: Ad) -> Rejection:
    reason, when = ad.text("LastRejMatchReason").lower(), ad.number("LastRejMatchTime")
    return (when or 0, "concurrency limit" in reason) if reason else None


def is_at_concurrency_limit(rejections: Iterable[Rejection]) -> bool:
    """The negotiator tries one job of an autocluster, and its last answer holds for them all."""
    _, at_limit = max(filter(None, rejections), default=(0, False))
    return at_limit


def seconds_waited(ad: Ad) -> Number:
    """A job that was materialized late inherits its cluster's EnteredCurrentStatus."""
    idle_for = ad.seconds_between("EnteredCurrentStatus", "ServerTime", required=True)
    age = ad.seconds_between("JobMaterializeDate", "ServerTime")
    return idle_for if idle_for is None or age is None else min(idle_for, age)


def read_idle_job(ad: Ad) -> Job:
    waited = seconds_waited(ad)
    if not needs_slot(ad):
        return Job(JobCategory("idle", bucket_of(waited), needs_slot=False), Amounts(), waited)
    request = read_node_request(ad, running=False)
    category = JobCategory("idle", bucket_of(waited), node_request=request._replace(disk_kib=None))
    return with_rejection(Job(category, requested_amounts(ad, request), waited), ad)


def with_rejection(job: Job, ad: Ad) -> Job:
    schedd = ad.text("GlobalJobId").partition("#")[0]  # only a dump has it
    number = ad.value("AutoClusterId", (int,))
    autocluster = None if number is None or number < 0 else (schedd, number)
    category = job.category._replace(autocluster=autocluster, rejection=read_rejection(ad))
    return job._replace(category=category)


def read_job(ad: Ad) -> Job:
    status = JOB_STATUSES.get(ad.number("JobStatus", required=True), "unknown")
    if status == "idle":
        job = read_idle_job(ad)
    elif status == "running":
        job = read_running_job(ad)
        job = with_rejection(job, ad) if read_rejection(ad) else job  # it took that along
    elif status == "held":
        job = Job(JobCategory(status, hold_code=ad.number("HoldReasonCode")))
    else:
        job = Job(JobCategory(status))
    if ad.invalid_attributes:
        category = job.category._replace(invalid_attributes=tuple(ad.invalid_attributes))
        return job._replace(category=category)
    return job


def read_ended_job(ad: Ad) -> Job:
    status, last_status = ad.number("JobStatus", required=True), ad.number("LastJobStatus")
    if JOB_STATUSES.get(status) == "removed" and JOB_STATUSES.get(last_status) != "completed":
        ending = "removed"
    else:
        failed = ad.value("ExitCode", (int,)) or ad.flag("ExitBySignal")
        ending = "failed" if failed else "completed"
    # RemoteWallClockTime covers every run, so the CPU time must too. A job that never ran has none.
    wall = ad.number("RemoteWallClockTime", required=ending != "removed") or None
    if wall:
        wall = max(wall - (ad.number("CumulativeSuspensionTime") or 0), 0)
    if usage := read_usage(ad, wall, "CumulativeRemote", "Remote"):
        core_seconds = usage.cores * usage.wall_seconds
        amounts = Amounts(core_seconds=core_seconds, cpu_seconds=usage.cpu_seconds)
    elif ad.invalid_attributes:
        amounts = Amounts(core_seconds=None, cpu_seconds=None)
    else:
        amounts = Amounts()
    return Job(JobCategory(ending), amounts)


def add_amounts(jobs: Iterable[Job]) -> Amounts:
    amounts = [job.amounts for job in jobs] or [Amounts(jobs=0)]
    return Amounts(*map(total, zip(*amounts)))


def job_count(jobs: Iterable[Job]) -> float:
    """Not len(), since one Job can be the sum of several."""
    return known_total(job.amounts.jobs for job in jobs)


def longest_wait(jobs: Iterable[Job | IdleKind]) -> Number:
    return max((job.longest_wait for job in jobs if job.longest_wait is not None), default=None)


JOBS_PER_BATCH = 2000  # kept in memory before they are added up


def add_up_by_category(jobs: Iterable[Job]) -> list[Job]:
    """Add up the jobs as they are read, since there are too many to keep or send."""
    sums: dict[JobCategory, Job] = {}
    for batch in batches(jobs, JOBS_PER_BATCH):
        for category, alike in grouped(batch, lambda job: job.category).items():
            if category in sums:
                alike.append(sums[category])
            sums[category] = Job(category, add_amounts(alike), longest_wait(alike))
    return list(sums.values())


# ==== 4. Summarise: pure functions from a Survey to the record ====================================
# Each part of the record is declared above the function that fills it. The metrics and the tables
# in docs/record.md are made from these declarations.


class Figure(NamedTuple):
    meaning: str
    metric: str = ""  # the gauge's name, without its prefix
    label: str = ""  # a label whose value is this key's name
    by: str = ""  # a label whose values are the keys of this dict, or the names of these rows
    scale: int = 1  # from the record's unit to the metric's
    cap: int = 0  # the most entries that this list or dict can have


MAX_ROWS = 24  # domains, sites and groups


class Record(TypedDict, total=False):
    pool: Annotated[str, Figure("The value of --pool")]
    collected_at: Annotated[str, Figure("When the reading began, in UTC")]
    ads_at: Annotated[str, Figure("With --ads: when the file's ads are from, in UTC")]
    reporter_version: Annotated[str, Figure("The version of pool-reporter")]
    reading: Reading


YEAR_10000 = 253_402_300_800  # no date is written for a later time


def utc_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Reading(TypedDict, total=False):
    collector: Annotated[str, Figure("The collector that was read, all that failed, or file:PATH")]
    collect_seconds: Annotated[
        float, Figure("How long reading the pool took", "reading_duration_seconds")
    ]
    error: Annotated[str, Figure("Why there are no figures")]
    schedd_error: Annotated[str, Figure("Why there is no queue, groups or jobs")]
    warnings: Annotated[list[str], Figure("What else could not be read", cap=MAX_WARNINGS)]
    slots: SlotCounts
    cores: Cores
    claimed_fraction: Annotated[Number, Figure("The share that --fullness chose, to four places")]
    claimed_fraction_of: Annotated[str, Figure("slots or cores")]
    machines: Annotated[int, Figure("Machines that advertise a slot", "machines")]
    silent_machines: Annotated[
        Number, Figure(f"Machines with no ad for {SILENT_AFTER_SECONDS} s", "silent_machines")
    ]
    openings: Openings
    negotiator: NegotiatorSummary
    memory_mib: Memory
    disk_kib: Disk
    gpus: Gpus
    machine_domains: Annotated[
        dict[str, int],
        Figure("Slots in the largest domains", "domain_slots", by="domain", cap=MAX_ROWS),
    ]
    machine_domains_other: Annotated[int, Figure("Domains left out; absent if there are none")]
    sites: Annotated[list[Site], Figure("Most cores first", by="site", cap=MAX_ROWS)]
    sites_other: Annotated[int, Figure("Sites left out")]
    queue: Queue
    groups: Annotated[
        list[GroupRow], Figure("Most idle plus running cores first", by="group", cap=MAX_ROWS)
    ]
    groups_other: Annotated[int, Figure("Groups left out")]
    load: Load
    jobs: JobSummary


def failed_reading(source: str, error: str) -> Reading:
    """Any text in `error` makes the monitor hide every figure, so no lesser fault may set it."""
    return Reading(collector=truncate_sentence(source), error=truncate_sentence(error))


MAX_READING_BYTES = 64 * KIB - 512  # the rest is for the record around it


def summarise(survey: Survey, settings: Settings) -> Reading:
    survey = with_time_settled(survey)
    startds = startds_of(survey.slots or [], survey.is_dump, survey.now)
    slots = [slot for startd in startds for slot in startd.slots]
    reading = Reading(collector=truncate_sentence(survey.source))
    reading |= summarise_slots(survey, slots, settings.fullness)

    names = GroupNames(survey.accounting or [], survey.submitters or [], settings.group)
    if (cycles := last_cycles(survey)) and survey.negotiators:
        reading["negotiator"] = NegotiatorSummary(
            cycle_age_seconds=cycles[0].age, cycle_seconds=cycles[0].seconds
        )
    if survey.schedds is None:
        failure = f"schedd query failed: {survey.failures['schedds']}"
        reading["schedd_error"] = truncate_sentence(failure)
    else:
        reading |= summarise_demand(survey, slots, reading, names, settings.group)

    if settings.detail:
        reading["load"] = summarise_load(startds, survey.is_dump)
    if survey.replies is not None or survey.jobs:
        knows_openings = "openings" in reading and (slots or not survey.is_dump)
        reading["jobs"] = summarise_all_jobs(survey, slots if knows_openings else None)

    if warnings := [*survey_warnings(survey, slots, names, settings.group), *job_warnings(survey)]:
        reading["warnings"] = capped_warnings(warnings)
    drop_rows_to_fit(reading)
    return reading


def drop_rows_to_fit(reading: Any) -> None:
    """The caps on rows nearly suffice. Only a pool with hundreds of huge names loses rows here."""
    for part, key in (reading, "sites"), (reading, "groups"), (reading.get("queue", {}), "busiest"):
        while part.get(key) and len(json.dumps(reading)) > MAX_READING_BYTES:
            part[key].pop()
            if f"{key}_other" in part:
                part[f"{key}_other"] += 1


def with_time_settled(survey: Survey) -> Survey:
    """Settle the time, for which the newest ad can stand in, and drop the leftover submitters."""
    now = survey.now or max(survey.dates(), default=None)
    submitters = survey.submitters and current_submitters(survey.submitters, survey.schedds or [])
    return survey._replace(now=now, submitters=submitters)


Named = TypeVar("Named", bound=Mapping[str, object])


def largest_rows(rows: Iterable[Named], size: Callable[[Named], float], cap: int) -> list[Named]:
    """Return the largest rows. Ties go by name and then by content, so that order is fixed."""
    return sorted(rows, key=lambda row: (-size(row), row["name"], repr(row)))[:cap]


# ---- Warnings ------------------------------------------------------------------------------------

FAILED_QUERIES: dict[Part, str] = {
    "submitters": "submitter query failed, so no groups",
    "accounting": "accounting query failed, so no quotas, and only groups named group_...",
    "users": "the query for user priorities failed, so the account's time is unchecked",
    "negotiators": "negotiator query failed, so its state is not known",
    "collectors": "collector query failed, so a missing negotiator is not called down",
    "job_starts": "the query for recently started slots failed, so times are unchecked or missing",
    "slots_in_full": "the query for slots that take no job failed, so no free cores or GPUs",
    "now": "the query for the collector's clock failed, so the newest ad gives the time",
    "busy_slots": "the query for the dynamic slots of odd machines failed, so some are left out",
}
HOW_TO_FIND_A_GROUP = (
    "'condor_status -submitters -af Name' lists GROUP.USER@DOMAIN; give GROUP, or all before the @"
)
MAX_SUGGESTIONS = 3


def suggestions(names: GroupNames) -> str:
    return " or ".join(map(short_name, names.meant[:MAX_SUGGESTIONS]))


def survey_warnings(
    survey: Survey, slots: list[Slot], names: GroupNames, ours: str | None
) -> Iterator[str]:
    if not slots:
        yield "no slots are advertised"
    if survey.is_after_restart():
        yield f"the collector {RESTARTED}; it fills within {duration(ALL_HEARD_AFTER_SECONDS)}"
    if survey.schedds == []:
        yield "no schedds are advertised"
    odd = [slot for slot in slots if slot.invalid_attributes]
    named = ("@".join(filter(None, [min(slot.names), slot.startd])) for slot in odd)
    example = escape_and_truncate(min(filter(None, named), default=""))
    for warning in invalid_warnings("slot", ((s.invalid_attributes, s.copies) for s in odd)):
        yield f"{warning}; one such slot is {example}" if example else warning
    for kind, ads in ("schedd", survey.schedds), ("submitter", survey.submitters):
        yield from invalid_warnings(kind, ((ad.invalid_attributes, 1) for ad in ads or ()))
    if ours and not names.our_groups():
        cure = f"did you mean {suggestions(names)}?" if names.meant else HOW_TO_FIND_A_GROUP
        yield f"--group {short_name(ours)} is not the whole name of a group or an account; {cure}"
    for part, what in FAILED_QUERIES.items():
        if part in survey.failures:
            yield f"{what}: {survey.failures[part]}"
    yield from survey.warnings


def job_warnings(survey: Survey) -> Iterator[str]:
    """Yield one warning for each problem, however many schedds have it."""
    replies, schedds_with = survey.replies or [], defaultdict(list)
    if analysis := survey.analysis:
        for name, failure in analysis.failures.items():
            if any(map(Submitter.has_jobs, analysis.scope.by_schedd[name.lower()])):
                schedds_with["cannot analyze the jobs", failure].append(name)
        for failure, kinds in grouped(analysis.kinds, lambda kind: kind.failure).items():
            if failure:
                jobs = f"{plural(jobs_in(kinds), 'job')}, such as {job_name(kinds[0])}"
                yield f"cannot analyze {jobs}: {failure}"
    for reply in replies:
        if reply.history is None:
            what = "jobs" if reply.queue is None else "history"
            schedds_with[f"cannot read the {what}", reply.failure].append(reply.name)
        elif reply.is_capped:
            reason = "capped while its jobs were still recent, so more may have ended"
            schedds_with["history", reason].append(reply.name)
    for (what, reason), names in sorted(schedds_with.items()):
        listed = escape_and_truncate(", ".join(sorted(names)), MAX_SENTENCE_BYTES // 2)
        yield f"{what} of {plural(len(names), 'schedd')} ({listed}): {reason}"
    # A user can write any attribute of a job, so only a dump's odd values are worth a warning.
    odd = ((job.category.invalid_attributes, job.amounts.jobs) for job in survey.jobs)
    yield from invalid_warnings("job", odd)


def invalid_warnings(kind: str, ads: Iterable[tuple[Sequence[str], Number]]) -> list[str]:
    """Return a warning, if needed. Each pair is invalid attributes, and how many ads have them."""
    counts: Counter[str] = Counter()
    for names, count in ads:
        for name in set(names):
            counts[name] += int(count or 0)
    if not counts:
        return []
    listed = ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))
    return [f"{plural(sum(counts.values()), 'value')} in {kind} ads could not be read: {listed}"]


MAX_WARNINGS = 8


def capped_warnings(warnings: list[str]) -> list[str]:
    if len(warnings) > MAX_WARNINGS:
        kept = warnings[: MAX_WARNINGS - 1]
        warnings = [*kept, f"{len(warnings) - len(kept)} more warnings are left out"]
    return [truncate_sentence(warning) for warning in warnings]


# ---- From the ads that were read to the slots that exist -----------------------------------------
# A collector, --detail and a dump give different ads of one pool. Here they become the same slots.


class Startd(NamedTuple):
    ads: list[Slot]  # as they were read, less the leftovers
    slots: list[Slot]


def startds_of(ads: list[Slot], from_dump: bool, now: Number) -> list[Startd]:
    ads = [closed_if_silent(slot, now) for slot in ads]
    current = map(without_leftovers, grouped(ads, lambda slot: slot.startd).values())
    return [Startd(some, list(slots_of_startd(some, from_dump))) for some in current]


def closed_if_silent(slot: Slot, now: Number) -> Slot:
    is_free = slot.use in ("available", "stranded")
    return slot._replace(use="unavailable") if is_free and is_silent(slot.last_heard, now) else slot


def without_leftovers(slots: list[Slot]) -> list[Slot]:
    """Drop those of one startd's ads that were sent before it was restarted."""
    if len(slots) == 1:
        return slots
    newest = max([slot.started_at or 0 for slot in slots if not slot.is_dynamic], default=0)
    if not (older := [slot for slot in slots if slot.started_at and slot.started_at < newest]):
        return slots
    # A restart overwrites the ad of the same name. If both are live, the machine is a clone.
    names = {name for s in slots if s.started_at == newest and not s.is_dynamic for name in s.names}
    clones = {
        s.started_at for s in older if names & set(s.names) and (s.last_heard or math.inf) > newest
    }
    return [
        s for s in slots if not s.started_at or s.started_at >= newest or s.started_at in clones
    ]


def slots_of_startd(ads: list[Slot], from_dump: bool) -> Iterator[Slot]:
    parents: dict[str, tuple[Slot, Allocation]] = {}
    for slot in ads:
        if (count := len(slot.names)) > 1:
            yield slot._replace(size=slot.size.times(count), copies=count)
        elif not slot.is_dynamic:
            yield slot
        if allocation := slot.allocation:
            if clone := parents.get(slot.names[0]):
                slot = min(slot, clone[0], key=lambda slot: (slot.machine, slot.site, slot.use))
                allocation = pooled([allocation, clone[1]])
            parents[slot.names[0]] = slot, allocation
    dynamic = by_parent([slot for slot in ads if slot.is_dynamic], parents)
    for name, (parent, allocation) in parents.items():
        yield from dynamic_slots_of(parent, allocation, dynamic[name])
    # Without their parent's ad. --detail downloads some busy ones, but must not differ by them.
    yield from [slot for slot in dynamic[None] if from_dump or not slot.is_rolled_up]


def slot_number(name: str) -> str:
    return name[len(name.rstrip("0123456789")) :]


def by_parent(dynamic: list[Slot], parents: Collection[str]) -> dict[str | None, list[Slot]]:
    """slot1_7 belongs to slot1. So does data1_7, by its number."""
    by_number = {slot_number(name): name for name in sorted(parents, reverse=True)}

    def parent_name(slot: Slot) -> str | None:
        stem = slot.names[0].rpartition("_")[0]
        return stem if stem in parents else by_number.get(slot_number(stem))

    return grouped(dynamic, parent_name)


def pooled(allocations: list[Allocation]) -> Allocation:
    """Add up cloned machines that share a name, since their dynamic slots cannot be told apart."""
    counts, in_use, from_lists, needs_busy_ads = zip(*allocations)
    sums = [None if None in amounts else sum(amounts) for amounts in (counts, *zip(*in_use))]
    return Allocation(sums[0], Resources(*sums[1:]), max(from_lists), any(needs_busy_ads))


def dynamic_slots_of(parent: Slot, allocation: Allocation, ads: list[Slot]) -> Iterator[Slot]:
    """Yield the ads that fit in the allocation, newest first. The remainder is claimed and busy."""
    if allocation.dynamic_slots is None:
        yield from ads
        return
    for slot in sorted(ads, key=lambda slot: (-(slot.last_heard or 0), slot.names, slot.state)):
        if slot.is_rolled_up and not allocation.needs_busy_ads:
            continue
        if rest := without_slot(allocation, slot):
            allocation = rest
            yield slot
    if allocation.dynamic_slots:
        backfill = parent.use == "backfill"
        yield parent._replace(
            state="claimed",
            activity="busy",
            use="backfill" if backfill else "claimed",
            size=allocation.in_use,
            allocation=None,
            invalid_attributes=("Cpus",) if backfill else (),
            copies=int(allocation.dynamic_slots),
        )


def without_slot(allocation: Allocation, slot: Slot) -> Allocation | None:
    """Return what is left of the allocation without this dynamic slot, or None if it cannot fit."""
    if not allocation.dynamic_slots:
        return None
    left: list[Number] = []
    for resource, in_use in enumerate(allocation.in_use):
        # A Child... list counts a broken slot as empty, but a subtraction counts its real size.
        size = slot.size if allocation.from_lists[resource] else slot.taken_from_parent
        left.append(None if in_use is None else round(in_use - (size[resource] or 0), 3))

    cores_left = (left[0] or 0) if slot.size.cores is not None else 0
    is_last = allocation.dynamic_slots == 1
    if cores_left < 0 or (is_last and cores_left > 0):
        return None
    rest = Resources(*(None if amount is None else max(amount, 0) for amount in left))
    return allocation._replace(dynamic_slots=allocation.dynamic_slots - 1, in_use=rest)


# ---- Capacity ------------------------------------------------------------------------------------


def summarise_slots(survey: Survey, slots: list[Slot], fullness: str) -> Reading:
    reading = summarise_capacity(slots, fullness)
    reading["silent_machines"] = count_silent_machines(slots, survey.now)
    if "slots_in_full" in survey.failures:
        reading["cores"] |= {"available": None, "stranded": None, "unavailable": None}
        reading["gpus"] = Gpus(total=None, claimed=None)
    else:
        reading["openings"] = summarise_openings(slots)
    return reading


class SlotCounts(TypedDict):
    total: Annotated[int, Figure("Static, partitionable and dynamic slots")]
    claimed: Annotated[int, Figure("Slots whose State is Claimed")]
    unclaimed: Annotated[int, Figure("Slots whose State is Unclaimed")]
    by_state: Annotated[
        dict[str, int],
        Figure("Slots of every kind, by state", "slots", by="state", cap=MAX_STATES + 1),
    ]


class Memory(TypedDict):
    total: Annotated[Number, Figure("Memory of all slots", "memory_bytes", scale=MIB)]
    claimed: Annotated[Number, Figure("Memory of claimed slots", "memory_claimed_bytes", scale=MIB)]


class Disk(TypedDict):
    total: Annotated[Number, Figure("Disk of all slots", "disk_bytes", scale=KIB)]
    claimed: Annotated[Number, Figure("Disk of claimed slots", "disk_claimed_bytes", scale=KIB)]


class Gpus(TypedDict):
    total: Annotated[Number, Figure("GPUs of all slots", "gpus")]
    claimed: Annotated[Number, Figure("GPUs of claimed slots", "gpus_claimed")]


MAX_STATES = 16  # HTCondor has nine; a misconfigured startd can invent more


def summarise_capacity(slots: list[Slot], fullness: str) -> Reading:
    states = count_slots(slots, lambda slot: slot.state)
    slot_count = sum(states.values())
    cores = summarise_cores(slots)
    shares = {"slots": fraction(states["claimed"], slot_count), "cores": cores["claimed_fraction"]}
    owned = resources_of(slot for slot in slots if slot.use != "backfill")
    claimed = resources_of(slot for slot in slots if slot.use == "claimed")
    by_domain = count_slots(slots, lambda slot: slot.domain)
    domains = sorted(by_domain, key=lambda domain: (-by_domain[domain], domain))[:MAX_ROWS]
    all_sites = [summarise_site(*site) for site in grouped(slots, lambda slot: slot.site).items()]
    sites = largest_rows(all_sites, lambda site: site["cores"] or 0, MAX_ROWS)
    reading = Reading(
        slots=SlotCounts(
            total=slot_count,
            claimed=states["claimed"],
            unclaimed=states["unclaimed"],
            by_state=commonest_words(states, MAX_STATES),
        ),
        cores=cores,
        claimed_fraction=shares[fullness],
        claimed_fraction_of=fullness,
        machines=count_machines(slots),
        memory_mib=Memory(total=owned.memory_mib, claimed=claimed.memory_mib),
        disk_kib=Disk(total=owned.disk_kib, claimed=claimed.disk_kib),
        gpus=Gpus(total=owned.gpus, claimed=claimed.gpus),
        machine_domains={domain: by_domain[domain] for domain in domains},
        sites=sites,
        sites_other=len(all_sites) - len(sites),
    )
    if more_domains := len(by_domain) - len(domains):
        reading["machine_domains_other"] = more_domains
    return reading


CoresByUse = Annotated[Number, Figure("Cores by what holds them", "cores", label="use")]


class Cores(TypedDict):
    total: Annotated[float, Figure("Cores of all slots but backfill slots")]
    claimed: CoresByUse
    available: CoresByUse
    stranded: CoresByUse
    draining: CoresByUse
    unavailable: CoresByUse
    backfill: Annotated[Number, Figure("Borrowed cores that backfill jobs hold", "backfill_cores")]
    claimed_fraction: Annotated[
        Number, Figure("Claimed cores over all cores", "cores_claimed_ratio")
    ]


def summarise_cores(slots: list[Slot]) -> Cores:
    uses: tuple[Use, ...] = get_args(Use)
    by_use = grouped(slots, lambda slot: slot.use)
    cores = {use: cores_of(by_use[use]) for use in uses if use != "backfill"}
    whole = known_total(cores.values())
    return Cores(
        total=whole,
        claimed=cores["claimed"] or 0,
        available=cores["available"],
        stranded=cores["stranded"],
        draining=cores["draining"],
        unavailable=cores["unavailable"],
        backfill=cores_of(slot for slot in by_use["backfill"] if slot.state == "claimed"),
        claimed_fraction=fraction(cores["claimed"], whole),
    )


MAX_ACTIVITIES = 8  # HTCondor has seven


class Site(TypedDict):
    name: Annotated[str, Figure("CloudSite, else GLIDEIN_Site, else the domain; in lower case")]
    machines: Annotated[int, Figure("Machines at the largest sites", "site_machines")]
    cores: Annotated[Number, Figure("Cores at the largest sites", "site_cores")]
    claimed_cores: Annotated[
        Number, Figure("Claimed cores at the largest sites", "site_claimed_cores")
    ]
    by_activity: Annotated[
        dict[str, int],
        Figure(
            "Slots that have a core, by site and activity",
            "site_slots",
            by="activity",
            cap=MAX_ACTIVITIES + 1,
        ),
    ]


def summarise_site(name: str, slots: list[Slot]) -> Site:
    activities = count_slots((s for s in slots if s.size.cores), lambda slot: slot.activity)
    return Site(
        name=name,
        machines=count_machines(slots),
        cores=cores_of(slot for slot in slots if slot.use != "backfill"),
        claimed_cores=cores_of(slot for slot in slots if slot.use == "claimed"),
        by_activity=commonest_words(activities, MAX_ACTIVITIES),
    )


OPENING_CORES = (1, 2, 4, 8, 16, 32)


class Openings(TypedDict):
    largest_cores: Annotated[float, Figure("Most cores in one available slot", "opening_cores")]
    largest_memory_mib: Annotated[
        Number, Figure("Memory of the available slot with most cores", "opening_bytes", scale=MIB)
    ]
    jobs_by_cores: Annotated[
        dict[str, int],
        Figure(
            "Jobs of each size that available slots could take",
            "opening_jobs",
            by="cores",
            cap=len(OPENING_CORES),
        ),
    ]


def summarise_openings(slots: list[Slot]) -> Openings:
    openings = openings_in(slots)
    sizes = [size for size, _ in openings] or [Resources(0, 0)]
    most = max(sizes, key=lambda size: (size.cores, size.memory_mib is not None, size.memory_mib))
    jobs = dict.fromkeys(map(str, OPENING_CORES), 0)
    for (size, partitionable), count in openings.items():
        for cores in OPENING_CORES:
            fitting = int((size.cores or 0) // cores)
            jobs[str(cores)] += count * (fitting if partitionable else min(fitting, 1))
    return Openings(
        largest_cores=most.cores or 0, largest_memory_mib=most.memory_mib, jobs_by_cores=jobs
    )


def openings_in(slots: list[Slot]) -> Counter[tuple[Resources, bool]]:
    """Count the available slots by their size, and by whether they are partitionable."""
    openings: Counter[tuple[Resources, bool]] = Counter()
    for slot in slots:
        if slot.use == "available" and slot.size.cores:
            one = slot.size._replace(disk_kib=None).times(1 / slot.copies)
            size = Resources(*[rounded_if_known(amount) for amount in one])
            openings[size, slot.allocation is not None] += slot.copies
    return openings


class Load(TypedDict):
    underused_slots: Annotated[
        Number, Figure(f"Busy slots under {UNDERUSED_BELOW_LOAD} load per core", "underused_slots")
    ]
    unmeasured_slots: Annotated[
        int, Figure("Busy slots whose load is not known", "unmeasured_slots")
    ]
    mean_per_claimed_core: Annotated[
        Number, Figure("Job load over claimed cores", "load_per_claimed_core")
    ]


def summarise_load(startds: list[Startd], from_dump: bool) -> Load:
    verdicts: Counter[bool | None] = Counter()
    loads, cores = [], []
    for ads, slots in startds:
        busy_ads = [slot for slot in ads if slot.activity == "busy"]
        for slot in busy_ads:
            verdicts[slot.underused] += len(slot.names)
        # A collector leaves out only slots that are not underused. A dump may leave out any.
        busy_slots = sum(slot.copies for slot in slots if slot.activity == "busy")
        unseen = busy_slots - sum(len(slot.names) for slot in busy_ads)
        verdicts[None if from_dump else False] += max(unseen, 0)
        # Dynamic slots repeat the startd's load as it was at other times.
        if given := [s.startd_load for s in ads if not s.is_dynamic and s.startd_load is not None]:
            loads.append(max(given))
            cores += [slot.size.cores for slot in slots if slot.state == "claimed"]
    measured = verdicts[True] or verdicts[False] or not verdicts[None]
    return Load(
        underused_slots=verdicts[True] if measured else None,
        unmeasured_slots=verdicts[None],
        mean_per_claimed_core=fraction(total(loads), total(cores)),
    )


def count_silent_machines(slots: list[Slot], now: Number) -> int:
    heard = [slot for slot in slots if not is_silent(slot.last_heard, now)]
    return count_machines(slots) - count_machines(heard)


USUAL_WORDS = ("claimed", "unclaimed", "busy", "idle")  # always kept, whatever else is advertised


def count_slots(slots: Iterable[Slot], key: Callable[[Slot], str]) -> Counter[str]:
    return Counter(
        {word: sum(s.copies for s in some) for word, some in grouped(slots, key).items()}
    )


def commonest_words(counts: Mapping[str, int], limit: int) -> dict[str, int]:
    """Keep the commonest states or activities, and add up the rest as `other`."""
    ranked = sorted(counts, key=lambda word: (word not in USUAL_WORDS, -counts[word], word))
    kept = Counter({word: counts[word] for word in ranked[:limit]})
    return dict(kept + Counter(other=sum(counts[word] for word in ranked[limit:])))


def count_machines(slots: Iterable[Slot]) -> int:
    return len({slot.machine for slot in slots} - {""})


def cores_of(slots: Iterable[Slot]) -> Number:
    return total(slot.size.cores for slot in slots)


def resources_of(slots: Iterable[Slot]) -> Resources:
    sizes = [slot.size for slot in slots] or [Resources(0, 0, 0, 0)]
    return Resources(*map(total, zip(*sizes)))


# ---- Queues and groups ---------------------------------------------------------------------------


def summarise_demand(
    survey: Survey, slots: list[Slot], capacity: Reading, names: GroupNames, ours: str | None
) -> Reading:
    schedds, submitters = survey.schedds or [], survey.submitters or []
    supply, analysis = supply_of(slots, capacity), survey.analysis
    young = YoungJobs(survey, ours)
    by_collector = answer = decide(Evidence(survey, supply, names, young, {}))
    if analysis:
        answer = decide(evidence_from_schedds(by_collector.evidence, analysis))
    queue = summarise_queue(schedds, answer.times_by_schedd(), survey.now)
    queue["wait"] = summarise_wait(by_collector, answer) | {
        "starts_per_hour": total([s.starts_per_hour(survey.now) for s in schedds] or [None]),
        "weight_is_cores": supply.weight_is_cores,
    }
    if analysis:
        queue["analysis"] = summarise_analysis(answer, analysis)
    if ours:
        queue["ours"] = summarise_ours(answer, ours)
    if survey.submitters is None:
        return Reading(queue=queue)
    queue["idle_cores"] = total_waiting([s.idle_weight for s in submitters], schedds)
    return summarise_groups(submitters, names) | {"queue": queue}


ROUGH_FACTOR = 3


class Estimate(NamedTuple):
    seconds: float
    is_rough: bool  # few jobs have started lately, so it is given with its range


Range = Optional[dict[str, float]]


class Time(TypedDict):
    clear_seconds: Number
    clear_range_seconds: Range


def as_time(estimate: Estimate | None) -> Time:
    seconds, is_rough = estimate or (0, False)
    bounds = {"low": round(seconds / ROUGH_FACTOR), "high": seconds * ROUGH_FACTOR}
    return Time(
        clear_seconds=seconds if estimate else None,
        clear_range_seconds=bounds if is_rough else None,
    )


def range_figure(whose: str, metric: str = "") -> Figure:
    return Figure(f"Range of {whose} time, if it is rough", metric, by="bound", cap=2)


MAX_SCHEDD_ROWS = 40
ScheddJobs = Annotated[Number, Figure("Jobs of the busiest schedds", "schedd_jobs", label="status")]
QueueJobs = Annotated[Number, Figure("Jobs, from the schedds' ads", "queue_jobs", label="status")]


class ScheddRow(TypedDict):
    name: Annotated[str, Figure("The schedd's Name")]
    running: ScheddJobs
    idle: ScheddJobs
    held: ScheddJobs
    starts_per_hour: Annotated[
        Number,
        Figure("Jobs that a schedd starts as others end, per hour", "schedd_starts_per_hour"),
    ]
    clear_seconds: Annotated[
        Number, Figure("Longest time of the groups that wait on a schedd", "schedd_clear_seconds")
    ]
    clear_range_seconds: Annotated[Range, range_figure("a schedd's", "schedd_clear_range_seconds")]


class Queue(TypedDict, total=False):
    schedds: Annotated[int, Figure("Schedds that advertise", "schedds")]
    running: QueueJobs
    idle: QueueJobs
    held: QueueJobs
    unmaterialized: QueueJobs
    idle_cores: Annotated[Number, Figure("Slot weight of idle jobs", "queue_idle_cores")]
    busiest: Annotated[
        list[ScheddRow],
        Figure("Most idle plus running jobs first", by="schedd", cap=MAX_SCHEDD_ROWS),
    ]
    wait: WaitSummary
    ours: Annotated[Ours, Figure("With --group: that account, or group and subgroups", by="group")]
    analysis: AnalysisSummary


def summarise_queue(
    schedds: list[Schedd], times: Mapping[str, Estimate | None], now: Number
) -> Queue:
    """`times` is how long each schedd's waiting jobs will take to start, by lower-cased name."""

    def idle_plus_running(row: ScheddRow) -> float:
        return known_total([row["idle"], row["running"]])

    rows = [
        ScheddRow(
            name=schedd.name,
            running=schedd.running,
            idle=schedd.idle,
            held=schedd.held,
            starts_per_hour=rounded_if_known(schedd.starts_per_hour(now)),
            **as_time(times.get(schedd.name.lower())),
        )
        for schedd in schedds
    ]
    return Queue(
        schedds=len(schedds),
        running=known_total(schedd.running for schedd in schedds),
        idle=known_total(schedd.idle for schedd in schedds),
        held=known_total(schedd.held for schedd in schedds),
        unmaterialized=total(schedd.unmaterialized for schedd in schedds) if schedds else None,
        busiest=largest_rows(rows, idle_plus_running, MAX_SCHEDD_ROWS),
    )


GroupJobs = Annotated[Number, Figure("Jobs of the largest groups", "group_jobs", label="status")]


class GroupRow(TypedDict):
    name: Annotated[str, Figure("A top-level accounting group, or other")]
    running: GroupJobs
    idle: GroupJobs
    held: GroupJobs
    running_cores: Annotated[
        Number, Figure("Slot weight that a group's jobs hold", "group_running_cores")
    ]
    idle_cores: Annotated[Number, Figure("Slot weight of a group's idle jobs", "group_idle_cores")]


def summarise_groups(submitters: list[Submitter], names: GroupNames) -> Reading:
    active = filter(Submitter.has_jobs, submitters)
    top_level = grouped(active, lambda s: names.path_of(s.name)[0] or NO_GROUP_NAME)
    rows = [
        GroupRow(
            name=name,
            running=total(member.running for member in members),
            idle=total(member.idle for member in members),
            held=total(member.held for member in members),
            running_cores=total(member.running_weight for member in members),
            idle_cores=total(member.idle_weight for member in members),
        )
        for name, members in top_level.items()
    ]
    kept = largest_rows(
        rows, lambda g: known_total([g["idle_cores"], g["running_cores"]]), MAX_ROWS
    )
    return Reading(groups=kept, groups_other=len(rows) - len(kept))


# ---- What can become of a waiting job ------------------------------------------------------------
# The answer is decided once, and is put into words last. docs/rules.md has the rules.
#
#     kinds of job, or the collector's counts -> Waiting -> Row: its cause, and its time or why none
#     rows -> the figures in queue.wait, queue.ours and queue.analysis
#     rows -> Share: the jobs of one sentence -> the three summaries
#
# A group gets a time only from its own jobs. A missing ad is no evidence, unless it has had time to
# arrive. A sentence says what the ads show, and no more.

MainReason = Literal[Reason, "nothing_waiting", "unknown"]
REASONS: list[Reason] = list(get_args(Reason))


class NoTime(Enum):
    """Why jobs have no time: by their cause, or else by no_time_of."""

    old_counts = "its counts are old"
    no_matches = "it gets no matches"
    at_ceiling = "a user is at their ceiling"
    needs_open_machines = "it needs machines to open"
    needs_opening = "it needs a larger opening"
    unknown = "its reason is unknown"
    retried = "its jobs return to the queue"
    little_room = "few running jobs make room for its jobs"
    not_in_line = "none of its jobs is in line"
    lesser_reason = "most jobs have another reason"
    runs_nothing = "{runs_nothing}"
    enough_cores = "the pool is not short of cores"
    share_falls = "it holds far more than it is due, so its share is about to fall"
    started_together = "{together}"
    outlived_rate = "its jobs have run far longer than those that ended"
    too_few_ended = "{progress}"
    no_ages = "it shares a schedd, and the ages of its running jobs are not known"
    only_subgroups = "only its subgroups run jobs"
    too_few_young = "too few of its jobs started lately"
    no_schedd_rate = "its schedd has reported too few jobs that ended"


TIMED = None  # in place of a NoTime


class Cause(NamedTuple):
    reason: MainReason
    no_time: NoTime | None
    words: str  # after the number of jobs, with [for one/for many] and the {BLANKS}
    by_need: bool = False  # such jobs are counted together only if they lack the same thing
    obstacle: Obstacle = None  # for the record and its row, in place of what the matching found
    is_mistake: bool = False  # the first such cause names a job, for its owner to correct
    has_cure: bool = False  # its words say what to do, so a long paragraph keeps them


# fmt: off
class Causes:
    # These hold whatever the slots have.
    schedd_stopped = Cause("schedd_silent", NoTime.old_counts,
        "{wait} because {schedd} is not advertised, and may have stopped")
    schedd_silent = Cause("schedd_silent", NoTime.old_counts,
        "{wait} because {schedd} has sent no update for {silence} or more")
    negotiator_down = Cause("negotiator_down", NoTime.no_matches,
        "{wait} because the negotiator has reported no cycle {since}")
    negotiation_failed = Cause("negotiation_failed", NoTime.no_matches,
        "{wait} because {schedd} failed to negotiate in the last cycle that was reported")
    schedd_limit = Cause("schedd_limit", TIMED,
        "{wait} because {schedd} is at its limit of running jobs, or overloaded")
    quota = Cause("quota", TIMED,
        "{wait} because a group is at its quota ({holding})")
    ceiling = Cause("quota", NoTime.at_ceiling,
        "{wait} because a user has reached their ceiling", obstacle="ceiling")
    concurrency_limit = Cause("not_matched", TIMED,
        "[is/are] at a concurrency limit", obstacle="concurrency_limit")

    # The pool's totals show these.
    pool_full = Cause("pool_full", TIMED,
        "{wait} because the pool is full ({fullness})")
    machines_closed = Cause("machines_closed", NoTime.needs_open_machines,
        "{wait} because {closure}")
    wider_than_slots = Cause("too_large", NoTime.needs_opening,
        "{wait} because [it wants/some want] more cores than the largest slot has ({slot})")
    wider_than_opening = Cause("too_large", NoTime.needs_opening,
        "{wait} because [it wants/they want] {mean_size}[/ on average],"
        " and the largest opening is {opening}")
    not_shown = Cause("not_matched", TIMED,
        "{wait} because of something that the collector's ads do not show ({free}); try --analyze")
    schedd_unread = Cause("not_matched", TIMED,
        "{wait} because of an unknown cause: {schedd} could not be read, and may be down")
    not_analyzed = Cause("not_matched", TIMED,
        "[was/were] not analyzed")
    unknown = Cause("unknown", NoTime.unknown,
        "{wait} for an unknown cause: {unknown}")

    # The matching shows that some slot would take them.
    slots_full = Cause("pool_full", TIMED,
        "{wait} because the suitable slots are full")
    in_line_for = Cause("pool_full", TIMED,
        "{wait} for {need}", by_need=True)
    in_line_for_cores = Cause("too_large", TIMED,
        "{wait} for {need}", by_need=True)
    fits = Cause("not_matched", TIMED,
        "[fits/fit] a free slot, and [has/have] not been matched")
    retried = Cause("not_matched", NoTime.retried, obstacle="retried",
        words="[starts/start] and [returns/return] to the queue; read [its log/their logs]")
    scarce = Cause("pool_full", NoTime.little_room,
        "{wait} for {need} (no estimate)", by_need=True)
    scarce_cores = Cause("too_large", NoTime.little_room,
        "{wait} for {need} (no estimate)", by_need=True)
    slots_closed = Cause("machines_closed", NoTime.needs_open_machines,
        "{wait} for a closed slot to open", by_need=True)

    # They cannot start as things are, so they are not in line.
    too_early = Cause("not_matched", NoTime.not_in_line,
        "cannot start yet ({clause})", by_need=True)
    too_many_cores = Cause("too_large", NoTime.not_in_line,
        "cannot start: no suitable slot here now has {most}", by_need=True, is_mistake=True)
    too_much = Cause("not_matched", NoTime.not_in_line,
        "cannot start: no suitable slot here now has {most}", by_need=True, is_mistake=True)
    requirements = Cause("not_matched", NoTime.not_in_line,
        "cannot start: no slot here now meets [its/their] {clause}", by_need=True, is_mistake=True)
    refused = Cause("not_matched", NoTime.not_in_line,
        "cannot start: each suitable slot here now refuses [it/them], because of {attributes}",
        by_need=True, is_mistake=True)
    all_closed = Cause("machines_closed", NoTime.not_in_line,
        "cannot start: each suitable slot here now is closed", is_mistake=True)
    deferred = Cause("not_matched", NoTime.not_in_line,
        "[is/are] deferred until later", obstacle="deferred")
    not_offered = Cause("not_matched", NoTime.not_in_line,
        "[is/are] not offered to the negotiator", obstacle="not_offered")
    bad_request = Cause("not_matched", NoTime.not_in_line,
        "[has/have] no valid number for {attributes}; correct that",
        by_need=True, obstacle="bad_request", is_mistake=True, has_cure=True)
    bad_expression = Cause("not_matched", NoTime.not_in_line,
        "[was/were] not analyzed; look for an expression that is nested too deep or never ends",
        obstacle="bad_expression", is_mistake=True)
    set_aside = Cause("not_matched", NoTime.not_in_line,
        "[was/were] not analyzed (no estimate)")
    others_limit = Cause("not_matched", NoTime.not_in_line,
        "[is/are] at a concurrency limit (no estimate)", obstacle="concurrency_limit")
    behind_stuck = Cause("not_matched", NoTime.not_in_line, obstacle="behind", has_cure=True,
        words="[is/are] probably stuck behind jobs that cannot start now; hold or remove those")
    behind_waiting = Cause("not_matched", NoTime.not_in_line,
        "[is/are] probably stuck behind jobs that lack room; give [it/them] a higher priority",
        obstacle="behind", has_cure=True)
# fmt: on


CAUSE_OF_OBSTACLE = {  # for an obstacle that the matching finds in a job's own ad
    row.obstacle: row for row in vars(Causes).values() if type(row) is Cause and row.obstacle
}


# ---- Each submitter's waiting jobs ---------------------------------------------------------------


class Waiting(NamedTuple):
    """Idle jobs of one submitter: one kind, or else all that its ad counts."""

    submitter: Submitter
    group: str
    jobs: float
    job_weight: Number  # parallel jobs have none
    kind: IdleKind | None = None
    barrier: Cause | None = None  # if they cannot start however much room comes free

    @property
    def match(self) -> Match:
        return self.kind.match if self.kind else NOT_JUDGED

    def is_in_line(self) -> bool:
        """Return whether they start as running jobs end. Unless it is shown otherwise, they do."""
        return not (self.barrier or self.match.is_scarce())


NOT_JUDGED = Match()


def jobs_in(some: Iterable[Waiting | IdleKind | Row]) -> float:
    return rounded(sum(part.jobs for part in some))


def weight_of(some: Iterable[Waiting]) -> float:
    return math.fsum(waiting.jobs * (waiting.job_weight or 1) for waiting in some)


class Listing(NamedTuple):
    """What a schedd listed of one submitter's jobs, for --analyze."""

    kinds: list[IdleKind]
    job_sums: list[JobSums]  # several if their names differ only in case
    has_every_job: bool  # as with --group; otherwise it has only those that wait

    def count(self, state: State) -> int:
        return sum(sums.by_state[state] for sums in self.job_sums)

    def has_every_count(self) -> bool:
        return self.has_every_job and not self.count("unplaced")


def evidence_from_schedds(by_collector: Evidence, analysis: Analysis) -> Evidence:
    """Replace each Submitter ad whose schedd was read with one that counts what it listed."""
    survey, supply, young = by_collector.survey, by_collector.supply, by_collector.young
    scope, submitters, listings = analysis.scope, [], {}
    read = scope.by_schedd.keys() - map(str.lower, analysis.failures)
    ads = defaultdict(list)  # accounts that differ only in case have one each
    for ad in survey.submitters or []:
        if scope.includes(ad.name) and schedd_of(ad) in read:
            ads[schedd_of(ad), user_of(ad.name)].append(ad)
        else:
            submitters.append(ad)

    def owner_of(jobs: IdleKind | JobSums) -> tuple[str, str]:
        own, shared = ((jobs.schedd.lower(), user_of(name)) for name in (jobs.account, ALL_USERS))
        return shared if own not in ads and shared in ads else own

    kinds, job_sums = grouped(analysis.kinds, owner_of), grouped(analysis.job_sums, owner_of)
    for owner in sorted({*ads, *job_sums}):
        listing = Listing(kinds[owner], job_sums[owner], bool(scope.groups))
        if not ads[owner]:  # it comes some seconds after the account's first job
            jobs = job_sums[owner][0]
            ads[owner] = [submitter_with_no_jobs(jobs.account, jobs.schedd)]
        submitters.append(recounted(ads[owner], listing, supply.weight_is_cores))
        listings[submitters[-1]] = listing
    survey = survey._replace(submitters=submitters)
    return Evidence(survey, supply, scope.names, young, listings, analysis)


def recounted(ads: list[Submitter], listing: Listing, weight_is_cores: bool) -> Submitter:
    running, held = total(ad.running for ad in ads), total(ad.held for ad in ads)
    weight = total(ad.running_weight for ad in ads)
    if listing.has_every_job:
        held = listing.count("held")
    if listing.has_every_count():
        usual = fraction(weight, running) or 1
        weight = total(
            slots * (slot_weight or (weight_is_cores and cores) or usual)
            for sums in listing.job_sums
            for (slot_weight, cores), slots in sums.slots.items()
        )
        running = listing.count("running")
    return ads[0].with_counts(running, jobs_in(listing.kinds), held, weight)


def with_barriers(
    kinds: list[IdleKind], offers_per_cycle: int | None, has_claims: bool, group_running: float
) -> Iterator[tuple[IdleKind, Cause | None]]:
    """Yield each of a submitter's kinds with what keeps it from starting at all, if anything."""
    behind: dict[JobId, Cause] = {}
    for some in grouped(kinds, lambda kind: kind.account).values():
        behind |= behind_the_offered(some, offers_per_cycle or 0, has_claims, group_running)
    barriers = [(k, barrier_of(k, behind.get(k.job_id), group_running)) for k in kinds]
    # A kind that was not judged is taken to be like the judged kinds of its cluster.
    judged = [(kind, barrier) for kind, barrier in barriers if kind.match.is_judged()]
    in_line = {k.cluster() for k, barrier in judged if not (barrier or k.match.is_scarce())}
    stuck = {kind.cluster() for kind, _ in judged} - in_line
    for kind, barrier in barriers:
        is_set_aside = not kind.match.is_judged() and (barrier or kind.cluster() in stuck)
        yield kind, Causes.set_aside if is_set_aside else barrier


def is_at_others_limit(kind: IdleKind, group_running: float) -> bool:
    """Return whether too few of its group's running jobs hold its limit for their rate to tell."""
    return kind.at_concurrency_limit and 2 * kind.limit_holders < max(group_running, 1)


def behind_the_offered(
    kinds: list[IdleKind], offers_per_cycle: int, has_claims: bool, group_running: float
) -> Iterator[tuple[JobId, Cause]]:
    """Yield each of an account's kinds that its first jobs keep from the negotiator, with why."""
    turns = [(turn, kind) for kind in kinds if kind.match.is_offered for turn in kind.first_turns]
    offered = {k.job_id: k for _, k in sorted(turns, key=itemgetter(0))[:offers_per_cycle]}
    verdicts_that_can_start = {
        "no_room" if kind.at_concurrency_limit else kind.match.verdict
        for kind in offered.values()
        if not (cause_in_own_ad(kind.match) or is_at_others_limit(kind, group_running))
    }
    for kind in kinds if offered else ():
        # A claim passes to a job that is not offered, but only within one schedd.
        can_reuse_claim = has_claims and kind.match.can_reuse_claim
        if kind.job_id in offered or can_reuse_claim or kind.at_concurrency_limit:
            continue
        if not verdicts_that_can_start:
            yield kind.job_id, Causes.behind_stuck
        elif verdicts_that_can_start == {"no_room"} and kind.match.verdict == "could_start":
            yield kind.job_id, Causes.behind_waiting


def barrier_of(kind: IdleKind, behind: Cause | None, group_running: float) -> Cause | None:
    """Return the first cause that fits, of those that no amount of room would end."""
    if cause := cause_in_own_ad(kind.match) or behind:
        return cause
    if is_at_others_limit(kind, group_running):
        return Causes.others_limit
    if kind.match.is_too_early:
        return Causes.all_closed if kind.match.finds_slots_closed() else Causes.too_early
    return None


def cause_in_own_ad(match: Match) -> Cause | None:
    if match.obstacle in CAUSE_OF_OBSTACLE:
        return CAUSE_OF_OBSTACLE[match.obstacle]
    if match.verdict != "no_machine":
        return None if match.is_offered else Causes.set_aside
    if match.obstacle == "policy":
        return Causes.all_closed if match.finds_slots_closed() else Causes.refused
    if match.obstacle == "requirements":
        return Causes.requirements
    return Causes.too_many_cores if match.is_too_wide() else Causes.too_much


# ---- The evidence of the slots and the negotiator ------------------------------------------------

FULL_ABOVE_MEMORY_SHARE = 0.9


class Supply(NamedTuple):
    """What the slots have for waiting jobs. The numbers are cores."""

    capacity: Reading
    weight_is_cores: bool
    free: float
    closed: float
    is_mostly_closed: bool
    lacks_memory: bool
    claimed_and_idle: float
    mean_claimed_slot: Number
    largest_slot: Number
    largest_opening: float


def supply_of(slots: list[Slot], capacity: Reading) -> Supply:
    cores, memory = capacity["cores"], capacity["memory_mib"]
    claimed = [slot for slot in slots if slot.use == "claimed"]
    closed = known_total([cores["draining"], cores["unavailable"]])
    used = known_total([cores["claimed"], cores["stranded"]])
    return Supply(
        capacity=capacity,
        weight_is_cores=all(slot.weight_is_cores for slot in slots),
        free=cores["available"] or 0,
        closed=closed,
        is_mostly_closed=closed > used or not cores["total"],
        lacks_memory=(fraction(memory["claimed"], memory["total"]) or 0) > FULL_ABOVE_MEMORY_SHARE,
        claimed_and_idle=cores_of(slot for slot in claimed if slot.activity == "idle") or 0,
        mean_claimed_slot=fraction(cores["claimed"], sum(slot.copies for slot in claimed)),
        largest_slot=largest_slot_cores(slots),
        largest_opening=capacity["openings"]["largest_cores"] if cores["available"] else 0,
    )


def largest_slot_cores(slots: list[Slot]) -> Number:
    """Return the cores of the largest slot as if it were empty, or None if that is not known."""
    dynamic = grouped((slot for slot in slots if slot.is_dynamic), lambda slot: slot.startd)
    dynamic_cores = {startd: cores_of(some) for startd, some in dynamic.items()}
    most = 0.0
    for slot in slots:
        if needs_busy_ads(slot):
            return None
        allocated = slot.allocation.in_use.cores if slot.allocation else 0
        if allocated is None and slot.use != "backfill":
            # The parent does not say, so any dynamic slot of its startd may be its own.
            allocated = dynamic_cores.get(slot.startd)
        most = max(most, (slot.size.cores or 0) / slot.copies + (allocated or 0))
    return rounded(most) or None


class NegotiatorSummary(TypedDict):
    cycle_age_seconds: Annotated[
        Number, Figure("Time since the last negotiation cycle", "negotiator_cycle_age_seconds")
    ]
    cycle_seconds: Annotated[
        Number, Figure("How long the last negotiation cycle took", "negotiator_cycle_seconds")
    ]


USUAL_CYCLE_PERIOD_SECONDS = 60  # NEGOTIATOR_INTERVAL's default, for when no ad gives the period
NEGOTIATOR_AD_SECONDS = 360  # the age that a healthy negotiator's ad can reach
MISSED_CYCLES = 3


class LastCycle(NamedTuple):
    """What an ad shows of the last negotiation cycle."""

    age: float
    period: float
    seconds: Number
    has_own_ad: bool  # its negotiator does; a standby leaves only its Accounting ads

    def is_overdue(self) -> bool:
        return self.age > NEGOTIATOR_AD_SECONDS + MISSED_CYCLES * self.period


def last_cycles(survey: Survey) -> list[LastCycle]:
    """Return each negotiator's last cycle, newest first. Accounting ads show it soonest."""
    negotiators, now = survey.negotiators or [], survey.now
    by_name = {negotiator.name: negotiator for negotiator in negotiators}
    default = negotiators[0] if len(negotiators) == 1 else Negotiator(json_ad({}))
    ends = [(n.name, n.cycle_end, n) for n in negotiators] + [
        (g.negotiator or default.name, g.last_heard, by_name.get(g.negotiator, default))
        for g in survey.groups()
    ]
    signs = defaultdict(list)
    for name, end, negotiator in ends:
        if end and now:
            period = negotiator.cycle_period or USUAL_CYCLE_PERIOD_SECONDS
            age, seconds = max(now - end, 0), negotiator.cycle_seconds
            signs[name].append(LastCycle(age, period, seconds, name in by_name))

    def newest_first(sign: LastCycle) -> tuple[float, float, str]:
        return sign.age, -sign.period, repr(sign.seconds)

    return sorted((min(some, key=newest_first) for some in signs.values()), key=newest_first)


def is_negotiator_down(survey: Survey, cycles: list[LastCycle]) -> bool:
    if survey.negotiators is None:
        return False
    if cycles and not (survey.negotiators or survey.is_after_restart()):
        # One that is stopped takes its own ad away, but leaves its Accounting ads.
        return cycles[0].age > MISSED_CYCLES * cycles[0].period
    if cycles:
        return cycles[0].is_overdue()
    if survey.negotiators or survey.accounting is None or survey.groups():
        return False
    if any(s.starts and not is_silent(s.last_heard, survey.now) for s in survey.schedds or []):
        return False
    # A collector that has just started, or a partial dump, lacks even the Collector ad.
    dates = [collector.started_at for collector in survey.collectors or []]
    return bool(dates) and all(date is None or is_silent(date, survey.now) for date in dates)


def quotas_of(groups: list[AccountingAd], names: GroupNames) -> dict[str, AccountingAd]:
    """Return the groups of the negotiator with the largest root group, by their names."""
    sizes = {group.negotiator: group.quota or 0 for group in groups if group.name == ROOT_GROUP}
    chosen = max((g.negotiator for g in groups), key=lambda n: (sizes.get(n, 0), n), default=None)
    spellings = names.spellings | {ROOT_GROUP: NO_GROUP}
    return {spellings[g.name.lower()]: g for g in groups if g.negotiator == chosen and g.name}


# ---- The evidence of turnover: each group's rate, and its running jobs' ages ---------------------

ROUGH_BELOW_JOBS = 10  # that have ended, or else that are young
OWN_RATE_SHARE = 3 / 4  # of a group's running jobs must be of the submissions that wait
MAX_AGE_IN_LENGTHS = 3  # of the median running job, in the job length that a rate implies
TOGETHER_SHARE = 3 / 4  # of a group's running jobs
TOGETHER_ABOVE_RATE = 5  # they started over that many times as fast as the group's rate


class Rate(NamedTuple):
    """How fast a group's jobs turn over, with the ages that must bear that out."""

    ends: Mapping[Submitter, float]  # of each member's jobs, in an hour
    starts: Mapping[Submitter, float]  # more, if several jobs start in what one leaves
    running: float
    ages: list[float] | None  # of the running jobs, youngest first
    is_rough: bool
    no_time: NoTime | None  # why it gives none, whatever the ages
    span: float = math.inf  # older jobs are not in `ages`
    window: float = math.inf  # older jobs do not count as having started together
    furthest_behind: Submission | None = None  # if it is the rate of the group's submissions

    def per_hour(self) -> float:
        return math.fsum(self.ends.values())

    def is_outlived(self) -> bool:
        """Return whether the median running job is far older than the rate lets a job become."""
        if self.ages is None or not self.per_hour():
            return False
        too_old = MAX_AGE_IN_LENGTHS * self.running * 3600 / self.per_hour()
        running = max(self.running, len(self.ages))  # its ads can lag
        return too_old < self.span and bisect_right(self.ages, too_old) < running / 2

    def ages_if_started_together(self) -> list[float]:
        """Return the ages of the jobs that started far faster than the rate, if most did."""
        if self.ages is None or not self.per_hour():
            return []
        ages = self.ages[: bisect_right(self.ages, self.window)]
        running = max(self.running, len(ages))  # its ads can lag
        enough = max(math.ceil(TOGETHER_SHARE * running), MIN_TURNOVER_JOBS)
        burst = enough / TOGETHER_ABOVE_RATE * 3600 / self.per_hour()
        for first, (newest, oldest) in enumerate(zip(ages, ages[enough - 1 :])):
            if oldest - newest < burst:
                return ages[first : bisect_left(ages, newest + burst)]
        return []


def rate_of_submissions(
    members: list[Submitter], listed: list[JobSums], in_line: float
) -> Rate | None:
    """Return None if the group's submissions do not stand for its jobs."""
    submissions = [submission for jobs in listed for submission in jobs.submissions]
    running, own_running = running_jobs_of(members), sum(s.running for s in submissions)
    ended = sum(submission.ended for submission in submissions)
    has_rate = ended >= max(MIN_TURNOVER_JOBS, own_running / 2)
    if not submissions or own_running < OWN_RATE_SHARE * running:
        return None
    if not has_rate and 2 * sum(submission.waiting for submission in submissions) < in_line:
        return None  # as in a loop of small submissions, where the earlier ones have ended
    per_job = math.fsum(s.ends_per_hour for s in submissions) / own_running if has_rate else 0
    ends = {member: per_job * (member.running or 0) for member in members}
    return Rate(
        ends=ends,
        starts=ends,
        running=running,
        ages=sorted(age for jobs in listed for age in jobs.ages) or None,
        is_rough=ended < ROUGH_BELOW_JOBS,
        no_time=TIMED if rounded(per_job * running) else NoTime.too_few_ended,
        furthest_behind=max(submissions, key=lambda s: s.running - 2 * s.ended),
    )


class Turnover:
    """Each group's rate: its own submissions', or else its part of its schedds'."""

    def __init__(self, evidence: Evidence) -> None:
        survey, self.evidence, self.young = evidence.survey, evidence, evidence.young
        self.now, self.schedds, self.members = survey.now, evidence.schedds, evidence.own_members
        self.running_on = grouped((s for s in evidence.submitters if s.running), schedd_of)
        self.line = grouped(filter(Waiting.is_in_line, evidence.waiting), lambda w: w.submitter)
        self.knows_ages = bool(survey.job_starts and survey.now and self.young.schedds)
        self.slot_ages: defaultdict[str, list[float]] = defaultdict(list)
        for account, starts in grouped(survey.job_starts or [], itemgetter(0)).items():
            ages = [max((self.now or 0) - date, 0) for _, date in starts]
            self.slot_ages[evidence.names.group_of(account)] += ages
        self.schedd_parts = {m: part for name in self.schedds for m, part in self.divide(name)}
        self.rates = {group: self.choose_rate(group) for group in self.members}

    def line_of(self, submitters: Iterable[Submitter]) -> list[Waiting]:
        return [waiting for submitter in submitters for waiting in self.line[submitter]]

    def choose_rate(self, group: str) -> Rate:
        members = self.members[group]
        listed, in_line = self.evidence.job_sums_of(members), jobs_in(self.line_of(members))
        return rate_of_submissions(members, listed, in_line) or self.rate_of_schedds(group)

    def rate_of_schedds(self, group: str) -> Rate:
        members = self.members[group]
        names = {schedd_of(member) for member in members if member.running} & self.schedds.keys()
        schedds = [self.schedds[name] for name in names if self.schedds[name].rate_here(1, None)]
        live = [name for name in names if self.schedds[name].rate_here(1, self.now)]
        ends = {m: self.schedd_parts[m] for m in members if m in self.schedd_parts}
        no_time: NoTime | None = NoTime.too_few_young if live else NoTime.no_schedd_rate
        if rounded(math.fsum(ends.values())):
            no_time = NoTime.no_ages if any(map(self.lacks_ages, live)) else TIMED

        window = max((schedd.window for schedd in schedds), default=0)
        ages, span = self.ages_of(group, window)
        turnover = known_total(schedd.turnover(self.now) for schedd in schedds)
        return Rate(
            ends=ends,
            starts={m: part * self.starts_per_exit(m) for m, part in ends.items()},
            running=running_jobs_of(members),
            ages=ages if schedds else None,
            is_rough=(turnover if ages is None else bisect_right(ages, window)) < ROUGH_BELOW_JOBS,
            no_time=no_time,
            span=span,
            window=window,
        )

    def ages_of(self, group: str, window: float) -> tuple[list[float] | None, float]:
        """Return the ages of a group's jobs, if they are known, and how far back they are taken."""
        members, span = self.members[group], self.young.window * self.young.windows_of(group)
        ages = [age for jobs in self.evidence.job_sums_of(members) for age in jobs.ages]
        if ages and len(ages) == running_jobs_of(members):  # a slot's ad comes later than these
            span = max(span, window)
        elif self.knows_ages and not any(m.name.startswith(ALL_USERS) for m in members):
            ages = self.slot_ages[group]
        else:  # the slots name users, so they do not show the jobs of one ad for them all
            return None, span
        return sorted(age for age in ages if age <= span), span

    def groups_on(self, schedd: str) -> set[str]:
        return {self.evidence.paths[member][-1] for member in self.running_on[schedd]}

    def lacks_ages(self, schedd: str) -> bool:
        """Return whether groups share the schedd's rate, and their parts cannot be told."""
        has_ages = self.knows_ages and schedd in self.young.schedds
        return len(self.groups_on(schedd)) > 1 and not has_ages

    def divide(self, name: str) -> list[tuple[Submitter, float]]:
        """Share a schedd's rate by running jobs, and by each group's pace if it has several."""
        schedd, members, paces = self.schedds[name], self.running_on[name], {}
        if not (rate := schedd.rate_here(running_jobs_of(members), self.now)):
            return []
        if len(groups := self.groups_on(name)) > 1 and not self.lacks_ages(name):
            paces = {group: self.pace(group, schedd.window) for group in groups}
        shares = {m: (m.running or 0) * paces.get(self.evidence.paths[m][-1], 1) for m in members}
        whole = math.fsum(shares.values())
        return [(member, rate * share / whole) for member, share in shares.items() if share]

    def pace(self, group: str, window: float) -> float:
        """Return how fast each of a group's running jobs turns over, from the young ones' ages."""
        known, _ = self.ages_of(group, window)
        ages = [age for age in known or () if age <= window * self.young.windows_of(group)]
        if len(ages) < MIN_TURNOVER_JOBS:
            return 0
        mean_age = max(math.fsum(ages) / len(ages), 1)
        return len(ages) / mean_age / running_jobs_of(self.members[group])

    def turnover_beside(self, submitter: Submitter) -> float:
        """Return the turnover of the submitter's schedd, or 0 if it has no part in that."""
        if submitter not in self.schedd_parts:
            return 0
        return self.schedds[schedd_of(submitter)].turnover(self.now) or 0

    def starts_per_exit(self, submitter: Submitter) -> float:
        starts = self.schedds[schedd_of(submitter)].starts or 0
        return max(starts / max(self.turnover_beside(submitter), 1), 1)

    def ends_per_hour(self, submitter: Submitter) -> float:
        return self.rates[self.evidence.paths[submitter][-1]].ends.get(submitter, 0)

    def weight_freed(self, submitters: Iterable[Submitter]) -> float:
        return math.fsum(
            self.ends_per_hour(s) * (s.running_weight or s.running) / s.running
            for s in submitters
            if s.running
        )

    def weight_started(self, submitter: Submitter) -> float:
        """Less than it frees, if small jobs reuse larger claims and leave the rest unused."""
        freed, line = self.weight_freed([submitter]), self.line[submitter]
        if not (freed and line and line[0].job_weight):
            return freed
        starts = self.rates[line[0].group].starts[submitter]
        return min(freed, starts * weight_of(line) / jobs_in(line))


# ---- All the evidence together -------------------------------------------------------------------

FULL_BELOW_FREE_SHARE = 0.1  # of the cores; fast turnover raises it
MAX_FULL_BELOW_FREE_SHARE = 0.25
CYCLES_TO_REFILL = 5  # how long a freed core may stay free in a full pool


class Demand(NamedTuple):
    """Of some submitters, in one unit."""

    freed_per_hour: float
    wanted: float


class Evidence:
    """What is known of the pool. Each property is worked out when it is first needed."""

    def __init__(
        self,
        survey: Survey,
        supply: Supply,
        names: GroupNames,
        young: YoungJobs,
        listings: Mapping[Submitter, Listing],
        analysis: Analysis | None = None,
    ) -> None:
        self.survey, self.supply, self.names, self.young = survey, supply, names, young
        self.listings, self.analysis = listings, analysis
        self.scope = analysis.scope if analysis else None
        self.submitters = survey.submitters or []
        self.paths = {submitter: names.path_of(submitter.name) for submitter in self.submitters}
        self.schedds = schedds_by_name(survey.schedds or [])
        self.quotas = quotas_of(survey.groups(), names)
        self.cycles = last_cycles(survey)
        self.unknown_because = why_wait_is_unknown(survey, supply.capacity)

    # Whose jobs wait

    @cached_property
    def members(self) -> defaultdict[str, list[Submitter]]:
        """Return each group's submitters, with its subgroups'."""
        members = defaultdict(list)
        for submitter, path in self.paths.items():
            for group in path:
                members[group].append(submitter)
        return members

    @cached_property
    def own_members(self) -> defaultdict[str, list[Submitter]]:
        return grouped(self.submitters, lambda submitter: self.paths[submitter][-1])

    @cached_property
    def waiting(self) -> list[Waiting]:
        return [waiting for submitter in self.submitters for waiting in self.waiting_of(submitter)]

    def waiting_of(self, submitter: Submitter) -> Iterator[Waiting]:
        group, jobs = self.paths[submitter][-1], submitter.idle
        if listing := self.listings.get(submitter):
            offers, has_claims = self.offers_of(submitter), bool(submitter.running)
            running = running_jobs_of(self.own_members[group])
            usual_weight = fraction(submitter.running_weight, submitter.running) or 1
            for kind, barrier in with_barriers(listing.kinds, offers, has_claims, running):
                cores = kind.match.request["cores"] if self.supply.weight_is_cores else None
                if cores and kind.match.verdict in ("no_room", "could_start"):
                    # A static slot can take a job that asks for more cores than it has.
                    cores = min(cores, self.supply.largest_slot or cores)
                yield Waiting(submitter, group, kind.jobs, cores or usual_weight, kind, barrier)
        elif jobs:
            yield Waiting(submitter, group, jobs, scaled(submitter.idle_weight or None, 1 / jobs))

    @cached_property
    def in_scope(self) -> set[Submitter]:
        """Return those whose jobs --analyze covers, even if their schedd could not be read."""
        return {s for s in self.submitters if self.scope and self.scope.includes(s.name)}

    def listings_of(self, submitters: Iterable[Submitter]) -> list[Listing]:
        return [self.listings[submitter] for submitter in submitters if submitter in self.listings]

    def job_sums_of(self, submitters: Iterable[Submitter]) -> list[JobSums]:
        return [sums for listing in self.listings_of(submitters) for sums in listing.job_sums]

    def are_all_listed(self, submitters: Sequence[Submitter]) -> bool:
        """Return whether their schedds gave every count. Otherwise some are up to 300 s old."""
        whole = [listing for listing in self.listings_of(submitters) if listing.has_every_count()]
        return 0 < len(whole) == len(submitters)

    @cached_property
    def turnover(self) -> Turnover:
        return Turnover(self)

    # The daemons

    @property
    def period(self) -> float:
        return self.cycles[0].period if self.cycles else USUAL_CYCLE_PERIOD_SECONDS

    @cached_property
    def without_schedd(self) -> set[Submitter]:
        return left_by_stopped_schedds(self.survey)

    @cached_property
    def is_negotiator_down(self) -> bool:
        return is_negotiator_down(self.survey, self.cycles)

    @cached_property
    def failed_to_negotiate(self) -> set[Submitter]:
        """The negotiator names the user, and not which of the user's schedds failed."""
        now, negotiators = self.survey.now, self.survey.negotiators or []
        heard = (n for n in negotiators if not is_silent(n.last_heard, now))
        users = {name for negotiator in heard for name in negotiator.failed_submitters}
        waiting = grouped((s for s in self.submitters if s.idle), lambda s: s.name.lower())
        return {
            submitter
            for user in users
            for submitter in waiting[user]
            if len(waiting[user]) == 1 or not submitter.running
            if self.turnover.turnover_beside(submitter) < MIN_TURNOVER_JOBS
        }

    def offers_of(self, submitter: Submitter) -> int | None:
        schedd = self.schedds.get(schedd_of(submitter))
        return schedd.offers_per_cycle if schedd else None

    def weight_offered(self, line: list[Waiting]) -> float:
        """Return the most that the negotiator can match of these jobs in an hour."""
        per_cycle = (
            (self.offers_of(submitter) or math.inf) * weight_of(some) / jobs_in(some)
            for submitter, some in grouped(line, lambda waiting: waiting.submitter).items()
        )
        return sum(per_cycle) * 3600 / self.period

    @cached_property
    def schedds_at_limit(self) -> set[str]:
        return {s.name.lower() for s in self.survey.schedds or [] if s.at_limit} - {""}

    # Room

    def cores_wanted(self, line: list[Waiting]) -> float:
        return weight_of(line) if self.supply.weight_is_cores else jobs_in(line)

    def core_demand(self, submitters: list[Submitter]) -> Demand:
        if self.supply.weight_is_cores:
            freed = self.turnover.weight_freed(submitters)
        else:
            freed = math.fsum(map(self.turnover.ends_per_hour, submitters))
        return Demand(freed, self.cores_wanted(self.turnover.line_of(submitters)))

    @cached_property
    def pool_demand(self) -> Demand:
        return self.core_demand(self.submitters)

    @cached_property
    def group_demands(self) -> dict[str, Demand]:
        return {group: self.core_demand(some) for group, some in self.own_members.items()}

    def is_too_little(self, room: float, whole: float, demand: Demand) -> bool:
        """Return whether the room is only what ending jobs leave between cycles, and is wanted."""
        refilling = demand.freed_per_hour * CYCLES_TO_REFILL * self.period / 3600
        few = min(max(FULL_BELOW_FREE_SHARE * whole, refilling), MAX_FULL_BELOW_FREE_SHARE * whole)
        return round(room, 3) < round(min(few, demand.wanted), 3)

    def is_full_with(self, open_cores: float) -> bool:
        """Return whether the pool is full for jobs that can use only those of its free cores."""
        whole = self.supply.capacity["cores"]["total"] - self.supply.free + open_cores
        lacks_cores = not open_cores or self.is_too_little(open_cores, whole, self.pool_demand)
        return lacks_cores or self.supply.lacks_memory

    @cached_property
    def is_full(self) -> bool:
        return self.is_full_with(self.supply.free)

    def open_cores(self, waiting: Waiting) -> float:
        """Return the free cores that the jobs can use, as far as that is known."""
        match = waiting.match
        return min(match.open_cores if match.is_judged() else math.inf, self.supply.free)

    def is_full_for(self, waiting: Waiting) -> bool:
        cores = self.open_cores(waiting)
        all_fit = waiting.match.verdict == "could_start" and self.cores_wanted([waiting]) <= cores
        if all_fit and not self.is_full:
            return False
        if not waiting.match.group_makes_room:
            return self.is_full_with(cores)
        # The other groups want other slots.
        members, is_cores = self.own_members[waiting.group], self.supply.weight_is_cores
        whole = cores + known_total(m.running_weight if is_cores else m.running for m in members)
        return not cores or self.is_too_little(cores, whole, self.group_demands[waiting.group])

    # Quotas

    @cached_property
    def weight_in_use(self) -> dict[str, Number]:
        """Return what each group holds, with its subgroups."""
        ads = defaultdict(list)  # the ads that count the jobs of that group and no others
        for ad in self.quotas.values():
            for group in self.quotas.keys() & self.names.path_of(f"{ad.name}."):
                ads[group].append(ad)
        if not self.members.keys() <= {*self.quotas, self.names.account}:
            ads[NO_GROUP] = []  # the root also counts a group that the negotiator lacks
        return {g: self.weight_of_group(some, ads[g]) for g, some in self.members.items()}

    def weight_of_group(self, members: list[Submitter], ads: list[AccountingAd]) -> Number:
        """Submitter ads can lag by five minutes, so newer Accounting ads correct them."""
        counted = total(member.running_weight for member in members)
        if not ads or counted is None or self.are_all_listed(members):
            return counted
        counted_at = max(member.last_heard or math.inf for member in members)
        if any(a.used_weight is None or (a.last_heard or 0) <= counted_at for a in ads):
            return counted
        # An Accounting ad is too high for a cycle after a match, so it raises only a sum of 0.
        used = known_total(ad.used_weight for ad in ads)
        return min(used, counted) if counted else used

    def runs_nothing(self, group: str) -> bool:
        runs_parallel_jobs = any(m.running and not m.running_weight for m in self.members[group])
        return self.weight_in_use[group] == 0 and not runs_parallel_jobs

    def negotiated_in(self, submitter: Submitter) -> str:
        """Return the lowest of its groups that the negotiator knows, or NO_GROUP."""
        return next((g for g in reversed(self.paths[submitter]) if g in self.quotas), NO_GROUP)

    def has_no_quota(self, submitter: Submitter) -> bool:
        """Return whether its group gets only what the groups that have a quota leave."""
        own = self.quotas.get(self.negotiated_in(submitter))
        if not own or own.own_quota is None or own.own_quota >= 1:
            return False
        return any(ad.own_quota for name, ad in self.quotas.items() if name and ad is not own)

    def quota(self, group: str) -> Number:
        """Return a group's quota. One of 0 that takes surplus has none."""
        account = self.quotas.get(group)
        if account and group != NO_GROUP and (account.quota or account.surplus_policy == "no"):
            return account.quota
        return None

    @cached_property
    def room_under_quota(self) -> dict[str, float]:
        """Of each group that has a quota. It is below 0 for one that has taken surplus."""
        return {
            group: quota - in_use
            for group, in_use in self.weight_in_use.items()
            if in_use is not None and (quota := self.quota(group)) is not None
        }

    @cached_property
    def nearly_at_quota(self) -> set[str]:
        def demand_of(members: list[Submitter]) -> Demand:
            wanted = weight_of(self.turnover.line_of(members))
            return Demand(self.turnover.weight_freed(members), wanted)

        return {
            group
            for group, room in self.room_under_quota.items()
            if self.is_too_little(room, self.quota(group) or 0, demand_of(self.members[group]))
        }

    def hard_quotas(self, submitter: Submitter) -> Iterator[tuple[str, float]]:
        """Yield each group whose quota it cannot pass, lowest first, with the room left."""
        groups = [group for group in self.paths[submitter] if group != self.names.account]
        for group in reversed(groups):
            policy = self.quotas[group].surplus_policy if group in self.quotas else ""
            # Only a group's own submitters regroup: they get a second turn, outside every group.
            if policy == "regroup" and group == groups[-1]:
                return
            if (room := self.room_under_quota.get(group)) is None:
                continue
            # A group that regroups may also accept surplus, which shows only once it has some.
            if policy == "no" or (policy == "regroup" and round(room, 3) >= 0):
                yield group, room

    def group_at_quota(self, waiting: Waiting) -> str:
        """Return the lowest group whose quota stops the jobs, or ""."""
        if weight := waiting.job_weight:
            for group, room in self.hard_quotas(waiting.submitter):
                if round(weight - room, 3) > 0 or group in self.nearly_at_quota:
                    return group
        return ""

    @cached_property
    def at_ceiling(self) -> set[Submitter]:
        users = {
            user.name.lower()
            for user in self.survey.accounting or []
            if not user.is_group and user.ceiling is not None
            if (user.used_weight or 0) >= user.ceiling
        }
        return {submitter for submitter in self.submitters if submitter.name.lower() in users}


def left_by_stopped_schedds(survey: Survey) -> set[Submitter]:
    """A schedd that stops takes its own ad from its pool, but leaves a Submitter ad there."""
    # A view collector, or a partial dump, has none of these ads.
    if not (survey.schedds or survey.negotiators or survey.accounting) or survey.is_after_restart():
        return set()
    advertised = {schedd.name.lower() for schedd in survey.schedds or []}
    at_home = (submitter for submitter in survey.submitters or [] if submitter.pool_tag == "")
    return {submitter for submitter in at_home if schedd_of(submitter) not in advertised}


def why_wait_is_unknown(survey: Survey, capacity: Reading) -> str:
    """Return what is missing to tell why jobs wait, or "" if nothing is."""
    if not survey.schedds:
        if not any(submitter.idle for submitter in left_by_stopped_schedds(survey)):
            return "no schedd is advertised"
    elif total_waiting([s.idle for s in survey.submitters or []], survey.schedds) is None:
        return "no submitter ad could be read"
    if not survey.slots and any(submitter.running for submitter in survey.submitters or []):
        return "jobs run, but this collector has no slot"
    return "the free cores could not be read" if capacity["cores"]["available"] is None else ""


# ---- The decision: each row's cause, and its time or why it has none -----------------------------


class Row(NamedTuple):
    waiting: Waiting
    cause: Cause
    time: Estimate | None = None
    no_time: NoTime | None = None

    @property
    def jobs(self) -> float:
        return self.waiting.jobs

    @property
    def reason(self) -> MainReason:
        return self.cause.reason

    @property
    def obstacle(self) -> Obstacle:
        """For jobs that fit a free slot, it is whatever else holds them back."""
        is_explained = self.reason not in ("not_matched", "unknown")
        fits = self.waiting.match.verdict == "could_start"
        found: Any = self.reason if fits and is_explained else self.waiting.match.obstacle
        return self.cause.obstacle or found

    @property
    def attributes(self) -> tuple[str, ...]:
        is_of_another_need = self.cause.obstacle and not self.cause.by_need
        return () if is_of_another_need else self.waiting.match.attributes

    def waits_its_turn(self) -> bool:
        """Return whether the negotiator would give the jobs more if their share were larger."""
        is_timed = self.waiting.is_in_line() and not self.cause.no_time
        return is_timed and self.reason in TURN_REASONS

    def need(self) -> Hashable:
        """Return a key that is the same for jobs that lack the same thing."""
        match = self.waiting.match
        cores = match.verdict == "no_room" and match.is_too_wide() and match.request["cores"]
        return match.obstacle, match.most_on_offer, match.attributes, cores

    def counted_as(self) -> Hashable:
        """Return a key that is the same for the jobs of one sentence, or one row of `causes`."""
        return self.cause, self.cause.by_need and self.need()


class Answer(NamedTuple):
    evidence: Evidence
    rows: list[Row]
    due: Due | None = None

    def rows_of(self, submitters: Iterable[Submitter]) -> list[Row]:
        chosen = set(submitters)
        return [row for row in self.rows if row.waiting.submitter in chosen]

    def times_by_schedd(self) -> dict[str, Estimate | None]:
        by_schedd = grouped(self.rows, lambda row: schedd_of(row.waiting.submitter))
        return {name: longest_time(by_schedd[name]) for name in self.evidence.schedds}


def decide(evidence: Evidence) -> Answer:
    rows = [Row(waiting, cause_of(waiting, evidence)) for waiting in evidence.waiting]
    by_group, turnover = grouped(rows, lambda row: row.waiting.group), evidence.turnover
    # What a group that is stopped by its quota frees goes back to that group.
    freeing = (
        rate.ends
        for group, rate in turnover.rates.items()
        if not (rate.ages_if_started_together() or rate.is_outlived())
        if not any(r.reason == "quota" and r.waiting.is_in_line() for r in leading(by_group[group]))
    )
    pool_rate, due = turnover.weight_freed(chain(*freeing)), due_if_held_back(rows, evidence)
    timed = (with_times(some, pool_rate, due, evidence) for some in by_group.values() if some)
    return Answer(evidence, list(chain(*timed)), due)


def cause_of(waiting: Waiting, evidence: Evidence) -> Cause:
    """Return the first cause that fits. A test that lacks its evidence is skipped."""
    if waiting.barrier or evidence.unknown_because:
        return waiting.barrier or Causes.unknown
    by_slots = cause_by_matching if waiting.match.is_judged() else cause_by_totals
    return cause_beside_slots(waiting, evidence) or by_slots(waiting, evidence)


def cause_beside_slots(waiting: Waiting, evidence: Evidence) -> Cause | None:
    submitter = waiting.submitter
    if submitter in evidence.without_schedd:
        return Causes.schedd_stopped
    if is_silent(submitter.last_heard, evidence.survey.now):
        return Causes.schedd_silent
    if evidence.is_negotiator_down:
        return Causes.negotiator_down
    if submitter in evidence.failed_to_negotiate:
        return Causes.negotiation_failed
    if schedd_of(submitter) in evidence.schedds_at_limit:
        return Causes.schedd_limit
    if evidence.group_at_quota(waiting):
        return Causes.quota
    if submitter in evidence.at_ceiling:
        return Causes.ceiling
    return Causes.concurrency_limit if waiting.kind and waiting.kind.at_concurrency_limit else None


def cause_by_totals(waiting: Waiting, evidence: Evidence) -> Cause:
    supply = evidence.supply
    # It is rounded, so that one large job does not make a submitter's other jobs large.
    cores = round(waiting.job_weight or 0) if supply.weight_is_cores else 0
    if cores > (supply.largest_slot or math.inf):
        return Causes.wider_than_slots
    # Ending jobs will not leave room for these, so a full pool is the lesser trouble.
    is_starved = cores > 2 * (supply.mean_claimed_slot or math.inf) and not supply.is_mostly_closed
    is_starved = is_starved and waiting.submitter.running == 0
    if cores > supply.largest_opening and (is_starved or not evidence.is_full):
        return Causes.wider_than_opening
    if evidence.is_full:
        return Causes.machines_closed if supply.is_mostly_closed else Causes.pool_full
    if waiting.kind:
        return Causes.not_analyzed
    return Causes.schedd_unread if waiting.submitter in evidence.in_scope else Causes.not_shown


def cause_by_matching(waiting: Waiting, evidence: Evidence) -> Cause:
    match = waiting.match
    is_full = waiting.is_in_line() and evidence.is_full_for(waiting)
    if is_full and evidence.supply.is_mostly_closed:
        return Causes.machines_closed
    if match.finds_slots_closed():
        return Causes.slots_closed
    if match.verdict == "could_start" and not is_full:
        starts = waiting.kind.most_starts if waiting.kind else 0
        return Causes.retried if starts >= RETRIED_FROM_STARTS else Causes.fits
    if match.is_scarce():
        return Causes.scarce_cores if match.is_too_wide() else Causes.scarce
    if match.obstacle not in (None, "cores"):
        return Causes.in_line_for
    if match.is_too_wide() and not is_full:
        return Causes.in_line_for_cores
    return (
        Causes.pool_full if evidence.is_full and not match.group_makes_room else Causes.slots_full
    )


def nearness(row: Row) -> int:
    """Return 0 for jobs in line, 1 if those were not analyzed, 2 if scarce, and 3 for the rest."""
    if row.waiting.is_in_line():
        return int(row.cause is Causes.not_analyzed)
    return 3 if row.waiting.barrier else 2


def precedence(rows: list[Row]) -> list[float]:
    """Return a key that puts first the rows with most jobs that are near to starting."""
    by_nearness = grouped(rows, nearness)
    jobs = [-jobs_in(by_nearness[step]) for step in range(4)]
    return [*jobs, get_args(MainReason).index(rows[0].reason)]


def leading(rows: list[Row]) -> list[Row]:
    """Return the rows with the main reason, and of those the ones in line if there are any."""
    main = min(grouped(rows, lambda row: row.reason).values(), key=precedence, default=[])
    return [row for row in main if row.waiting.is_in_line()] or sorted(main, key=nearness)


def main_reason(rows: list[Row]) -> MainReason:
    return leading(rows)[0].reason if rows else "nothing_waiting"


def with_times(
    rows: list[Row], pool_rate: float, due: Due | None, evidence: Evidence
) -> Iterator[Row]:
    """Give each row of one group its time, or why it has none."""
    lead = leading(rows)
    leaders = {row.waiting.submitter for row in lead}

    def what_decides(row: Row) -> Hashable:  # so that the ladder is climbed once for many rows
        return row.cause, row.waiting.match.is_scarce(), row.waiting.submitter in leaders

    by_no_time: defaultdict[NoTime | None, list[Row]] = defaultdict(list)
    for alike in grouped(rows, what_decides).values():
        by_no_time[no_time_of(alike[0], lead, due, evidence)] += alike
    line = [row.waiting for row in by_no_time[TIMED]]
    time = estimate(line, lead[0].reason, pool_rate, evidence) if line else None
    for no_time, some in by_no_time.items():
        yield from (Row(row.waiting, row.cause, None if no_time else time, no_time) for row in some)


def no_time_of(row: Row, lead: list[Row], due: Due | None, evidence: Evidence) -> NoTime | None:
    """Return the first that fits, or TIMED. `lead` has its group's main reason."""
    waiting, line = row.waiting, [first.waiting for first in lead]
    if row.cause.no_time:
        return row.cause.no_time
    if waiting.match.is_scarce():  # as beside a quota
        return NoTime.little_room
    if all(first.submitter is not waiting.submitter for first in line):
        return NoTime.lesser_reason
    if no_time := next((r.cause.no_time for r in lead if r.cause.no_time), TIMED):
        return no_time
    if any(
        r.waiting.submitter in evidence.at_ceiling and r.cause is not Causes.ceiling for r in lead
    ):
        return NoTime.at_ceiling  # an earlier cause hides it
    if evidence.runs_nothing(waiting.group):
        return NoTime.runs_nothing
    is_unexplained = all(r.reason == "not_matched" and not r.cause.obstacle for r in lead)
    if is_unexplained and evidence.cores_wanted(line) <= max(map(evidence.open_cores, line)):
        return NoTime.enough_cores
    if due and waiting.group == evidence.names.account and due.is_far_exceeded():
        return NoTime.share_falls
    return no_time_by_rate(waiting.group, evidence)


def no_time_by_rate(group: str, evidence: Evidence) -> NoTime | None:
    rate = evidence.turnover.rates[group]
    if not rate.running and running_jobs_of(evidence.members[group]):
        return NoTime.only_subgroups
    if rate.no_time:
        return rate.no_time
    if rate.ages_if_started_together():
        return NoTime.started_together
    return NoTime.outlived_rate if rate.is_outlived() else TIMED


def estimate(
    line: list[Waiting], reason: MainReason, pool_rate: float, evidence: Evidence
) -> Estimate:
    """Return how long it takes to start these jobs of one group.

    In a full pool, the demand that fits under its quota goes first, for whatever the pool frees.
    The rest starts at the group's own rate, which grows with what it then has in use:

        first / pool_rate + (demand - first) / (own_rate * (in_use + first) / in_use)
    """
    group, turnover = line[0].group, evidence.turnover
    members = evidence.own_members[group]
    own_rate = math.fsum(map(turnover.weight_started, members))
    demand, first, hours = weight_of(line), 0.0, 0.0
    if reason == "pool_full" and (room := evidence.room_under_quota.get(group)):
        rooms_above = (above for _, above in evidence.hard_quotas(line[0].submitter))
        for_any_slot = [waiting for waiting in line if not waiting.match.group_makes_room]
        first = max(min(weight_of(for_any_slot), room, *rooms_above), 0)
        # The jobs that reuse the group's own claims need no offer.
        hours = first / min(pool_rate, max(evidence.weight_offered(for_any_slot), own_rate))
    in_use = math.fsum(member.running_weight or member.running or 0 for member in members)
    hours += (demand - first) / (own_rate * (in_use + first) / in_use)
    seconds = round(min(max(hours * 3600, evidence.period), MAX_NUMBER))
    return Estimate(seconds, turnover.rates[group].is_rough)


def longest_time(rows: Iterable[Row]) -> Estimate | None:
    return max((row.time for row in rows if row.time), default=None)


def largest_first(rows: Iterable[Row], key: Callable[[Row], str]) -> list[list[Row]]:
    """Divide the rows by a name, such as their schedd's, and put the part with most jobs first."""
    parts = grouped(rows, key)
    return [parts[name] for name in sorted(parts, key=lambda name: (-jobs_in(parts[name]), name))]


def leading_without_time(rows: list[Row]) -> list[Row]:
    """Return the leading rows that have no time, of the group with most such jobs."""
    untimed = (row for row in leading(rows) if not row.time)
    return next(iter(largest_first(untimed, lambda row: row.waiting.group)), [])


def time_of(rows: list[Row]) -> Estimate | None:
    """Return the longest time, unless some jobs with the main reason have none."""
    return None if leading_without_time(rows) else longest_time(rows)


# ---- What an account is due by its user priority -------------------------------------------------

TURN_REASONS = ("pool_full", "quota")  # for which the negotiator chooses among accounts
HELD_BACK_BELOW_SHARE = 1 / 2  # of what an account would be due if all priorities were equal
FALLING_ABOVE_DUE = 3


def needs_priorities(survey: Survey, reading: Reading, ours: str | None) -> bool:
    """There can be thousands of users' ads, so they are asked for only if they can matter."""
    if not (ours and "queue" in reading and reading["queue"]["ours"]["reason"] in TURN_REASONS):
        return False
    return bool(GroupNames(survey.accounting or [], survey.submitters or [], ours).account)


class Due(NamedTuple):
    """The slot weight that its user priority allows the account which --group names."""

    weight: float
    held: float
    held_by_group: float

    def is_far_exceeded(self) -> bool:
        return self.held > FALLING_ABOVE_DUE * self.weight


def due_if_held_back(rows: list[Row], evidence: Evidence) -> Due | None:
    """Return None unless the account's priority is known, and costs it over half of its share."""
    account, users = evidence.names.account, evidence.survey.users or []
    lead = leading([row for row in rows if row.waiting.group == account])
    if not (account and any(row.waits_its_turn() for row in lead)):
        return None
    ours = {s.name.lower() for s in evidence.own_members[account] if s.running or s.idle}
    group = evidence.negotiated_in(lead[0].waiting.submitter)
    priorities = priorities_beside(ours, users, evidence.quotas.get(group))
    if not ours <= priorities.keys():
        return None

    members = [s for s in evidence.submitters if evidence.negotiated_in(s) == group]
    members = [member for member in members if member.name.lower() in priorities]
    lines = grouped((r.waiting for r in rows if r.waits_its_turn()), lambda w: w.submitter)
    wants: defaultdict[str, float] = defaultdict(float)
    for member in members:
        wants[member.name.lower()] += (member.running_weight or 0) + weight_of(lines[member])
    # A rival's ad can show its starts 300 s late. The group's is fresh, but high after a match.
    ads = [evidence.quotas[group]] if group in evidence.quotas else []
    limit = evidence.quota(evidence.group_at_quota(lead[0].waiting)) or math.inf
    used = min(known_total(ad.used_weight for ad in ads), limit)
    whole = max(evidence.weight_of_group(members, ads) or 0, used)
    due, if_equal = (
        math.fsum(share for name, share in fair_shares(whole, wants, given) if name in ours)
        for given in (priorities, dict.fromkeys(priorities, 1))
    )
    held = evidence.weight_in_use[account] or 0
    return Due(rounded(due), held, whole) if due < HELD_BACK_BELOW_SHARE * if_equal else None


def priorities_beside(
    ours: set[str], users: list[User], group: AccountingAd | None
) -> dict[str, float]:
    """Return those of the users in our group. Each negotiator has its own, so take one's."""
    own = [user for user in users if user.name in ours]
    own.sort(key=lambda u: (not group or u.negotiator == group.negotiator, u.last_heard or 0))
    places = {(user.negotiator, user.group) for user in own[-1:]}
    beside = (user for user in users if (user.negotiator, user.group) in places)
    return {user.name: user.priority for user in beside if user.priority}


def fair_shares(
    whole: float, wants: Mapping[str, float], priorities: Mapping[str, float]
) -> Iterator[tuple[str, float]]:
    """Divide the whole by 1 / priority, and hand on what an account does not want."""
    parts_left = math.fsum(1 / priorities[name] for name in wants)
    for name in sorted(wants, key=lambda name: wants[name] * priorities[name]):
        part = 1 / priorities[name]
        share = min(wants[name], whole * part / max(parts_left, part))
        whole, parts_left = whole - share, parts_left - part
        yield name, share


# ---- The summary: which sentences it has ---------------------------------------------------------

ESSENTIAL, VITAL, USUAL, ASIDE = range(4)  # the order in which sentences get room
MAX_WORDS = 59  # an aside is left out of a paragraph that it would make longer


class Sentence(NamedTuple):
    text: str
    rank: int = USUAL
    jobs: float = 0  # whose cause it gives


def paragraph(sentences: Iterable[Sentence], name: str = "", jobs: float = 0) -> str:
    """Join the sentences that fit. Of the `jobs` that wait, say how many those leave out."""
    given = list(sentences)
    last_cause = max((place for place, sentence in enumerate(given) if sentence.jobs), default=0)

    def text_of(places: list[int]) -> str:
        texts = {place: given[place].text for place in places}
        if rest := rounded(jobs - sum(given[place].jobs for place in places)):
            more = for_number(rest, "more [waits for another cause/wait for other causes]")
            texts[last_cause] = f"{texts.get(last_cause, '')} {rest:,} {more}.".lstrip()
        text = " ".join(texts[place] for place in sorted(texts))
        return f"{short_name(name)}: {text}" if name else text[:1].upper() + text[1:]

    kept: list[int] = []
    for place in sorted(range(len(given)), key=lambda place: given[place].rank):
        text = text_of([*kept, place])
        is_long = given[place].rank == ASIDE and len(text.split()) > MAX_WORDS
        if json_bytes(text) <= MAX_SENTENCE_BYTES and not is_long:
            kept.append(place)
    return text_of(kept)


def for_number(count: float, words: str) -> str:
    """Choose in each [for one/for many]."""
    return re.sub(r"\[(.*?)/(.*?)\]", r"\1" if count == 1 else r"\2", words)


def jobs_that(count: float, words: str) -> str:
    return f"{plural(count, 'job')} {for_number(count, words)}"


def tell_unknown(because: str, evidence: Evidence, name: str = "") -> str:
    sentences = [Sentence(f"it is unknown whether or why jobs wait: {because}.")]
    if name and evidence.names.meant:
        sentences.append(Sentence(f"Did you mean {suggestions(evidence.names)}?"))
    return paragraph([*sentences, *describe_unread_schedds(evidence.analysis)], name)


def describe_unread_schedds(analysis: Analysis | None) -> Iterator[Sentence]:
    if analysis and (unread := len(analysis.failures)):
        some = f"{unread:,} of {plural(len(analysis.scope.by_schedd), 'schedd')}"
        words = for_number(unread, "[was/were] not read, so [its/their] counts are the collector's")
        yield Sentence(f"{some} {words}.", ESSENTIAL)


class Share(NamedTuple):
    """The jobs that one sentence tells of."""

    rows: list[Row]
    example: Row

    @property
    def jobs(self) -> float:
        return jobs_in(self.rows)


def shares_of(rows: list[Row], evidence: Evidence) -> list[Share]:
    """Merge the rows that have one cause. The main reason's come first."""

    def subject_of(row: Row) -> str:
        is_quota = row.cause is Causes.quota
        return evidence.group_at_quota(row.waiting) if is_quota else row.waiting.submitter.schedd

    alike = grouped(largest_kinds_first(rows), Row.counted_as).values()
    shares = [
        Share(some, some[0] if some[0].cause.is_mistake else largest_first(some, subject_of)[0][0])
        for some in sorted(alike, key=lambda some: (precedence(some), some[0].cause.words))
    ]
    reason = main_reason(rows)
    first = next(share for share in shares if share.example.reason == reason)
    return sorted(shares, key=lambda share: share is not first)[:MAX_KINDS]


def largest_kinds_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: size_order(row.waiting.kind) if row.waiting.kind else ())


OLD_COUNT_SECONDS = 60


def age_of_counts(rows: list[Row], now: Number) -> Number:
    counted = (row.waiting for row in rows if row.reason != "schedd_silent")
    oldest = min(filter(None, (w.submitter.last_heard for w in counted if not w.kind)), default=0)
    return max(now - oldest, 0) if oldest and now else None


def tell(members: list[Submitter], answer: Answer, name: str = "") -> str:
    """Return the summary for these submitters. Only that for the --group has a name."""
    rows, evidence = answer.rows_of(members), answer.evidence
    sentences = list(describe_wait(rows, answer)) if rows else [describe_no_wait(members, evidence)]
    # A group asks just after it submits, when even a new count can be out of date.
    age = age_of_counts(rows, evidence.survey.now)
    if age is not None and (name or age > OLD_COUNT_SECONDS):
        sentences.append(Sentence("Some may have started since they were counted.", ASIDE))
    if evidence.are_all_listed(members) and (running := running_jobs_of(members)):
        sentences.append(Sentence(f"{jobs_that(running, '[runs/run]')}.", ASIDE))
    sentences += describe_troubles(members, rows, evidence)
    sentences += describe_notes(rows, evidence) if rows else ()
    sentences += describe_unread_schedds(evidence.analysis)
    return paragraph(sentences, name, jobs_in(rows))


def describe_no_wait(members: list[Submitter], evidence: Evidence) -> Sentence:
    """The collector's counts are old, and leave out the jobs that need no slot."""
    if not evidence.are_all_listed(members):
        return Sentence("no job was waiting for a slot in this pool at the last count.", ESSENTIAL)
    if evidence.job_sums_of(members):
        return Sentence("no job waits for a slot in this pool.", ESSENTIAL)
    return Sentence("this account or group has no jobs in this pool.", ESSENTIAL)


def describe_wait(rows: list[Row], answer: Answer) -> Iterator[Sentence]:
    """Yield how many jobs wait, the main cause, the time, whose turn it is, and other causes."""
    (first, *others), jobs = shares_of(rows, answer.evidence), jobs_in(rows)
    kinds = [row.waiting.kind for row in rows if row.waiting.kind]
    to_correct = next((s for s in (first, *others) if s.example.cause.is_mistake), None)

    def predicate(share: Share) -> str:
        words = filled_in(share.example.cause.words, share, answer.evidence)
        kind = share.example.waiting.kind
        return f"{words} (job {job_name(kind)})" if kind and share is to_correct else words

    if not (others or kinds):
        yield Sentence(f"{plural(jobs, 'job')} {predicate(first)}.", ESSENTIAL, jobs)
    else:
        longest = longest_wait(kinds) if len(kinds) == len(rows) else None
        oldest = "" if longest is None else f", the oldest for {duration(longest)}"
        yield Sentence(f"{jobs_that(jobs, '[waits/wait]')}{oldest}.", ESSENTIAL)
        some = f"{first.jobs:,}" if kinds else f"{first.jobs:,} of them"
        subject = some if others else for_number(jobs, "[It/They]")
        yield Sentence(f"{subject} {predicate(first)}.", ESSENTIAL, first.jobs)
    yield from describe_times(rows, answer)
    for number, share in enumerate(others):
        subject = f"{share.jobs:,}" if kinds else f"Another {plural(share.jobs, 'job')}"
        rank = ASIDE if number and not kinds else USUAL
        if share is to_correct or share.example.cause.has_cure:
            rank = VITAL
        yield Sentence(f"{subject} {predicate(share)}.", rank, share.jobs)


def describe_times(rows: list[Row], answer: Answer) -> Iterator[Sentence]:
    """Yield the slowest group's time, why a leading group has none, and whose turn it is."""
    has_groups = len({row.waiting.group for row in rows if row.waiting.is_in_line()}) > 1
    turn = next(whose_turn(rows, answer), None)

    def owner_of(some: list[Row]) -> str:
        return f"{short_name(some[0].waiting.group or NO_GROUP_NAME)}'s" if has_groups else ""

    timed = largest_first((row for row in rows if row.time), lambda row: row.waiting.group)
    if slowest := max(timed, key=lambda some: some[0].time or (), default=[]):
        jobs, owner, when = jobs_in(slowest), owner_of(slowest), as_time(slowest[0].time)
        is_own = answer.evidence.turnover.rates[slowest[0].waiting.group].furthest_behind
        rate = f"{owner or 'its'} submission's" if is_own else f"{owner or 'the'} recent"
        start = for_number(jobs, f"{jobs:,} [starts/start]")
        yield Sentence(f"At {rate} rate, {start} in about {describe_time(when)}.", ESSENTIAL)
    if untimed := [row for row in leading_without_time(rows) if row.waiting.is_in_line()]:
        subject = (
            f" for {owner_of(untimed)} {plural(jobs_in(untimed), 'job')}" if has_groups else ""
        )
        because = describe_no_time(untimed, answer.evidence)
        yield Sentence(f"No estimate{subject}: {because}.", VITAL)
        is_kept_out = (untimed[0].no_time, untimed[0].reason) == (NoTime.runs_nothing, "pool_full")
        if is_kept_out and not (turn and turn.rank == VITAL):  # which is the better explanation
            lasting = duration(CLAIM_WORKLIFE_SECONDS)
            yield Sentence(f"Others keep a slot from job to job, by default for {lasting}.")
    if turn:
        yield turn


def describe_time(time: Time) -> str:
    """Return, for instance, "40 minutes (13 minutes to 2 hours)"."""
    text, bounds = duration(time["clear_seconds"] or 0), time["clear_range_seconds"]
    return f"{text} ({durations(bounds['low'], bounds['high'])})" if bounds else text


def describe_no_time(rows: list[Row], evidence: Evidence) -> Text:
    """Return why these jobs have no time, or None if they have one."""
    if (untimed := leading_without_time(rows)) and (no_time := untimed[0].no_time):
        return filled_in(no_time.value, Share(untimed, untimed[0]), evidence)
    return None


def whose_turn(rows: list[Row], answer: Answer) -> Iterator[Sentence]:
    """Yield who gets what comes free ahead of each group's jobs, what explains most first."""
    evidence, rooms = answer.evidence, answer.evidence.room_under_quota
    line = [row for row in rows if row.waiting.is_in_line()]
    for some in largest_first(line, lambda row: row.waiting.group):
        waiting, is_full = some[0].waiting, main_reason(some) == "pool_full"
        path = evidence.paths[waiting.submitter]
        under = next((group for group in reversed(path) if group in rooms), "")
        room, over = min(((r, g) for g, r in rooms.items() if g not in path), default=(0, ""))
        if is_full and evidence.has_no_quota(waiting.submitter):
            yield describe_no_quota(jobs_in(some), jobs_in(rows), bool(under))
        elif answer.due and waiting.group == evidence.names.account:
            yield describe_due(answer.due, waiting.group, evidence)
        elif is_full and rooms.get(under, 0) > 0 > round(room, 3) and not is_within(over, under):
            more = f"{evidence.weight_in_use[over]:,} of its {rounded(evidence.quota(over) or 0):,}"
            holding = describe_holding(under, evidence)
            yield Sentence(f"{holding}, and {short_name(over)} {more}.", ASIDE)


def describe_no_quota(jobs: float, of_jobs: float, is_below_a_quota: bool) -> Sentence:
    subject = "[The job/The jobs]" if jobs == of_jobs else f"Of those waiting, {jobs:,}"
    group = "a group with no quota of its own" if is_below_a_quota else "no group with a quota"
    words = f"{subject} [is/are] in {group}, so [it gets/they get] only what the groups leave."
    return Sentence(for_number(jobs, words), VITAL)


def describe_due(due: Due, account: str, evidence: Evidence) -> Sentence:
    weight = amount(due.weight) if due.weight >= 0.1 else "under 0.1"
    share = f"{weight} of the {describe_weight(due.held_by_group, evidence)} that it shares"
    cause = f"The user priority of {short_name(account)} holds it back"
    return Sentence(f"{cause}: it is due {share} with others; see condor_userprio.", VITAL)


def describe_troubles(
    members: list[Submitter], rows: list[Row], evidence: Evidence
) -> Iterator[Sentence]:
    """Yield what the jobs' own ads show, or else their schedds' ads."""
    # A schedd's totals cover every account, so a group whose own jobs are read is not told them.
    is_read = evidence.scope and evidence.scope.groups and evidence.in_scope.issuperset(members)

    def schedds_of(submitters: Iterable[Submitter]) -> list[Schedd]:
        names = set() if is_read else set(map(schedd_of, submitters))
        return [schedd for name, schedd in evidence.schedds.items() if name in names]

    listings, job_sums = evidence.listings_of(members), evidence.job_sums_of(members)
    if restarted := [kind for listing in listings for kind in listing.kinds if kind.most_starts]:
        jobs, most = jobs_in(restarted), max(kind.most_starts for kind in restarted)
        again = for_number(jobs, "[has/have] started before")
        times = for_number(most, f"[once/up to {most:,} times]")
        yield Sentence(f"{jobs:,} of the waiting jobs {again}, {times}.", VITAL)
    is_everyone = len(members) == len(evidence.submitters) and not is_read
    theirs = list(evidence.schedds.values()) if is_everyone else schedds_of(members)
    yield from describe_jobs_to_come(job_sums, theirs)
    if held := known_total(member.held for member in members):
        words = jobs_that(held, "[is/are] held")
        holds = commonest_holds(sum((sums.hold_codes for sums in job_sums), Counter()))
        if holds:
            some = "" if holds[0]["jobs"] == held else f"{holds[0]['jobs']:,} "
            words += f", {some}for {holds[0]['name']}"
        yield Sentence(f"{words}; see condor_q -hold.", VITAL if holds else USUAL)
    if suspended := sum(listing.count("suspended") for listing in listings):
        yield Sentence(f"{jobs_that(suspended, '[is/are] suspended')}.", VITAL)
    waited_on = schedds_of(row.waiting.submitter for row in rows if not row.waiting.kind)
    if requeued := known_total(s.requeued for s in waited_on if 2 * s.requeued > (s.exits or 0)):
        times = plural(requeued, "time")
        yield Sentence(f"Jobs start only to return to the queue ({times} lately).")


def describe_jobs_to_come(job_sums: list[JobSums], schedds: list[Schedd]) -> Iterator[Sentence]:
    if jobs := known_total(schedd.unmaterialized for schedd in schedds):
        words = f"That is not counting {plural(jobs, 'job')} yet to come on the same schedd."
        yield Sentence(words, VITAL)
    elif jobs := known_total(sums.to_come for sums in job_sums):
        yield Sentence(f"A job factory has {jobs:,} more to come.", VITAL)
    if any(sums.may_have_more for sums in job_sums):
        uncounted = "A DAG or a job factory may have more to come."
        yield Sentence("Other jobs may follow those, as from a DAG." if jobs else uncounted, VITAL)


NOTABLE_IDLE_SHARE = 0.25  # of the claimed cores


def describe_notes(rows: list[Row], evidence: Evidence) -> Iterator[Sentence]:
    """Yield what else bears on the wait."""
    by_need = grouped(largest_kinds_first(filter(has_untold_need, rows)), Row.need)
    if needing := max(by_need.values(), key=jobs_in, default=[]):
        also = jobs_that(jobs_in(needing), "also [waits/wait]")
        need = describe_need(Share(needing, needing[0]), evidence)
        yield Sentence(f"Of those waiting, {also} for {need}.", VITAL)
    unjudged = [row for row in rows if not row.waiting.match.is_judged()]
    is_told = {row.cause for row in unjudged} <= {Causes.not_analyzed, Causes.set_aside}
    if not is_told and any(row.waiting.submitter in evidence.in_scope for row in rows):
        words = jobs_that(jobs_in(unjudged), "[was/were] not analyzed")
        yield Sentence(f"Of those waiting, {words}.", VITAL)
    # One that has stopped may be the only one that serves some jobs or slots.
    overdue = [c.age for c in evidence.cycles[1:] if c.is_overdue() and c.has_own_ad]
    if overdue and not evidence.is_negotiator_down:
        count, age = len(evidence.cycles), duration(max(overdue))
        yield Sentence(f"One of {count} negotiators has reported no cycle for {age}.")
    gpus, cores = evidence.supply.capacity["gpus"], evidence.supply.capacity["cores"]
    may_want_gpu = any(row.waiting.match.request.get("gpus") != 0 for row in rows)
    if may_want_gpu and gpus["total"] and gpus["claimed"] == gpus["total"]:
        yield Sentence("All GPUs are claimed.", ASIDE)
    if (idle := evidence.supply.claimed_and_idle) > NOTABLE_IDLE_SHARE * (cores["claimed"] or 0):
        yield Sentence(f"Claimed cores are idle ({idle:,} of {cores['claimed']:,}).", ASIDE)


def has_untold_need(row: Row) -> bool:
    """Return whether the jobs lack more than any free core, and their cause does not name it."""
    match = row.waiting.match
    is_particular = match.obstacle != "cores" or match.is_scarce()
    is_told = row.cause.by_need or bool(row.waiting.barrier)
    return match.verdict == "no_room" and is_particular and not is_told


# ---- The summary: the words that fill its blanks -------------------------------------------------


def filled_in(words: str, share: Share, evidence: Evidence) -> str:
    chosen = for_number(share.jobs, words)
    return re.sub(r"{(\w+)}", lambda blank: BLANKS[blank[1]](share, evidence), chosen)


def describe_verb(share: Share, _: Evidence) -> str:
    is_shown = all(row.waiting.is_in_line() and row.waiting.match.is_judged() for row in share.rows)
    return for_number(share.jobs, "[is/are] in line" if is_shown else "[waits/wait]")


def describe_schedd(share: Share, _: Evidence) -> str:
    more = len({row.waiting.submitter.schedd for row in share.rows}) - 1
    others = f", like {plural(more, 'other')}," if more else ""
    return f"schedd {short_name(share.example.waiting.submitter.schedd)}{others}"


def describe_last_cycle(_: Share, evidence: Evidence) -> str:
    age = [f"for {duration(cycle.age)}" for cycle in evidence.cycles[:1]]
    return " ".join(age if evidence.survey.negotiators else [*age, "and is not advertised"])


def describe_weight(weight: float, evidence: Evidence) -> str:
    is_cores = evidence.supply.weight_is_cores
    return plural(rounded(weight), "core") if is_cores else f"{rounded(weight):,} in slot weight"


def describe_holding(group: str, evidence: Evidence) -> str:
    quota = describe_weight(evidence.quota(group) or 0, evidence)
    return f"{short_name(group)} holds {evidence.weight_in_use[group]:,} of its {quota}"


def describe_fullness(_: Share, evidence: Evidence) -> str:
    supply = evidence.supply
    cores, memory = supply.capacity["cores"], supply.capacity["memory_mib"]
    parts = {
        "of cores claimed": (cores["claimed"] or 0) / cores["total"],
        "short of memory or disk": (cores["stranded"] or 0) / cores["total"],
        "closed": supply.closed / cores["total"],
    }
    if supply.lacks_memory:
        parts["of memory claimed"] = fraction(memory["claimed"], memory["total"]) or 0
    listed = ", ".join(f"{part:.0%} {what}" for what, part in parts.items() if part > 0.005)
    return listed or "no core is available"


def describe_closure(_: Share, evidence: Evidence) -> str:
    if not (cores := evidence.supply.capacity["cores"]["total"]):
        return "no core is advertised"
    closed = f"{evidence.supply.closed:,} of {plural(cores, 'core')}"
    return f"machines are draining or unavailable ({closed})"


def describe_mean_size(share: Share, _: Evidence) -> str:
    weight = weight_of(row.waiting for row in share.rows)
    return plural(rounded(round(weight / share.jobs, 1)), "core")


def describe_need(share: Share, _: Evidence) -> str:
    """Return what follows "wait for"."""
    match = share.example.waiting.match
    if "availablegpus" in map(str.lower, match.attributes):
        return "a suitable GPU"
    if match.is_too_wide():
        return f"{match.request['cores']:,} cores in one slot"
    needs: dict[Obstacle, str] = {
        "requirements": f"a slot that meets the Requirements{about(match.attributes)}",
        "policy": f"a slot's policy{about(match.attributes)} to hold",
        "cores": "a core in a suitable slot",
        "gpus": "a GPU",
    }
    return needs.get(match.obstacle, str(match.obstacle))


def describe_clause(share: Share, _: Evidence) -> str:
    match = share.example.waiting.match
    expression = "Requirements" if match.obstacle == "requirements" else "a slot's policy"
    return expression + about(match.attributes)


def about(attributes: Sequence[str]) -> str:
    return f" on {', '.join(attributes)}" if attributes else ""


def describe_most(share: Share, _: Evidence) -> str:
    match = share.example.waiting.match
    most = most_text(match.obstacle, match.most_on_offer, match.attributes)
    return f"over {most}" if match.most_on_offer else most


def most_text(obstacle: Obstacle, most: Number, attributes: Sequence[str]) -> str:
    """Memory and disk are exact, so that a request can be set to them."""
    unit = {"gpus": "GPU", "cores": "core"}.get(str(obstacle))
    others = f"; one with enough is ruled out by {', '.join(attributes)}" if attributes else ""
    if not most:
        return (f"a {unit}" if unit else f"any {obstacle}") + others
    return (plural(most, unit) if unit else f"{most:,} MiB of {obstacle}") + others


def describe_running_nothing(share: Share, evidence: Evidence) -> str:
    group = share.example.waiting.group
    subject = "the account" if group == evidence.names.account else "the group"
    is_fresh = evidence.are_all_listed(evidence.members[group])
    return f"{subject} {'runs nothing' if is_fresh else 'ran nothing when counted'}"


def describe_together(share: Share, evidence: Evidence) -> str:
    ages = evidence.turnover.rates[share.example.waiting.group].ages_if_started_together()
    return f"{len(ages):,} jobs started together and have run for {durations(ages[0], ages[-1])}"


def describe_progress(share: Share, evidence: Evidence) -> str:
    submission = evidence.turnover.rates[share.example.waiting.group].furthest_behind
    assert submission  # only that rate can have too few ended jobs
    ended, ages = submission.ended, submission.ages
    cluster = f"cluster {submission.cluster} on {short_name(submission.schedd)}"
    count = f"only {plural(ended, 'job')}" if ended else "no job"
    words = f"{count} of {cluster} {for_number(ended or 1, '[has/have]')} ended"
    if submission.more_may_have_ended:
        words = f"too few jobs of {cluster} are known to have ended"
    if not ages:
        return words
    others = for_number(len(ages), f"{len(ages):,} [has/have] run")
    return f"{words}, and {others} for {durations(min(ages), max(ages))}"


BLANKS: dict[str, Callable[[Share, Evidence], str]] = {
    "wait": describe_verb,
    "schedd": describe_schedd,
    "silence": lambda *_: duration(SILENT_AFTER_SECONDS),
    "since": describe_last_cycle,
    "holding": lambda share, e: describe_holding(e.group_at_quota(share.example.waiting), e),
    "fullness": describe_fullness,
    "closure": describe_closure,
    "slot": lambda _, evidence: f"{evidence.supply.largest_slot:,}",
    "opening": lambda _, evidence: f"{evidence.supply.largest_opening:,}",
    "mean_size": describe_mean_size,
    "free": lambda _, evidence: plural(evidence.supply.free, "free core"),
    "unknown": lambda _, evidence: evidence.unknown_because,
    "need": describe_need,
    "clause": describe_clause,
    "most": describe_most,
    "attributes": lambda share, _: ", ".join(share.example.attributes),
    "runs_nothing": describe_running_nothing,
    "together": describe_together,
    "progress": describe_progress,
}


def amount(number: Number) -> str:
    if number is None:
        return "?"
    return f"{number:.2e}" if number >= 1e7 else f"{number:,.1f}".removesuffix(".0")


def memory_size(mebibytes: Number) -> str:
    if mebibytes is not None and mebibytes < 2**10:
        return f"{math.ceil(mebibytes):,} MiB"
    scale, unit = (2**20, "TiB") if (mebibytes or 0) >= 10 * 2**20 else (2**10, "GiB")
    return f"{amount(scaled(mebibytes, 1 / scale))} {unit}"


MAX_SHORT_NAME_BYTES = 64  # a name in a sentence


def short_name(name: str) -> str:
    return escape_and_truncate(name, MAX_SHORT_NAME_BYTES)


MAX_SCHEDD_BYTES = 100  # in a job's name, which is for pasting


def job_name(kind: IdleKind) -> str:
    cluster, process = kind.job_id
    return f"{cluster}.{process} on {escape_and_truncate(kind.schedd, MAX_SCHEDD_BYTES)}"


# ---- The answer in the record --------------------------------------------------------------------

MAX_WAIT_GROUPS = 12


class WaitSummary(TypedDict, total=False):
    jobs: Annotated[Number, Figure("Idle jobs that want the pool", "wait_jobs")]
    by_reason: Annotated[
        dict[Reason, float],
        Figure("Waiting jobs by reason", "wait_reason_jobs", by="reason", cap=len(REASONS)),
    ]
    reason: Annotated[MainReason, Figure("The main reason, nothing_waiting or unknown")]
    summary: Annotated[str, Figure("A few sentences, fit to show as they are")]
    starts_per_hour: Annotated[
        Number,
        Figure("Jobs that all schedds start as others end, per hour", "wait_starts_per_hour"),
    ]
    clear_seconds: Annotated[
        Number,
        Figure("Longest estimate for a group that waits for a full pool", "wait_clear_seconds"),
    ]
    clear_range_seconds: Annotated[Range, range_figure("the pool's", "wait_clear_range_seconds")]
    age_seconds: Annotated[
        Number, Figure("Age of the oldest count of waiting jobs", "wait_age_seconds")
    ]
    weight_is_cores: Annotated[
        bool, Figure("Whether the pool's SLOT_WEIGHT is cores", "wait_weight_is_cores")
    ]
    groups: Annotated[
        list[WaitingGroupRow], Figure("Most waiting jobs first", by="group", cap=MAX_WAIT_GROUPS)
    ]
    groups_other: Annotated[int, Figure("Groups with waiting jobs left out")]


def summarise_wait(by_collector: Answer, answer: Answer) -> WaitSummary:
    """The counts and reasons are the collector's, so that --analyze does not move their graphs."""
    if because := by_collector.evidence.unknown_because:
        summary = tell_unknown(because, answer.evidence)
        return WaitSummary(jobs=None, reason="unknown", summary=summary, clear_seconds=None)
    counted, decided = (
        grouped(source.rows, lambda row: row.waiting.group or NO_GROUP_NAME)
        for source in (by_collector, answer)
    )
    groups = [
        summarise_wait_group(
            name, Answer(by_collector.evidence, rows), Answer(answer.evidence, decided[name])
        )
        for name, rows in counted.items()
    ]
    kept = largest_rows(groups, lambda group: group["jobs"], MAX_WAIT_GROUPS)
    by_reason = grouped(by_collector.rows, lambda row: row.reason)
    time = as_time(longest_time(row for row in answer.rows if row.reason == "pool_full"))
    return WaitSummary(
        jobs=jobs_in(by_collector.rows),
        by_reason={reason: jobs_in(by_reason[reason]) for reason in REASONS},
        reason=main_reason(by_collector.rows),
        summary=tell(answer.evidence.submitters, answer),
        clear_seconds=time["clear_seconds"],
        clear_range_seconds=time["clear_range_seconds"],
        age_seconds=age_of_counts(by_collector.rows, answer.evidence.survey.now),
        groups=kept,
        groups_other=len(groups) - len(kept),
    )


class WaitingGroupRow(TypedDict):
    name: Annotated[str, Figure("A group or subgroup, or other")]
    jobs: Annotated[float, Figure("A group's waiting jobs", "wait_group_jobs")]
    reason: Annotated[MainReason, Figure("Its main reason")]
    clear_seconds: Annotated[
        Number,
        Figure("Time to start a group's jobs at the recent rate", "wait_group_clear_seconds"),
    ]
    clear_range_seconds: Annotated[
        Range, range_figure("a group's", "wait_group_clear_range_seconds")
    ]
    young_jobs: Annotated[Number, Figure("Its running jobs that started within a schedd's window")]
    no_time_because: Annotated[Text, Figure("Why it has no time, in words; else null")]
    starts_per_hour: Annotated[
        Number, Figure("Jobs that a group starts per hour", "wait_group_starts_per_hour")
    ]
    running_cores: Annotated[
        Number, Figure("Slot weight that a group holds, with subgroups", "wait_group_running_cores")
    ]
    quota_cores: Annotated[
        Number, Figure("A group's quota, in slot weight", "wait_group_quota_cores")
    ]


def summarise_wait_group(name: str, by_collector: Answer, answer: Answer) -> WaitingGroupRow:
    """Both answers have only the rows of this name."""
    evidence, counted = by_collector.evidence, by_collector.rows
    groups = {row.waiting.group for row in counted}  # two only for NO_GROUP_NAME
    rates = [evidence.turnover.rates[group] for group in groups]
    because = describe_no_time(answer.rows, answer.evidence)
    return WaitingGroupRow(
        name=name,
        jobs=jobs_in(counted),
        reason=main_reason(counted),
        **as_time(time_of(answer.rows)),
        young_jobs=total(None if r.ages is None else bisect_right(r.ages, r.window) for r in rates),
        no_time_because=because if answer.rows else NoTime.not_in_line.value,
        starts_per_hour=total(rate.per_hour() for rate in rates if not rate.no_time) or None,
        running_cores=total(evidence.weight_in_use[group] for group in groups),
        quota_cores=None if NO_GROUP in groups else rounded_if_known(evidence.quota(name)),
    )


OurJobs = Annotated[Number, Figure("Jobs of the --group", "ours_jobs", label="status")]


class Ours(TypedDict):
    name: Annotated[str, Figure("The group or account, as the pool spells it")]
    running: OurJobs
    idle: OurJobs
    held: OurJobs
    running_cores: Annotated[
        Number, Figure("Slot weight that the --group holds", "ours_running_cores")
    ]
    quota_cores: Annotated[
        Number, Figure("The --group's quota, in slot weight", "ours_quota_cores")
    ]
    reason: Annotated[MainReason, Figure("Its main reason, nothing_waiting or unknown")]
    clear_seconds: Annotated[
        Number, Figure("Time to start the --group's jobs at the recent rate", "ours_clear_seconds")
    ]
    clear_range_seconds: Annotated[Range, range_figure("the --group's", "ours_clear_range_seconds")]
    no_time_because: Annotated[Text, Figure("Why its waiting jobs have no time; else null")]
    summary: Annotated[str, Figure("Its answer, in a few sentences")]


NO_SUCH_ACCOUNT = (
    "this account or group has no jobs in this pool, or the name is wrong."
    " A first job takes some seconds to show."
)


def summarise_ours(answer: Answer, asked: str) -> Ours:
    evidence = answer.evidence
    groups = sorted(evidence.names.our_groups())
    name = groups[-1] if groups else escape_and_truncate(asked)
    members = [member for group in groups for member in evidence.members.get(group, [])]
    uncounted_because = why_group_is_uncounted(evidence.survey, groups)
    unknown_because = uncounted_because or evidence.unknown_because
    if not uncounted_because and total(member.idle for member in members) is None:
        unknown_because = "its submitter ads could not be read"
    is_unknown = unknown_because and not evidence.listings_of(members)
    rows = [] if is_unknown else answer.rows_of(members)

    def add_up(amounts: Iterable[Number]) -> Number:
        return None if uncounted_because or (is_unknown and not members) else total(amounts)

    if is_unknown:
        summary = tell_unknown(unknown_because, evidence, name)
    elif evidence.names.is_known:
        summary = tell(members, answer, name)
    else:
        summary = f"{short_name(name)}: {NO_SUCH_ACCOUNT}"
    return Ours(
        name=name,
        running=add_up(member.running for member in members),
        idle=add_up(member.idle for member in members),
        held=add_up(member.held for member in members),
        running_cores=add_up(evidence.weight_in_use.get(group, 0) for group in groups),
        quota_cores=rounded_if_known(evidence.quota(name)),
        reason="unknown" if is_unknown else main_reason(rows),
        **as_time(time_of(rows)),
        no_time_because=describe_no_time(rows, evidence),
        summary=summary,
    )


VERDICTS: list[Verdict] = list(get_args(Verdict))


class KindRow(TypedDict):
    name: Annotated[str, Figure("One job's id and its schedd, for condor_q")]
    group: Annotated[str, Figure("Its group or subgroup, or other")]
    jobs: Annotated[int, Figure("Idle jobs in this row")]
    longest_wait_seconds: Annotated[Number, Figure("Longest wait of one of them")]
    cores: Annotated[Number, Figure("Cores that the named job requests")]
    memory_mib: Annotated[Number, Figure("Memory that it requests")]
    gpus: Annotated[Number, Figure("GPUs that it requests")]
    reason: Annotated[MainReason, Figure("The reason that goes with their cause")]
    verdict: Annotated[Verdict, Figure("no_machine, no_room, could_start or not_analyzed")]
    obstacle: Annotated[Obstacle, Figure("What stops them, or null")]
    slots: Annotated[Number, Figure("Slots that would take it, if empty")]
    slots_with_room: Annotated[Number, Figure("Slots that would take it now")]
    most_on_offer: Annotated[Number, Figure("For a size that no slot has: the most that one has")]
    attributes: Annotated[list[str], Figure("In the clause to blame", cap=MAX_ATTRIBUTES)]
    clear_seconds: Annotated[Number, Figure("Its group's time, if that covers these jobs")]
    clear_range_seconds: Annotated[Range, range_figure("that")]


class AnalysisSummary(TypedDict, total=False):
    jobs: Annotated[
        Number, Figure("Idle jobs that the schedds listed for --analyze", "analysis_jobs")
    ]
    longest_wait_seconds: Annotated[
        Number,
        Figure("Longest wait of a job listed for --analyze", "analysis_longest_wait_seconds"),
    ]
    by_verdict: Annotated[
        dict[Verdict, int],
        Figure(
            "Idle jobs by the verdict of --analyze",
            "analysis_verdict_jobs",
            by="verdict",
            cap=len(VERDICTS),
        ),
    ]
    causes: Annotated[list[KindRow], Figure("Kinds merged by cause", cap=MAX_KINDS)]
    causes_other: Annotated[int, Figure("Causes left out")]
    kinds: Annotated[list[KindRow], Figure("Each kind alone", cap=MAX_KINDS)]
    kinds_other: Annotated[int, Figure("Kinds left out")]
    schedds_asked: Annotated[
        int, Figure("Schedds that --analyze asked for their jobs", "analysis_schedds_asked")
    ]
    schedds_answered: Annotated[
        int, Figure("Schedds that listed their jobs for --analyze", "analysis_schedds_answered")
    ]
    summary: Annotated[str, Figure("The answer, in a few sentences")]


def summarise_analysis(answer: Answer, analysis: Analysis) -> AnalysisSummary:
    evidence, asked = answer.evidence, len(analysis.scope.by_schedd)
    members = [submitter for submitter in evidence.submitters if submitter in evidence.in_scope]
    summary = AnalysisSummary(
        jobs=None,
        longest_wait_seconds=longest_wait(analysis.kinds),
        schedds_asked=asked,
        schedds_answered=asked - len(analysis.failures),
        summary=tell(members, answer),
    )
    if summary["schedds_answered"] or not asked:
        group_of = lru_cache(maxsize=None)(evidence.names.group_of)
        kinds = [
            (row.counted_as(), summarise_kind(row, kind, group_of(kind.account) or NO_GROUP_NAME))
            for row in largest_kinds_first(answer.rows)
            if (kind := row.waiting.kind)
        ]
        causes = merged_by_cause(kinds)
        by_verdict = grouped(analysis.kinds, lambda kind: kind.match.verdict)
        summary["jobs"] = jobs_in(analysis.kinds)
        summary["by_verdict"] = {v: int(jobs_in(by_verdict[v])) for v in VERDICTS}
        summary["causes"], summary["causes_other"] = causes[:MAX_KINDS], len(causes[MAX_KINDS:])
        summary["kinds"] = [kind for _, kind in kinds[:MAX_KINDS]]
        summary["kinds_other"] = len(kinds[MAX_KINDS:])
    return summary


def summarise_kind(row: Row, kind: IdleKind, group: str) -> KindRow:
    return KindRow(
        name=job_name(kind),
        group=short_name(group),
        jobs=kind.jobs,
        longest_wait_seconds=kind.longest_wait,
        cores=kind.match.request.get("cores"),
        memory_mib=kind.match.request.get("memory"),
        gpus=kind.match.request.get("gpus"),
        reason=row.reason,
        verdict=kind.match.verdict,
        obstacle=row.obstacle,
        slots=kind.match.slots,
        slots_with_room=kind.match.slots_with_room,
        most_on_offer=kind.match.most_on_offer,
        attributes=list(row.attributes),
        **as_time(row.time),
    )


def merged_by_cause(kinds: list[tuple[Hashable, KindRow]]) -> list[KindRow]:
    """Let the first of a group's kinds that are counted together, with one time, stand for all."""
    together = defaultdict(list)
    for counted_as, kind in kinds:
        together[counted_as, kind["group"], kind["clear_seconds"]].append(kind)
    causes: list[KindRow] = []
    for alike in together.values():
        waits = [wait for kind in alike if (wait := kind["longest_wait_seconds"]) is not None]
        jobs = sum(kind["jobs"] for kind in alike)
        causes.append(alike[0] | {"jobs": jobs, "longest_wait_seconds": max(waits, default=None)})
    return sorted(causes, key=lambda row: (-row["jobs"], -(row["longest_wait_seconds"] or 0)))


# ---- Jobs, with --detail -------------------------------------------------------------------------


class JobSummary(TypedDict, total=False):
    schedds_asked: Annotated[
        int, Figure("Schedds that --detail asked for their jobs", "schedds_asked")
    ]
    schedds_answered: Annotated[
        int, Figure("Schedds that listed their jobs for --detail", "schedds_answered")
    ]
    by_status: Annotated[
        dict[str, Number],
        Figure(
            "Jobs that the schedds listed for --detail, by status",
            "jobs",
            by="status",
            cap=len(JOB_STATUSES) + 1,
        ),
    ]
    requested: RequestsByStatus
    unsized: Annotated[Number, Figure("Jobs with a request that is not known", "unsized_jobs")]
    waiting: TimeWaited
    blocked: Blocked
    held_by_reason: Annotated[
        list[HoldRow], Figure("Most jobs first", by="reason", cap=MAX_HOLD_REASONS)
    ]
    held_by_reason_other: Annotated[int, Figure("Hold reasons left out")]
    efficiency: Efficiency
    network: Network
    hs06: Hs06
    ended: EndedSummary


def summarise_all_jobs(survey: Survey, slots: list[Slot] | None) -> JobSummary:
    """Summarise the jobs that the schedds listed, or that a dump holds."""
    replies, dumped = survey.replies or [], list(survey.jobs)
    queues = [reply.queue for reply in replies if reply.queue is not None]
    histories = [reply.history for reply in replies if reply.history is not None]
    jobs = JobSummary(schedds_asked=len(replies), schedds_answered=len(queues))
    if queues or dumped:
        jobs |= summarise_jobs([dumped, *queues], slots)
    if histories:
        jobs["ended"] = summarise_ended(histories, any(reply.is_capped for reply in replies))
    return jobs


class Network(TypedDict):
    jobs: Annotated[Number, Figure("Running jobs that report network use", "network_jobs")]
    input_mb: Annotated[
        Number,
        Figure("Network input of the running jobs that report it", "network_input_bytes", scale=MB),
    ]
    output_mb: Annotated[
        Number,
        Figure(
            "Network output of the running jobs that report it", "network_output_bytes", scale=MB
        ),
    ]


class Hs06(TypedDict):
    jobs: Annotated[Number, Figure("Running jobs that have an HS06 benchmark factor", "hs06_jobs")]
    cores: Annotated[Number, Figure("Running cores times HS06 per core", "hs06_cores")]
    wall_seconds: Annotated[
        Number, Figure("Running core time times HS06 per core", "hs06_wall_seconds")
    ]
    cpu_seconds: Annotated[
        Number, Figure("Running CPU time times HS06 per core", "hs06_cpu_seconds")
    ]


def summarise_jobs(queues: list[list[Job]], slots: list[Slot] | None) -> JobSummary:
    """`slots` is None if it is not known which are available."""
    jobs = list(chain(*queues))
    by_status = grouped(jobs, lambda job: job.category.status)
    running, idle = by_status["running"], by_status["idle"]
    summary = JobSummary(
        by_status={s: job_count(by_status[s]) for s in (*JOB_STATUSES.values(), "unknown")},
        requested=RequestsByStatus(
            running=summarise_requests(running), idle=summarise_requests(idle)
        ),
        unsized=add_amounts(jobs).unsized_jobs,
        waiting=summarise_time_waited(idle),
        blocked=Blocked(
            no_room=None if slots is None else count_without_room(idle, slots),
            concurrency_limit=total(map(count_at_concurrency_limit, queues)),
        ),
        efficiency=summarise_efficiency(running),
    )
    summary |= summarise_holds(by_status["held"])
    used = add_amounts(running)
    if used.network_jobs:
        summary["network"] = Network(
            jobs=used.network_jobs, input_mb=used.input_mb, output_mb=used.output_mb
        )
    if used.hs06_jobs:
        summary["hs06"] = Hs06(
            jobs=used.hs06_jobs,
            cores=used.hs06_cores,
            wall_seconds=used.hs06_wall_seconds,
            cpu_seconds=used.hs06_cpu_seconds,
        )
    return summary


class RequestTotals(TypedDict):
    cores: Annotated[Number, Figure("Cores that jobs request", "requested_cores")]
    memory_mib: Annotated[
        Number, Figure("Memory that jobs request", "requested_memory_bytes", scale=MIB)
    ]
    disk_kib: Annotated[Number, Figure("Disk that jobs request", "requested_disk_bytes", scale=KIB)]


class RequestsByStatus(TypedDict):
    running: Annotated[RequestTotals, Figure("Of running jobs", label="status")]
    idle: Annotated[RequestTotals, Figure("Of idle jobs", label="status")]


def summarise_requests(jobs: list[Job]) -> RequestTotals:
    amounts = add_amounts(job for job in jobs if job.category.needs_slot)
    return RequestTotals(
        cores=amounts.cores, memory_mib=amounts.memory_mib, disk_kib=amounts.disk_kib
    )


class WaitedBucket(TypedDict):
    name: Annotated[str, Figure("The bucket")]
    jobs: Annotated[Number, Figure("Idle jobs by time waited", "waiting_jobs")]


class TimeWaited(TypedDict):
    buckets: Annotated[
        list[WaitedBucket], Figure("By time since a job became idle", by="waited", cap=len(BUCKETS))
    ]
    longest_seconds: Annotated[
        Number, Figure("Longest wait of an idle job", "longest_wait_seconds")
    ]


def summarise_time_waited(idle: list[Job]) -> TimeWaited:
    by_bucket = grouped(idle, lambda job: job.category.bucket)
    buckets = [WaitedBucket(name=name, jobs=job_count(by_bucket[name])) for name in BUCKETS]
    return TimeWaited(buckets=buckets, longest_seconds=longest_wait(idle))


class WallBucket(TypedDict):
    name: Annotated[str, Figure("The bucket")]
    jobs: Annotated[Number, Figure("Running jobs by wall time", "running_jobs")]
    core_seconds: Annotated[
        Number, Figure("Core time of running jobs' current runs", "running_core_seconds")
    ]
    cpu_seconds: Annotated[
        Number, Figure("CPU time of running jobs' current runs", "running_cpu_seconds")
    ]
    efficiency: Annotated[
        Number,
        Figure("Running jobs' CPU time over core time, by wall time", "running_efficiency_ratio"),
    ]


class EfficiencyTotals(TypedDict):
    jobs: Annotated[Number, Figure("Jobs in all the buckets")]
    core_seconds: Annotated[Number, Figure("Their core time")]
    cpu_seconds: Annotated[Number, Figure("Their CPU time")]
    efficiency: Annotated[
        Number, Figure("CPU time over core time of all running jobs", "cpu_efficiency_ratio")
    ]


ByWallTime = Annotated[
    list[WallBucket], Figure("By wall time", label="size", by="wall", cap=len(BUCKETS))
]


def describe_stall() -> str:
    share, age = STALLED_BELOW_EFFICIENCY, duration(STALLED_AFTER_SECONDS)
    return f"below {share:.0%} CPU efficiency after {age}"


class Efficiency(TypedDict):
    single_core: ByWallTime
    multi_core: ByWallTime
    overall: EfficiencyTotals
    stalled_jobs: Annotated[Number, Figure(f"Running jobs {describe_stall()}", "stalled_jobs")]


def summarise_efficiency(running: list[Job]) -> Efficiency:
    def overall(jobs: Iterable[Job]) -> EfficiencyTotals:
        amounts = add_amounts(jobs)
        return EfficiencyTotals(
            jobs=amounts.jobs,
            core_seconds=amounts.core_seconds,
            cpu_seconds=amounts.cpu_seconds,
            efficiency=fraction(amounts.cpu_seconds, amounts.core_seconds),
        )

    rows = grouped(running, lambda job: (job.category.multi_core, job.category.bucket))
    return Efficiency(
        single_core=[WallBucket(name=name, **overall(rows[False, name])) for name in BUCKETS],
        multi_core=[WallBucket(name=name, **overall(rows[True, name])) for name in BUCKETS],
        overall=overall(job for job in running if job.category.bucket),
        stalled_jobs=add_amounts(running).stalled_jobs,
    )


class Blocked(TypedDict):
    no_room: Annotated[Number, Figure("Idle jobs that fit no available slot", "no_room_jobs")]
    concurrency_limit: Annotated[
        Number, Figure("Idle jobs at a concurrency limit", "concurrency_limit_jobs")
    ]


def count_without_room(idle: list[Job], slots: list[Slot]) -> Number:
    """Count the jobs that fit no available slot. An unknown amount is taken to fit."""
    most_memory: defaultdict[tuple[float, float], float] = defaultdict(float)
    for (cores, memory, _, gpus), _ in openings_in(slots):
        key = cores or 0, math.inf if gpus is None else gpus
        most_memory[key] = max(most_memory[key], math.inf if memory is None else memory)

    def fits(request: Resources) -> bool:
        cores, memory, _, gpus = (amount or 0 for amount in request)
        return any(cores <= c and gpus <= g and memory <= m for (c, g), m in most_memory.items())

    by_request = grouped(idle, lambda job: job.category.node_request)
    return total(job_count(jobs) for size, jobs in by_request.items() if size and not fits(size))


def count_at_concurrency_limit(queue: list[Job]) -> Number:
    autoclusters = grouped(queue, lambda job: job.category.autocluster or job.category).values()
    return total(
        job_count(job for job in jobs if job.category.status == "idle")
        for jobs in autoclusters
        if is_at_concurrency_limit(job.category.rejection for job in jobs)
    )


MAX_HOLD_REASONS = 8

HOLD_REASONS: dict[Number, str] = dict(enumerate("""
    Unspecified UserRequest GlobusGramError JobPolicy CorruptedCredential JobPolicyUndefined
    FailedToCreateProcess UnableToOpenOutput UnableToOpenInput UnableToOpenOutputStream
    UnableToOpenInputStream InvalidTransferAck TransferOutputError TransferInputError IwdError
    SubmittedOnHold SpoolingInput JobShadowMismatch InvalidTransferGoAhead HookPrepareJobFailure
    MissedDeferredExecutionTime StartdHeldJob UnableToInitUserLog FailedToAccessUserAccount
    NoCompatibleShadow InvalidCronSettings SystemPolicy SystemPolicyUndefined
    GlexecChownSandboxToUser PrivsepChownSandboxToUser GlexecChownSandboxToCondor
    PrivsepChownSandboxToCondor MaxTransferInputSizeExceeded MaxTransferOutputSizeExceeded
    JobOutOfResources InvalidDockerImage FailedToCheckpoint EC2UserError EC2InternalError
    EC2AdminError EC2ConnectionProblem EC2ServerError EC2InstancePotentiallyLostError
    PreScriptFailed PostScriptFailed SingularityTestFailed JobDurationExceeded JobExecuteExceeded
    HookShadowPrepareJobFailure CannotSwitchPrimaryGroup
""".split()))  # fmt: skip


class HoldRow(TypedDict):
    code: Annotated[Number, Figure("HoldReasonCode")]
    name: Annotated[str, Figure("HTCondor's name for the code")]
    jobs: Annotated[Number, Figure("Held jobs by the commonest reasons", "held_jobs")]


def commonest_holds(jobs_by_code: Mapping[Number, float]) -> list[HoldRow]:
    rows = [
        HoldRow(
            code=code,
            name=HOLD_REASONS.get(code, "Unknown" if code is None else f"Code{code}"),
            jobs=jobs,
        )
        for code, jobs in jobs_by_code.items()
    ]
    return largest_rows(rows, lambda row: row["jobs"] or 0, MAX_HOLD_REASONS)


def summarise_holds(held: list[Job]) -> JobSummary:
    by_code = grouped(held, lambda job: job.category.hold_code)
    kept = commonest_holds({code: job_count(jobs) for code, jobs in by_code.items()})
    return JobSummary(held_by_reason=kept, held_by_reason_other=len(by_code) - len(kept))


class EndedTotals(TypedDict):
    jobs: Annotated[Number, Figure("Jobs that ended in the last five minutes", "ended_jobs")]
    core_seconds: Annotated[
        Number,
        Figure("Core time of jobs that ended in the last five minutes", "ended_core_seconds"),
    ]
    cpu_seconds: Annotated[
        Number, Figure("CPU time of jobs that ended in the last five minutes", "ended_cpu_seconds")
    ]


class EndedSummary(TypedDict):
    window_seconds: Annotated[int, Figure("How far back the history is counted")]
    schedds_answered: Annotated[int, Figure("Schedds whose history was read")]
    capped: Annotated[bool, Figure("True if a schedd's history may hold more recent jobs")]
    completed: Annotated[EndedTotals, Figure("Ended with exit code 0", label="ending")]
    failed: Annotated[EndedTotals, Figure("Ended with another code or by a signal", label="ending")]
    removed: Annotated[EndedTotals, Figure("Removed before they completed", label="ending")]


def summarise_ended(histories: list[list[Job]], is_capped: bool) -> EndedSummary:
    def ended(ending: str) -> EndedTotals:
        sums = add_amounts(job for job in chain(*histories) if job.category.status == ending)
        return EndedTotals(
            jobs=sums.jobs, core_seconds=sums.core_seconds, cpu_seconds=sums.cpu_seconds
        )

    return EndedSummary(
        window_seconds=ENDED_WITHIN_SECONDS,
        schedds_answered=len(histories),
        capped=is_capped,
        completed=ended("completed"),
        failed=ended("failed"),
        removed=ended("removed"),
    )


# ==== 5. Show: the record, and nothing else, as JSON, text, a picture or metrics ==================


def problems_in(reading: Reading) -> list[str]:
    """Return what makes the reading incomplete."""
    errors = {"error": reading.get("error"), "schedd_error": reading.get("schedd_error")}
    warnings = [f"warning: {warning}" for warning in reading.get("warnings", [])]
    return [f"{key}: {error}" for key, error in errors.items() if error] + warnings


def known_queue(reading: Reading) -> Queue:
    """Return the queue, with None for a sum that is 0 only because no schedd gave a value."""
    queue = reading.get("queue", Queue()).copy()
    for key in ("running", "idle", "held"):
        if not queue.get(key) and all(row[key] is None for row in queue.get("busiest", [])):
            queue[key] = None
    return queue


def as_json(record: Record) -> str:
    return json.dumps(record, indent=2, sort_keys=True, allow_nan=False)


def as_one_line(reading: Reading, verb: str) -> str:
    if "error" in reading:
        return f"{verb}, with an error in the reading: {reading['error']}"
    claimed = f"{verb}: {reading['slots']['claimed']} of {reading['slots']['total']} slots claimed"
    if "queue" not in reading:
        return f"{claimed}, queue unknown ({reading['schedd_error']})"
    if (idle := known_queue(reading)["idle"]) is None:
        return f"{claimed}, queue unknown (no schedd advertises its idle jobs)"
    return f"{claimed}, {idle} jobs waiting ahead"


# ---- Panels: what the text and the picture both show ---------------------------------------------


# What a part of a bar stands for. In the picture, each has a colour of its own.
Meaning = Literal["in use", "not in use", "waiting", "over quota", "cannot be used"]
USED_AND_UNUSED: list[Meaning] = ["in use", "in use", "not in use"]


class Bar(NamedTuple):
    label: str
    parts: Sequence[Number]  # up to three, end to end
    note: str
    meanings: Sequence[Meaning] = USED_AND_UNUSED  # of each part; one with none has no colour


class TableRow(NamedTuple):
    name: str
    cells: Sequence[str]  # the first is a count
    is_ours: bool = False


class Panel(NamedTuple):
    title: str
    facts: Sequence[tuple[str, str]] = ()  # each a label and a sentence
    bars: Sequence[Bar] = ()  # on one scale, which the longest sets
    legend: Sequence[str] = ()  # a name for each part of the bars, or ""
    more: int = 0  # rows left out
    table: Sequence[TableRow] = ()


def panels_of(record: Record, rows: int) -> list[Panel]:
    """Return the panels, the answer first, with about `rows` groups, sites and schedds."""

    def first_rows(panel: Panel) -> Panel:
        if len(panel.bars) == rows + 1 and not panel.more:  # "and 1 more" would take its line
            return panel
        return panel._replace(bars=panel.bars[:rows], more=panel.more + len(panel.bars[rows:]))

    reading = record["reading"]
    title = f"Pool {record['pool']} at {record['collected_at']}, from {reading['collector']}"
    if "error" in reading:
        return [Panel(title)]
    if reading["collector"].startswith("file:"):
        title += f" (ads from {record['ads_at']})" if "ads_at" in record else " (ads not dated)"
    queue, sites = reading.get("queue", Queue()), [site_bar(site) for site in reading["sites"]]
    wait, legend = queue.get("wait", WaitSummary()), ("claimed", "", "not claimed")
    panels = [
        Panel(title, list(answer_facts(reading))),
        causes_panel(queue.get("analysis", AnalysisSummary())),
        wait_panel(queue),
        Panel(BY_REASON, bars=[] if "analysis" in queue else reason_bars(wait)),
        first_rows(group_panel(reading, queue)),
        Panel("Capacity", bars=list(capacity_bars(reading))),
        first_rows(Panel("Cores by site", bars=sites, legend=legend, more=reading["sites_other"])),
        first_rows(schedd_panel(queue)),
        *detail_panels(reading),
    ]
    return [panel for panel in panels if panel.facts or panel.table or len(panel.bars) > 1]


def percent(share: Number) -> str:
    return "?" if share is None else f"{share:.1%}"


def share_bar(label: str, part: Number, whole: Number, note: str) -> Bar:
    share = fraction(part, whole)
    drawn = min(share or 0, 1)
    return Bar(label, (drawn, 0, 1 - drawn), f"{percent(share):>6}  {note}")


def waiting_bar(label: str, jobs: float) -> Bar:
    return Bar(label, [jobs], plural(jobs, "job"), ["waiting"])


def weight_text(weight: Number, wait: WaitSummary) -> str:
    """Give a slot weight with its unit."""
    if not wait.get("weight_is_cores", True):
        return f"{amount(weight)} in weight"
    return "1 core" if weight == 1 else f"{amount(weight)} cores"


def queue_sentence(queue: Queue) -> str:
    """Lead with this pool's demand: a schedd's totals include the jobs that go to other pools."""
    wait, weight = queue.get("wait", WaitSummary()), queue.get("idle_cores")
    totals = ", ".join(f"{amount(queue[key])} {key}" for key in ("idle", "running", "held"))
    if queue["unmaterialized"]:
        totals += f", {amount(queue['unmaterialized'])} not yet materialized"
    if wait.get("jobs") in (None, queue["idle"]):
        text = totals + (f"; the idle jobs want {weight_text(weight, wait)}" if weight else "")
    else:
        wanted = f", for {weight_text(weight, wait)}" if weight else ""
        text = f"{amount(wait['jobs'])} waiting here{wanted}. The schedds, for all pools: {totals}"
    age = wait.get("age_seconds")
    return f"{text} (counts up to {duration(UPDATE_SECONDS if age is None else max(age, 1))} old)"


def answer_facts(reading: Reading) -> Iterator[tuple[str, str]]:
    cores, slots, queue = reading["cores"], reading["slots"], known_queue(reading)
    if "ours" in queue:
        yield "Ours", queue["ours"]["summary"]
    elif "analysis" in queue:
        yield "Waiting", queue["analysis"]["summary"]
    elif "wait" in queue:
        yield "Waiting", queue["wait"]["summary"]
    if slots["total"]:
        share = f"{percent(cores['claimed_fraction'])} of {plural(cores['total'], 'core')}"
        claimed = f"{slots['claimed']:,} of {plural(slots['total'], 'slot')}"
        silent = f", {count:,} silent" if (count := reading["silent_machines"]) else ""
        yield "In use", f"{share} ({claimed}, {plural(reading['machines'], 'machine')}{silent})"
    if slots["total"] and cores["available"] is not None:
        free = f"{plural(cores['available'], 'core')} free"
        if (openings := reading.get("openings")) and openings["largest_cores"]:
            free += f"; the largest opening is {plural(openings['largest_cores'], 'core')}"
            free += f", {memory_size(openings['largest_memory_mib'])}"
        yield "Room", free
    yield "Queue", queue_sentence(queue) if queue.get("schedds") else "unknown"


VERDICT_WORDS: dict[Verdict, str] = {  # for the reason not_matched, which says nothing itself
    "no_machine": "cannot start",
    "no_room": "cannot start yet",
    "could_start": "fit a free slot",
    "not_analyzed": "not analyzed",
}


def cause_text(row: KindRow) -> str:
    """Name the row's reason, or its obstacle if the reason is only that they get no slot."""
    reason, verdict, obstacle = row["reason"], row["verdict"], row["obstacle"]
    if obstacle in get_args(OwnObstacle):
        return str(obstacle).replace("_", " ") + about(row["attributes"])
    if reason == "not_matched" or (reason, verdict) == ("too_large", "no_machine"):
        fate = VERDICT_WORDS[verdict]
    elif reason == "pool_full" or (reason, verdict) == ("too_large", "no_room"):
        fate = "wait for room"
    else:
        return ("cannot start: " if verdict == "no_machine" else "") + reason.replace("_", " ")
    if (most := row["most_on_offer"]) is not None:
        offer = most_text(obstacle, most, row["attributes"])
        return f"{fate}: {'at most' if most else 'no suitable slot has'} {offer}"
    is_test = obstacle in get_args(SlotTest)
    return f"{fate}: {obstacle}{about(row['attributes'])}" if is_test else fate


def causes_panel(analysis: AnalysisSummary) -> Panel:
    facts = []
    for row in analysis.get("causes", []):
        cause = cause_text(row)
        if row["clear_seconds"]:
            cause += f"; about {describe_time(row)}"
        cores, memory, gpus = row["cores"], row["memory_mib"], row["gpus"]
        sizes = cores and plural(cores, "core"), memory and memory_size(memory)
        named = row["name"], *sizes, gpus and plural(gpus, "GPU")
        job = ", ".join(str(part) for part in named if part)
        facts.append((f"{row['jobs']:7,}", f"{cause} ({job})"))
    more = analysis.get("causes_other", 0)
    return Panel("Jobs by what stops them, with one of each", facts, more=more)


def time_text(group: WaitingGroupRow) -> str:
    if group["clear_seconds"] is not None:
        return f"about {describe_time(group)}"
    return f"no estimate: {group['no_time_because']}"


def waiting_groups(queue: Queue) -> list[WaitingGroupRow]:
    """Return the groups' rows. The collector's for an analyzed --group give way to its answer."""
    groups, ours = queue.get("wait", WaitSummary()).get("groups", []), queue.get("ours")
    if not (ours and "analysis" in queue):
        return groups
    own: Any = {**ours, "jobs": ours["idle"]}
    others = [group for group in groups if not is_within(group["name"], ours["name"])]
    return largest_rows([*others, own] if ours["idle"] else others, itemgetter("jobs"), MAX_ROWS)


SLOT_REASONS = REASONS[REASONS.index("pool_full") :]  # --analyze can show these to be wrong


def wait_panel(queue: Queue) -> Panel:
    """Leave out what the first paragraph has said."""
    wait, ours, table = queue.get("wait", WaitSummary()), queue.get("ours"), []
    groups, said = waiting_groups(queue), (ours or wait).get("reason")
    has_reasons = any(group["reason"] != said for group in groups)
    for group in groups:
        is_ours = ours is not None and is_within(group["name"], ours["name"])
        reason = group["reason"].replace("_", " ")
        # Leave to the rows of causes what the collector may have wrong, or what says nothing.
        unsure = ["not_matched"] if is_ours else [] if ours else SLOT_REASONS
        if "analysis" in queue and group["reason"] in unsure:
            reason = ""
        jobs, when = plural(group["jobs"], "job"), time_text(group)
        cells = [jobs, reason, when] if has_reasons else [jobs, when]
        is_above_ours = ours is not None and not is_ours and is_within(ours["name"], group["name"])
        name = f"rest of {group['name']}" if is_above_ours else group["name"]
        table.append(TableRow(name, cells, is_ours))
    if len(table) == 1 and (table[0].is_ours or not ours):
        return Panel("")
    title = "How long each group waits"
    if any(row.is_ours for row in table):
        title += "; * is ours"
    if (age := wait.get("age_seconds")) is not None:
        title += f" (counts up to {duration(max(age, 1))} old)"
    return Panel(title, table=table, more=wait.get("groups_other", 0))


BY_REASON = "Waiting jobs by reason"


def reason_bars(wait: WaitSummary) -> list[Bar]:
    by_reason = wait.get("by_reason", {})
    reasons = sorted(
        (reason for reason in REASONS if by_reason.get(reason)), key=lambda r: -by_reason[r]
    )
    return [waiting_bar(reason.replace("_", " "), by_reason[reason]) for reason in reasons]


def group_bar(name: str, running: Number, quota: Number, waiting: Number, wait: WaitSummary) -> Bar:
    used = running or 0
    within = used if quota is None else min(used, quota)
    if quota is None:
        size = weight_text(running, wait)
    else:
        size = f"{amount(running)} of {weight_text(quota, wait)}"
    parts = within, used - within, (quota or within) - within
    note = f"{size}, {amount(waiting)} waiting"
    return Bar(name, parts, note, ["in use", "over quota", "not in use"])


def group_panel(reading: Reading, queue: Queue) -> Panel:
    """Show the groups with waiting jobs, and then the other top-level groups.

    An account, or a subgroup with no quota, has no bar: its jobs are in its group's.
    """
    wait, waiting = queue.get("wait", WaitSummary()), waiting_groups(queue)
    top_level, bars = {group["name"]: group for group in reading.get("groups", [])}, []
    drawn = [g for g in waiting if g["name"] in top_level or g["quota_cores"] is not None]
    for group in drawn:
        name = group["name"]
        jobs = total(other["jobs"] for other in waiting if is_within(other["name"], name))
        if name == NO_GROUP_NAME and len(drawn) < len(waiting):  # it may hold the account
            jobs = top_level.get(name, {"idle": jobs})["idle"]
        bar = group_bar(name, group["running_cores"], group["quota_cores"], jobs, wait)
        has_parts = any(is_within(other["name"], name) for other in drawn if other is not group)
        bars.append(bar._replace(note=f"{bar.note}, with subgroups") if has_parts else bar)
    shown = {group["name"].partition(".")[0] for group in drawn}
    others = [group for name, group in top_level.items() if name.partition(".")[0] not in shown]
    more = len(top_level) + reading.get("groups_other", 0) - len(shown) - len(others)
    bars += [group_bar(g["name"], g["running_cores"], None, g["idle"], wait) for g in others]
    legend = "running", "over quota", "quota left"
    return Panel("Groups and quotas", bars=bars, legend=legend, more=max(more, 0))


CORE_MEANINGS: dict[Use, list[Meaning]] = {
    "claimed": USED_AND_UNUSED,
    "available": ["not in use"],
    "stranded": ["cannot be used"],
    "draining": ["cannot be used"],
    "unavailable": ["cannot be used"],
    "backfill": ["in use"],
}


def capacity_bars(reading: Reading) -> Iterator[Bar]:
    cores, memory, gpus = reading["cores"], reading["memory_mib"], reading["gpus"]
    for use, meanings in CORE_MEANINGS.items():
        if count := cores[use]:
            bar = share_bar(f"cores {use}", count, cores["total"], amount(count))
            yield bar._replace(meanings=meanings)
    if memory["total"]:
        note = f"{memory_size(memory['claimed'])} of {memory_size(memory['total'])}"
        yield share_bar("memory claimed", memory["claimed"], memory["total"], note)
    if gpus["total"]:
        note = f"{amount(gpus['claimed'])} of {amount(gpus['total'])}"
        yield share_bar("GPUs claimed", gpus["claimed"], gpus["total"], note)


def site_bar(site: Site) -> Bar:
    claimed, cores = site["claimed_cores"], site["cores"]
    note = f"{percent(fraction(claimed, cores)):>6}  {amount(claimed)} of {amount(cores)}"
    return Bar(site["name"], (claimed, 0, (cores or 0) - (claimed or 0)), note)


def schedd_panel(queue: Queue) -> Panel:
    bars = []
    for row in queue.get("busiest", []):
        clear = f"; {describe_time(row)}" if row["clear_seconds"] else ""
        note = f"{amount(row['running'])} running, {amount(row['idle'])} idle{clear}"
        if row["running"] or row["idle"]:
            bars.append(
                Bar(row["name"], (row["running"], row["idle"]), note, ["in use", "waiting"])
            )
    # Schedds with no such jobs come last, and are not counted as left out.
    more = queue.get("schedds", 0) - len(bars) if len(bars) == len(queue.get("busiest", [])) else 0
    title = "Jobs by schedd, and time to clear"
    return Panel(title, bars=bars, legend=("running", "idle"), more=more)


def job_facts(jobs: JobSummary) -> Iterator[tuple[str, str]]:
    def listed(counts: Iterable[tuple[str, Number]]) -> str:
        return ", ".join(f"{amount(count)} {name}" for name, count in counts if count) or "none"

    yield "Jobs", listed(jobs["by_status"].items())
    idle, running = (amount(jobs["requested"][status]["cores"]) for status in ("idle", "running"))
    yield "Cores", f"{idle} requested by idle jobs, {running} by running jobs"
    if (longest := jobs["waiting"]["longest_seconds"]) is not None:
        yield "Waited", f"{duration(longest)} at most"
    if any((blocked := jobs["blocked"]).values()):
        no_room, limited = amount(blocked["no_room"]), amount(blocked["concurrency_limit"])
        yield "Blocked", f"{no_room} with no room in any slot, {limited} at a concurrency limit"
    if holds := jobs["held_by_reason"]:
        yield "Held", listed((row["name"], row["jobs"]) for row in holds)
    if (efficiency := jobs["efficiency"]["overall"]["efficiency"]) is not None:
        stalled = plural(jobs["efficiency"]["stalled_jobs"] or 0, "job")
        yield "CPU", f"{percent(efficiency)} efficiency; {stalled} {describe_stall()}"
    if ended := jobs.get("ended"):
        counts = listed((key, ended[key]["jobs"]) for key in ("completed", "failed", "removed"))
        yield "Ended", f"{counts} in the last {duration(ended['window_seconds'])}"


def detail_panels(reading: Reading) -> Iterator[Panel]:
    def span(bucket: str) -> str:
        return "over 3d" if bucket == "longer" else f"under {bucket}"

    jobs, facts = reading.get("jobs", JobSummary()), []
    if (load := reading.get("load")) and reading["cores"]["claimed"]:
        per_core = load["mean_per_claimed_core"]
        mean = "?" if per_core is None else f"{per_core:.2f}"
        unmeasured = f", {count:,} not measured" if (count := load["unmeasured_slots"]) else ""
        underused = f"{amount(load['underused_slots'])} underused{unmeasured}"
        facts.append(("Load", f"{mean} per claimed core; busy slots: {underused}"))
    yield Panel("Detail", [*facts, *(job_facts(jobs) if "by_status" in jobs else ())])
    if "by_status" not in jobs:
        return
    waited = [(span(row["name"]), row["jobs"]) for row in jobs["waiting"]["buckets"]]
    bars = [waiting_bar(label, count) for label, count in waited if count]
    yield Panel("Idle jobs by time waited", bars=bars)
    efficiency = jobs["efficiency"]
    sizes = {"single-core": efficiency["single_core"], "multi-core": efficiency["multi_core"]}
    bars = [
        share_bar(
            f"{size}, {span(row['name'])}",
            row["cpu_seconds"],
            row["core_seconds"],
            plural(row["jobs"] or 0, "job"),
        )
        for size, rows in sizes.items()
        for row in rows
        if row["core_seconds"]
    ]
    yield Panel("CPU efficiency by wall time", bars=bars, legend=("CPU time", "", "unused"))


def bar_ends(panel: Panel, width: int) -> Iterator[tuple[Bar, list[int]]]:
    """Yield each bar with where its parts end, if the longest bar has this width."""
    longest = max((known_total(bar.parts) for bar in panel.bars), default=0) or 1
    for bar in panel.bars:
        reaches = accumulate(part or 0 for part in bar.parts)
        yield bar, [round(width * reach / longest) for reach in reaches]


def legend_of(panel: Panel) -> Iterator[tuple[int, str]]:
    """Yield the number and the name of each part that is drawn."""
    for part, name in enumerate(panel.legend):
        if any(bar.parts[part] for bar in panel.bars):
            yield part, name


def one_column_each(text: str, last: str) -> str:
    """Escape the characters after `last`, and unprintable ones, whose width is not known."""
    return "".join(c if c <= last and c.isprintable() else ascii(c)[1:-1] for c in text)


def clipped(text: str, columns: int) -> str:
    return text if len(text) <= columns else text[: columns - 1] + "~"


# What is not broken: a short remark in brackets, a number with its unit, and the last two words.
KEPT_TOGETHER = re.compile(r"\([^()]{1,45}\)|\d [a-zA-Z]|(?<= )\S{1,20} \S{1,20}$")


def wrapped(head: str, text: str, columns: int) -> list[str]:
    """Wrap a text that has no control characters, to the right of a head if there is one."""
    import textwrap

    indent = len(head) or 4
    glued = KEPT_TOGETHER.sub(lambda words: words[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        glued, columns, initial_indent=head, subsequent_indent=" " * indent, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]


def labelled(label: str, text: str, columns: int) -> list[str]:
    return wrapped(f"{label:9}" if label else "", text, columns)


def table_lines(
    panel: Panel, last_letter: str, name_columns: int, columns: int
) -> Iterator[tuple[str, bool]]:
    """Yield the lines of the panel's table, and whether each is ours. The last cell can wrap."""
    rows = [
        [clipped(one_column_each(row.name, last_letter), name_columns), *row.cells]
        for row in panel.table
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row, (name, count, *middle, last) in zip(panel.table, rows):
        cells = zip([name, count.rjust(widths[1]), *middle], widths)
        head = "".join(f"{cell:{width}}  " for cell, width in cells if width)
        head = ("* " if row.is_ours else "  ") + head
        if len(head) > columns - MIN_CELL_COLUMNS:
            lines = [head.rstrip(), *wrapped(" " * 4, last, columns)]
        else:
            lines = wrapped(head, last, columns)
        yield from ((line, row.is_ours) for line in lines)


MIN_CELL_COLUMNS = 24


# ---- Text: in ASCII, which is the same in every locale, pipe and mail ----------------------------

SCREEN_COLUMNS, SCREEN_LINES = 80, 40
CHART_ROWS = 5  # of groups, sites and schedds on the screen; fewer if they would not fit
MARKS = "#+."
LABEL_COLUMNS, BAR_COLUMNS = 22, 16


def panel_lines(panel: Panel) -> Iterator[str]:
    legend = ", ".join(f"{MARKS[part]} {name}" for part, name in legend_of(panel))
    for label, text in ("", panel.title + (f" ({legend})" if legend else "")), *panel.facts:
        yield from labelled(label, one_column_each(text, "~"), SCREEN_COLUMNS)
    yield from (line for line, _ in table_lines(panel, "~", LABEL_COLUMNS, SCREEN_COLUMNS))
    for bar, ends in bar_ends(panel, BAR_COLUMNS):
        drawn = ""
        for mark, end in zip(MARKS, ends):
            drawn = drawn.ljust(end, mark)
        label = clipped(one_column_each(bar.label, "~") or "(no name)", LABEL_COLUMNS)
        head = f"  {label:{LABEL_COLUMNS}} {drawn:{BAR_COLUMNS}} "
        yield from wrapped(head, bar.note, SCREEN_COLUMNS)
    if panel.more:
        yield f"  and {panel.more:,} more"


def ever_shorter_panels(record: Record) -> Iterator[list[Panel]]:
    """Yield the panels with less and less, but always the answer and the groups' table."""
    for rows in range(CHART_ROWS, 1, -1):
        panels = panels_of(record, rows)
        yield panels
        panels = [panel for panel in panels if panel.title != BY_REASON]  # the table says as much
        yield panels
    while panels and panels.pop().bars:
        yield [*panels, Panel("For the other charts, use --print svg.")]


def as_text(record: Record) -> str:
    problems = Panel("", [("", problem) for problem in problems_in(record["reading"])])
    for panels in ever_shorter_panels(record):
        blocks = ("\n".join(panel_lines(panel)) for panel in (problems, *panels))
        text = "\n\n".join(filter(None, blocks))
        if text.count("\n") < SCREEN_LINES or "load" in record["reading"]:  # --detail may scroll
            break
    return text


# ---- The picture ---------------------------------------------------------------------------------
# The font is monospaced, so that a text's width follows from its length. Sizes are in pixels.

PICTURE_ROWS = 12
COLOURS: dict[Meaning, str] = {  # apart in brightness too, for colour-blind readers
    "in use": "#0072b2",
    "not in use": "#d0d0d0",
    "waiting": "#e69f00",
    "over quota": "#cc79a7",
    "cannot be used": "#404040",
}
BOLD = ' font-weight="bold"'
PROBLEM_COLOUR = "#a33b00"
PICTURE_WIDTH, MARGIN, LINE_HEIGHT, CHAR_WIDTH = 920, 20, 20, 8
PICTURE_COLUMNS = (PICTURE_WIDTH - 2 * MARGIN) // CHAR_WIDTH
BAR_LEFT, BAR_WIDTH, NOTE_LEFT = 252, 250, 512
LAST_NARROW_LETTER = "\u04ff"  # Latin, Greek and Cyrillic


def svg_text(
    x: int, text: str, y: int, right: int = PICTURE_WIDTH - MARGIN, style: str = ""
) -> str:
    import html

    shown = clipped(one_column_each(text, LAST_NARROW_LETTER), (right - x) // CHAR_WIDTH)
    return f'<text x="{x}" y="{y}"{style} xml:space="preserve">{html.escape(shown, False)}</text>'


def svg_box(x: int, width: int, meaning: Meaning, y: int) -> str:
    return f'<rect x="{x}" y="{y - 11}" width="{width}" height="13" fill="{COLOURS[meaning]}"/>'


class Picture:
    """SVG elements, added line by line from the top."""

    def __init__(self) -> None:
        self.elements: list[str] = []
        self.y = MARGIN - 6  # the baseline of the last line

    def add_sentence(self, label: str, text: str, style: str = "") -> None:
        for line in labelled(label, one_column_each(text, LAST_NARROW_LETTER), PICTURE_COLUMNS):
            self.add_line(line, style)

    def add_line(self, line: str, style: str) -> None:
        self.y += LINE_HEIGHT
        self.elements.append(svg_text(MARGIN, line, self.y, style=style))

    def add_bar(self, bar: Bar, ends: list[int]) -> None:
        self.y += LINE_HEIGHT
        label = bar.label or "(no name)"
        self.elements.append(svg_text(MARGIN, label, self.y, right=BAR_LEFT - CHAR_WIDTH))
        for meaning, start, end in zip(bar.meanings, [0, *ends], ends):
            if end > start:
                self.elements.append(svg_box(BAR_LEFT + start, end - start, meaning, self.y))
        columns = (PICTURE_WIDTH - MARGIN - NOTE_LEFT) // CHAR_WIDTH
        for number, line in enumerate(wrapped("", bar.note, columns)):
            self.y += LINE_HEIGHT if number else 0
            self.elements.append(svg_text(NOTE_LEFT, line, self.y))

    def add_panel(self, panel: Panel) -> None:
        self.add_sentence("", panel.title, BOLD)
        x = NOTE_LEFT
        for part, name in legend_of(panel):
            meaning = panel.bars[0].meanings[part]
            self.elements += [svg_box(x, 13, meaning, self.y), svg_text(x + 18, name, self.y)]
            x += 32 + CHAR_WIDTH * len(name)
        for label, text in panel.facts:
            self.add_sentence(label, text)
        name_columns = (BAR_LEFT - MARGIN) // CHAR_WIDTH
        for line, is_ours in table_lines(panel, LAST_NARROW_LETTER, name_columns, PICTURE_COLUMNS):
            self.add_line(line, BOLD if is_ours else "")
        for bar, ends in bar_ends(panel, BAR_WIDTH):
            self.add_bar(bar, ends)
        if panel.more:
            self.add_sentence("", f"and {panel.more:,} more")


def as_svg(record: Record) -> str:
    import html

    picture, (first, *rest) = Picture(), panels_of(record, PICTURE_ROWS)
    picture.add_panel(first)
    for problem in problems_in(record["reading"]):
        picture.add_sentence("", problem, f' fill="{PROBLEM_COLOUR}"')
    for panel in rest:
        picture.y += LINE_HEIGHT
        picture.add_panel(panel)
    width, height = PICTURE_WIDTH, picture.y + MARGIN
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        f' viewBox="0 0 {width} {height}" role="img" fill="#1a1a1a" font-size="13"',
        ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        f"<title>{html.escape(one_column_each(first.title, LAST_NARROW_LETTER), False)}</title>",
        f'<rect width="{width}" height="{height}" fill="#ffffff"/>',
    ]
    return "\n".join([*head, *picture.elements, "</svg>"])


# ---- Metrics for Prometheus ----------------------------------------------------------------------

METRIC_PREFIX = "htcondor_pool_"


@lru_cache
def figures_in(part: type) -> list[tuple[str, Any, Figure]]:
    """Return each key of a part, with its type (of a list, its rows' type) and its Figure."""
    figures = []
    for key, hint in get_type_hints(part, globals(), include_extras=True).items():
        kind, figure = get_args(hint) if get_origin(hint) is Annotated else (hint, Figure(""))
        figures.append((key, get_args(kind)[0] if get_origin(kind) is list else kind, figure))
    return figures


def with_label(labels: str, label: str, value: str) -> str:
    # Names are printable, so JSON's escapes are just the two that Prometheus has.
    return f"{labels},{label}={json.dumps(value, ensure_ascii=False)}" if label else labels


def samples(
    part: type, values: Mapping[str, Any], labels: str
) -> Iterator[tuple[Figure, str, float]]:
    """Yield each known value that has a metric, with its labels."""
    for key, kind, figure in figures_in(part):
        value = values.get(key)
        if figure.by and isinstance(value, list):
            entries = [(row["name"], row) for row in value]
        elif figure.by and value and not figure.metric:  # a single row
            entries = [(value["name"], value)]
        else:
            entries = sorted(value.items()) if figure.by and value else [("", value)]
        for name, entry in entries:
            all_labels = with_label(with_label(labels, figure.label, key), figure.by, name)
            if isinstance(entry, dict) and not figure.metric:
                yield from samples(kind, entry, all_labels)
            elif isinstance(entry, (int, float)) and figure.metric:
                yield figure, all_labels, entry * figure.scale


def seconds_since_epoch(time_text: str) -> int:
    return int(datetime.fromisoformat(time_text.replace("Z", "+00:00")).timestamp())


class DerivedMetrics(TypedDict):
    """Metrics that are worked out from the record, and are not keys in it."""

    up: Annotated[bool, Figure("1 if the pool's slots could be read", "up")]
    part_up: Annotated[
        dict[str, bool], Figure("1 if a part of the reading is complete", "part_up", by="part")
    ]
    timestamp: Annotated[int, Figure("When the reading was taken", "reading_timestamp_seconds")]
    ads_timestamp: Annotated[Number, Figure("When a dump's ads are from", "ads_timestamp_seconds")]
    warnings: Annotated[int, Figure("Warnings in the reading", "warnings")]
    slots_claimed: Annotated[Number, Figure("Claimed slots over all slots", "slots_claimed_ratio")]
    left_out: Annotated[
        dict[str, Number],
        Figure("Rows of a list that are too small to have series", "rows_left_out", by="list"),
    ]


def derive_metrics(record: Record) -> DerivedMetrics:
    reading = record["reading"]
    queue = known_queue(reading)
    parts = {
        "slots": "slots" in reading,
        "queue": None not in (queue["running"], queue["idle"], queue["held"]),
        "groups": "groups" in reading and bool(queue["schedds"]),
    }
    if jobs := reading.get("jobs"):
        asked, ended = jobs["schedds_asked"], jobs.get("ended")
        parts["jobs"] = "by_status" in jobs and jobs["schedds_answered"] == asked
        if asked:
            is_whole = ended and ended["schedds_answered"] == asked and not ended["capped"]
            parts["history"] = bool(is_whole)
    if analysis := queue.get("analysis"):
        parts["analysis"] = analysis["schedds_answered"] == analysis["schedds_asked"]
    left_out: dict[str, Number] = {
        "sites": reading.get("sites_other"),
        "groups": reading.get("groups_other"),
    }
    if slots := reading.get("slots"):
        left_out["domains"] = reading.get("machine_domains_other", 0)
    if "schedds" in queue:
        left_out["schedds"] = queue["schedds"] - len(queue["busiest"])
        left_out["wait_groups"] = queue.get("wait", WaitSummary()).get("groups_other")
    if jobs:
        left_out["hold_reasons"] = jobs.get("held_by_reason_other")
    return DerivedMetrics(
        up="error" not in reading,
        part_up=parts,
        timestamp=seconds_since_epoch(record["collected_at"]),
        ads_timestamp=seconds_since_epoch(record["ads_at"]) if "ads_at" in record else None,
        warnings=len(reading.get("warnings", [])),
        slots_claimed=fraction(slots["claimed"], slots["total"]) if slots else None,
        left_out=left_out,
    )


def as_prometheus(record: Record) -> str:
    pool = f'pool="{record["pool"]}"'
    gauges: defaultdict[Figure, dict[str, float]] = defaultdict(dict)
    reading = record["reading"] | {"queue": known_queue(record["reading"])}
    for part, values in (DerivedMetrics, derive_metrics(record)), (Reading, reading):
        for figure, labels, value in samples(part, values, pool):
            # Two schedds can share a name, but two series cannot.
            gauges[figure][labels] = gauges[figure].get(labels, 0) + value
    lines = []
    for figure, series in gauges.items():
        name = METRIC_PREFIX + figure.metric
        lines += [f"# HELP {name} {figure.meaning}.", f"# TYPE {name} gauge"]
        lines += [f"{name}{{{labels}}} {value}" for labels, value in series.items()]
    return "\n".join(lines)


VIEWS = {"json": as_json, "text": as_text, "svg": as_svg, "prometheus": as_prometheus}


# ==== 6. Deliver: POST the record, and write the textfile =========================================

POST_ATTEMPTS = 3
MIN_POST_SECONDS = 3  # a shorter try would fail a monitor that is only slow
MIN_RETRY_SECONDS = 0.5  # less would only replace the real reason with a time-out


def post(record: Record, monitor: Monitor, deadline: float) -> str | None:
    """Deliver the record, or return why not. The ingest keeps the latest, so a retry is safe."""
    body = json.dumps(record, allow_nan=False).encode()
    for attempt in range(1, POST_ATTEMPTS + 1):
        until = deadline_for(
            deadline, POST_SHARE if attempt < POST_ATTEMPTS else 1, MIN_POST_SECONDS
        )
        verdicts, failure = run_worker(partial(post_once, monitor, body, until), until)
        if verdicts and verdicts[-1] is None:
            return None
        if failure:
            reason = f"the monitor {failure}" if failure == TIMED_OUT else failure
            verdicts.append(Refusal(without_secrets(reason, monitor.token), failure == TIMED_OUT))
        reason, retryable, asked_pause = verdicts[-1]
        if not retryable or attempt == POST_ATTEMPTS:
            break
        pause = max(asked_pause, attempt / 2)
        if time.monotonic() + pause + MIN_RETRY_SECONDS > deadline:
            return f"{reason} (no time left to try again in {duration(max(pause, 1))})"
        time.sleep(pause)
    return f"{reason} (after {attempt} attempts)" if attempt > 1 else str(reason)


MAX_REPLY_BYTES = 2**16  # the ingest answers in about a hundred


def post_once(monitor: Monitor, body: bytes, deadline: float) -> Iterator[Refusal | None]:
    """In a worker: one attempt. A failed handshake sends nothing, so each store gets a try."""
    import requests
    from urllib3.exceptions import HTTPError  # requests lets some of these through

    def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Token {monitor.token}"
        return request

    session = requests.Session()
    session.trust_env = is_https(monitor.url)  # a proxy could read the token in plain HTTP
    # With allow_redirects=False, requests still reads a redirect's whole body, however long.
    session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
    stores = trust_stores(monitor)
    for tried, store in enumerate(stores, 1):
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
            is_success = reply.status_code < 300  # of any other reply, the status is enough
            content = (
                reply.raw.read(MAX_REPLY_BYTES + 1, decode_content=True) if is_success else b""
            )
        except (OSError, ValueError, HTTPError) as error:
            if shortage(error):
                raise
            yield refusal_for_error(error, monitor, stores[:tried])
            if not re.search("issuer|self.signed|X509", str(error)):
                return
        else:
            yield refusal_in_reply(reply.status_code, reply.headers, content, monitor.token)
            return


def trust_stores(monitor: Monitor) -> Sequence[str | bool]:
    """Return values to try for `verify`, whose default ignores SSL_CERT_FILE and the system."""
    import ssl

    if monitor.insecure:
        return [False]
    system = ssl.get_default_verify_paths()
    return monitor.ca_bundles or [path for path in (system.cafile, system.capath) if path] or [True]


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
    retryable: bool = False
    retry_after: float = 0


def retry_after(header: str) -> float:
    """Return the seconds to wait, or 0 if the header is missing or not valid."""
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    with suppress(InvalidHeader, ValueError, OverflowError):
        return min(Retry().parse_retry_after(header), MAX_NUMBER)
    return 0


def refusal_in_reply(
    status: int, headers: Mapping[str, str], body: bytes, token: str
) -> Refusal | None:
    """Return why the reply is not a delivery, or None if it is."""
    if 300 <= status < 400:
        # Followed, it would become a GET, which the ingest answers with 200.
        target = escape_and_truncate(without_secrets(headers.get("Location", "nowhere"), token))
        return Refusal(f"HTTP {status}: a redirect to {target}; correct SWF_MONITOR_URL")
    if not 200 <= status < 300:
        retryable = status in (408, 429) or status >= 500
        usual = "the monitor is busy or down; see its log" if retryable else CHECK_URL
        reason = f"HTTP {status}: {STATUS_CURES.get(status, usual)}"
        return Refusal(reason, retryable, retry_after(headers.get("Retry-After", "")))
    if "html" in headers.get("Content-Type", "").lower() or body.lstrip().startswith(b"<"):
        return Refusal(f"HTTP {status} with an HTML page, perhaps a sign-in portal; {CHECK_URL}")
    if len(body) > MAX_REPLY_BYTES:
        return Refusal(f"HTTP {status} with a reply too long to be the ingest's; {CHECK_URL}")
    with suppress(ValueError, AttributeError, RecursionError):
        if json.loads(body).get("stored") is False:
            return Refusal(f"HTTP {status}, but the record was not stored; see the monitor's log")
    return None


def describe_store(store: str | bool, monitor: Monitor) -> str:
    if isinstance(store, CaBundle):
        return f"{store} (from {store.origin})"
    return str(store) if monitor.ca_bundles else "the system's store"


def refusal_for_error(
    error: BaseException, monitor: Monitor, stores: Sequence[str | bool]
) -> Refusal:
    """Explain an error that requests raised before there was a reply."""
    from requests import exceptions, utils
    from urllib3.exceptions import ProtocolError, ReadTimeoutError  # from reading the body

    root = error
    # urllib3 before 2 reads every reply while it handles a TypeError of its own.
    while (inner := root.__cause__ or root.__context__) and not isinstance(inner, TypeError):
        root = inner
    detail = getattr(root, "verify_message", None) or getattr(root, "strerror", None) or str(root)
    if not (isinstance(root, OSError) or isinstance(error, exceptions.SSLError)):
        # A parser's message quotes the reply and may cut it, and a part of the token is not found.
        detail = f"it is not valid HTTP: {type(root).__name__}"
    detail = escape_and_truncate(without_secrets(detail, monitor.token))
    if isinstance(error, exceptions.SSLError) and not re.search("EOF|reset|pipe", detail):
        used = " or ".join(dict.fromkeys(describe_store(store, monitor) for store in stores))
        return Refusal(
            f"the monitor's certificate could not be verified ({detail}) against {used}; set"
            " SSL_CERT_FILE or REQUESTS_CA_BUNDLE to a bundle with the site's CA, and check that"
            " the certificate is current and names the host in SWF_MONITOR_URL"
        )
    retryable = isinstance(
        error, (exceptions.ConnectionError, exceptions.Timeout, ProtocolError, ReadTimeoutError)
    )
    proxy = utils.select_proxy(monitor.url, utils.get_environ_proxies(monitor.url))
    if proxy and is_https(monitor.url):
        cure = (
            "check HTTPS_PROXY and ALL_PROXY, in upper and lower case, or put the monitor in"
            " no_proxy, which wins over NO_PROXY"
        )
        return Refusal(f"no answer through the proxy ({detail}); {cure}", retryable)
    return Refusal(f"no answer from the monitor ({detail}); {CHECK_URL}", retryable)


def write_textfile(record: Record, path: str, deadline: float) -> str | None:
    """Return why the file was not written, if it was not. A network file system can hang."""
    reasons, failure = run_worker(partial(replace_file, path, as_prometheus(record)), deadline)
    return reasons[0] if reasons else failure or None


def replace_file(path: str, text: str) -> Iterator[str]:
    """In a worker: replace the file in one step, or yield why not."""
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


# ==== 7. Tools that the other parts share =========================================================


# ---- Errors and text -----------------------------------------------------------------------------


class UsageError(Exception):
    """A flag, setting or file is wrong. The message names it, and the cure."""


class ShortageError(UsageError):
    """The host lacks the memory, processes or file descriptors to check the settings."""


class InternalError(Exception):
    """A bug in this program, raised in a worker. Its arguments are the type and the traceback."""


def as_internal_error(error: Exception) -> InternalError:
    """Keep the type and the traceback as text, which a worker can send."""
    import traceback

    if isinstance(error, InternalError):
        return error
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return InternalError(type(error).__name__, "".join(lines))


def without_secrets(text: str, token: str) -> str:
    """Remove the token, plain or escaped, and the password in any URL."""
    spellings = (c if c.isalnum() else rf"(?:\\?{re.escape(c)}|%{ord(c):02x})" for c in token)
    if token:
        text = re.sub("".join(spellings), "[token]", text, flags=re.IGNORECASE)
    return re.sub(r"//[^/\s]*@", "//", text)


# Lengths are in bytes of JSON. With the caps on rows, they bound the record.
MAX_NAME_BYTES = 253  # the longest DNS name
MAX_SENTENCE_BYTES = 600


@lru_cache(maxsize=1024)
def json_bytes(text: str) -> int:
    """Return the length of `text` in JSON, without the quotes."""
    return len(json.dumps(text)) - len('""')


@lru_cache(maxsize=1024)
def escape_and_truncate(text: str, limit: int = MAX_NAME_BYTES) -> str:
    """Return `text` printable and within `limit` bytes of JSON.

    A truncated text ends in a checksum, so that two long names do not merge into one row.
    """
    letters = [c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1]]
    if json_bytes("".join(letters)) <= limit:
        return "".join(letters)
    tail = f"...{zlib.crc32(ascii(text).encode()):08x}"
    fitting = sum(size <= limit - len(tail) for size in accumulate(map(json_bytes, letters)))
    return "".join(letters[:fitting]) + tail


def truncate_sentence(text: str) -> str:
    return escape_and_truncate(text, MAX_SENTENCE_BYTES)


def plural(count: float, noun: str) -> str:
    """Return, for instance, "1 job" or "2,000 jobs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    """Return, for instance, "9 minutes" or "1.5 hours"."""
    for unit, length, up_to in ("second", 1, 59.5), ("minute", 60, 59.5), ("hour", 3600, 48):
        if seconds / length < up_to:
            digits = 1 if unit == "hour" else 0
            return plural(rounded(round(seconds / length, digits)), unit)
    return plural(round(seconds / 86_400), "day")


def durations(shortest: float, longest: float) -> str:
    """Return, for instance, "6 to 57 minutes" or "13 minutes to 2 hours"."""
    low, high = duration(shortest), duration(longest)
    number, unit = low.split()
    return high if low == high else f"{number if unit.rstrip('s') in high else low} to {high}"


PIECE_CHARS = select.PIPE_BUF // len(r"\udcff")  # a pipe that is not full takes this many at once


def is_writable(stream: Any, deadline: float) -> bool:
    with suppress(TypeError, ValueError):  # it is not a file, and so never blocks
        return any(select.select([], [stream], [], max(deadline - time.monotonic(), 0)))
    return True


def write(stream: Any, text: str, deadline: float = 0) -> str | None:
    """Print a text, or return why not. A closed pipe, as with `| head`, is no error."""
    if stream is None:
        return "the output is closed"
    try:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        text += "\n"
        for start in range(0, len(text), PIECE_CHARS):
            if not is_writable(stream, deadline):
                return "nothing read it within --timeout"
            print(text[start : start + PIECE_CHARS], end="", file=stream, flush=True)
    except OSError as error:
        # Otherwise the interpreter writes the same bytes again as it exits, and prints an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return None if isinstance(error, BrokenPipeError) else error.strerror
    return None


def print_error(message: str, deadline: float = 0) -> None:
    write(sys.stderr, escape_and_truncate(message, 4 * MAX_SENTENCE_BYTES), deadline)


def open_bytes(file: str | int) -> io.BufferedReader:
    try:
        raw = open(file, "rb")  # noqa: SIM115 - the caller closes it
        raw.peek()
    except OSError as error:
        raise UsageError(f"it cannot be read ({error.strerror})") from error
    return raw


def decoded(raw: io.BufferedReader) -> io.TextIOWrapper:
    """Read UTF-8 or UTF-16, with or without a BOM. Bytes that are not UTF-8 are kept."""
    encoding = json.detect_encoding(raw.peek())
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    return io.TextIOWrapper(raw, encoding, errors)


# ---- Numbers and collections ---------------------------------------------------------------------

MAX_NUMBER = 2**53  # above this, a float cannot hold every integer


def rounded(number: float) -> float:
    """Round to three places, and make a whole number an int, so that it prints with no point."""
    near = round(number, 3)
    return int(near) if near == int(near) else near


def rounded_if_known(number: Number) -> Number:
    return None if number is None else rounded(number)


def total(values: Iterable[Number]) -> Number:
    """Add up the known values. Return 0 for no values, and None if all are unknown."""
    given = list(values)
    if given and given.count(None) == len(given):
        return None
    return rounded(math.fsum(filter(None, given)))


def known_total(values: Iterable[Number]) -> float:
    """Return the total, or 0 if it is unknown: for ranking, and for the 1.0 script's keys."""
    return total(values) or 0


def fraction(part: Number, whole: Number) -> Number:
    return None if part is None or whole is None or whole < 0.001 else round(part / whole, 4)


def scaled(amount: Number, factor: float) -> Number:
    """Multiply an amount, unless it is unknown."""
    return None if amount is None else amount * factor


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def grouped(items: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


# ---- Workers: whatever can hang runs in a process that can be killed -----------------------------
# The bindings hold the interpreter lock while they wait, so no thread or signal handler can time
# them out. A task yields as it goes, and what it has yielded is kept if it then fails.

Task = Callable[[], Iterable[Any]]
ShowLog = Callable[[str], None]


class Outcome(NamedTuple):
    values: list[Any]  # what the task yielded
    failure: str  # why it stopped early, or ""


# The time budget. A step gets a share of the time that is left when it starts.
#
#   the reading                    all but DELIVERY_SECONDS, and at least two thirds
#       each collector of a list   an equal share
#           the slots              all of that
#           the small queries      SMALL_QUERIES_SHARE, and CLOCK_SHARE for the last of them
#           missing ones, apart    FURTHER_QUERIES_SHARE
#       the slots' ages            FURTHER_QUERIES_SHARE, as for the users' priorities at the end
#       the schedds                the rest, or SCHEDDS_SHARE_BEFORE_MATCHING
#           starting them all      TURNS_SHARE
#       the matching               the rest
#   the view, then the textfile    the rest, or OUTPUT_SHARE if a step follows
#   each attempt at the POST       POST_SHARE, and the last one the rest
SMALL_QUERIES_SHARE = 1 / 3
CLOCK_SHARE = 1 / 10  # the newest ad gives the time nearly as well
FURTHER_QUERIES_SHARE = 1 / 2
SCHEDDS_SHARE_BEFORE_MATCHING = 2 / 3
TURNS_SHARE = 2 / 5  # so that the last to start can be slow too
OUTPUT_SHARE = 1 / 3
POST_SHARE = 1 / 2


def deadline_for(deadline: float, share: float, at_least: float = 0) -> float:
    """Return when that share of the time left will have passed."""
    now = time.monotonic()
    return min(deadline, now + max((deadline - now) * share, at_least))


def run_worker(task: Task, deadline: float) -> Outcome:
    return WorkerQueue([task], deadline, 1, None).run()[0]


MAX_WORKERS = 64  # each holds about 9 MiB of its own once it has loaded the bindings
MAX_SILENT_WORKERS = 22  # that have sent nothing yet


class WorkerQueue:
    """Runs tasks in order, each until the deadline, with `at_once` of them having their turn.

    A worker that outlasts its turn runs on beside the next. If that makes too many, the one that
    has been quiet for longest gives way, and starts again when there is room. Those that have sent
    nothing give way first. With `needs_first` none does, and all stop if the first task fails.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        deadline: float,
        at_once: int,
        show_log: ShowLog | None,
        needs_first: bool = False,
    ) -> None:
        self.tasks, self.deadline, self.at_once, self.show_log = tasks, deadline, at_once, show_log
        self.needs_first = needs_first
        rounds = math.ceil(len(tasks) / at_once) or 1
        self.turn_seconds = (deadline - time.monotonic()) * TURNS_SHARE / rounds
        self.outcomes = [Outcome([], NOT_STARTED)] * len(tasks)
        self.waiting = deque(range(len(tasks)))
        self.running: dict[Worker, int] = {}  # with the index of its task
        self.turn_ends: dict[int, float] = {}  # of each task that has been started
        self.room = MAX_WORKERS

    def run(self) -> list[Outcome]:
        try:
            while (self.running or self.waiting) and (now := time.monotonic()) < self.deadline:
                turns = [end for i in self.running.values() if (end := self.turn_ends[i]) > now]
                if self.waiting and len(turns) < self.at_once and self.make_room(now):
                    self.start_next()
                else:
                    self.receive(min([*turns, self.deadline]) - now)
                if self.needs_first and self.outcomes[0].failure not in ("", NOT_STARTED):
                    break
            for worker in list(self.running):
                self.finish(worker)
        finally:
            for worker in self.running:
                worker.stop()
        return self.outcomes

    def make_room(self, now: float) -> bool:
        """Return whether the next task can start."""
        crowd = [worker for worker in self.running if not worker.values]
        if len(crowd) < MAX_SILENT_WORKERS:
            if len(self.running) < self.room:
                return True
            crowd = list(self.running)
        overdue = [worker for worker in crowd if self.turn_ends[self.running[worker]] <= now]
        has_had_a_turn = self.waiting[0] in self.turn_ends
        if has_had_a_turn or self.needs_first or not overdue:
            return False
        worker = min(overdue, key=lambda worker: (bool(worker.values), worker.last_heard))
        worker.deadline, index = now, self.running[worker]
        self.finish(worker)
        if self.outcomes[index].failure:
            self.waiting.append(index)
        return True

    def start_next(self) -> None:
        task = self.tasks[self.waiting[0]]
        try:
            with stop_signals_blocked():  # until the worker has its own handlers, and is listed
                worker = Worker(task, self.deadline, self.show_log, self.running)
                self.running[worker] = index = self.waiting.popleft()
        except OSError as error:
            if self.running:  # the host allows no more than these
                self.room = len(self.running)
            else:
                failure = shortage(error) or OUT_OF_PROCESSES
                self.outcomes[self.waiting.popleft()] = Outcome([], failure)
        else:
            self.turn_ends[index] = time.monotonic() + self.turn_seconds

    def receive(self, seconds: float) -> None:
        """Wait that long at most for a worker to send something. Finish those that have ended."""
        poll = select.poll()
        for worker in self.running:
            poll.register(worker.results, select.POLLIN)
            poll.register(worker.log, select.POLLIN)
        ready = dict(poll.poll(seconds * 1000))
        for worker in list(self.running):
            if worker.results in ready or worker.log in ready:
                worker.receive()
            if worker.has_ended:
                self.finish(worker)

    def finish(self, worker: Worker) -> None:
        with stop_signals_blocked():
            index = self.running.pop(worker)
            status = worker.stop()
        outcome = worker.outcome(status)
        # A second try may not get as far as the first.
        if len(outcome.values) >= len(self.outcomes[index].values):
            self.outcomes[index] = outcome


STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def stop_signals_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


PIPE_BYTES = 2**16  # what a pipe holds
LENGTH_BYTES = 8  # in front of each message


class Worker:
    """One task, running in a forked process until `deadline` on the monotonic clock.

    It does without multiprocessing, whose recv waits for a whole message, whose kill misses the
    process's children, and which holds two more descriptors for each process.
    """

    def __init__(
        self, task: Task, deadline: float, show_log: ShowLog | None, others: Iterable[Worker]
    ) -> None:
        self.deadline, self.show_log = deadline, show_log
        self.pipes: ExitStack
        self.values: list[Any] = []
        self.received = bytearray()  # of a message that is not yet whole
        self.log_text = self.unfinished_line = ""
        self.last_heard, self.has_ended = time.monotonic(), False
        with ExitStack() as write_ends, ExitStack() as read_ends:
            self.results, results_end = open_pipe(read_ends, write_ends)
            self.log, log_end = open_pipe(read_ends, write_ends)
            self.pid = os.fork()
            if self.pid == 0:
                inherited = [read_ends, *(other.pipes for other in others)]
                prepare = partial(prepare_worker, deadline, log_end, inherited, bool(show_log))
                work(prepare, task, results_end)
            self.pipes = read_ends.pop_all()

    def receive(self) -> None:
        """Take what is in the pipes, and never wait for more."""
        with suppress(BlockingIOError):
            self.keep_log(os.read(self.log, PIPE_BYTES).decode(errors="replace"))
        with suppress(BlockingIOError):
            piece = os.read(self.results, PIPE_BYTES)
            self.received += piece
            self.last_heard, self.has_ended = time.monotonic(), not piece
        while len(self.received) >= (end := self.end_of_message()):
            self.values.append(pickle.loads(self.received[LENGTH_BYTES:end]))
            self.has_ended = isinstance(self.values[-1], FinalMessage)
            del self.received[:end]

    def end_of_message(self) -> int:
        return LENGTH_BYTES + int.from_bytes(self.received[:LENGTH_BYTES], "big")

    def keep_log(self, text: str) -> None:
        """Keep the end of the log. Show only whole lines, so that a secret in one is found."""
        self.log_text = (self.log_text + text)[-PIPE_BYTES:]
        if self.show_log:
            lines, _, self.unfinished_line = (self.unfinished_line + text).rpartition("\n")
            if lines:
                self.show_log(lines)

    def stop(self) -> int:
        """End the worker and all that it started, take its last words, and return its status."""
        status = 0
        for kill in os.kill, os.killpg:  # it may not have made its own group yet
            with suppress(ProcessLookupError):
                kill(self.pid, signal.SIGKILL)
        with suppress(ChildProcessError):  # the calling program ignores SIGCHLD
            status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self.pipes:
            self.receive()
        return status

    def outcome(self, status: int) -> Outcome:
        """Return what it sent, with the cause of any failure."""
        if self.values and isinstance(self.values[-1], FinalMessage):
            failure, error = self.values.pop()
            if error:
                raise error
        elif status == errno.ENOMEM:
            failure = OUT_OF_MEMORY
        elif status == -signal.SIGPROF:
            failure = NEVER_ENDS
        elif status == -signal.SIGALRM or time.monotonic() >= self.deadline:
            failure = TIMED_OUT
        else:
            how = f"signal {-status}" if status < 0 else f"status {status}"
            failure = f"a worker process died with {how}; check the host's memory and system log"
        signs = self.log_text + failure
        causes = (cause for sign, cause in FAILURE_SIGNS.items() if re.search(sign, signs))
        return Outcome(self.values, failure and next(causes, failure))


def open_pipe(read_ends: ExitStack, write_ends: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    read_ends.callback(os.close, read_end)
    write_ends.callback(os.close, write_end)
    os.set_blocking(read_end, False)
    return read_end, write_end


def work(prepare: Callable[[], None], task: Task, results: int) -> NoReturn:
    """In a worker: send each value of the task, then how it ended."""

    def send(value: object) -> None:
        message = pickle.dumps(value)
        with open(results, "wb", closefd=False) as pipe:
            pipe.writelines([len(message).to_bytes(LENGTH_BYTES, "big"), message])

    try:
        prepare()
        for value in task():
            send(value)
        send(FinalMessage())
    except Exception as error:
        try:
            send(final_message(error))
        except MemoryError:  # a status needs none
            os._exit(errno.ENOMEM)
    finally:
        os._exit(0)  # with no traceback, and without freeing every ad


def prepare_worker(
    deadline: float, log: int, inherited: list[ExitStack], is_debugging: bool
) -> None:
    """In a worker: log to the pipe, and end at the deadline or with the main process."""
    for pipes in inherited:  # it needs descriptors of its own
        pipes.close()
    os.setsid()
    os.dup2(log, 1)
    os.dup2(log, 2)
    for number in (signal.SIGALRM, signal.SIGPROF, *STOP_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    end_worker_at(deadline)
    gc.disable()  # a worker is short-lived, and its ads hold no cycles
    if not is_debugging:
        os.environ["_CONDOR_TOOL_DEBUG"] = "D_ALWAYS"  # the log as FAILURE_SIGNS knows it
    with suppress(ImportError, OSError, MemoryError):
        import ctypes

        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal.SIGKILL)


def end_worker_at(deadline: float) -> None:
    """In a worker: have the kernel end this process at that time, whatever it is doing."""
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001))


def end_worker_after_cpu(seconds: float) -> None:
    """In a worker: the same, after that much more CPU time, which a busy host does not use up."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


# ---- Why a worker failed -------------------------------------------------------------------------

TIMED_OUT = "timed out with no complete answer; check that it is not frozen, or raise --timeout"
NOT_STARTED = "timed out before its turn came; raise --timeout"
REPLIES_KEEP_FAILING = "too many replies failed; look for jobs nested too deep, or a bad connection"
NEVER_ENDS = "an expression takes too long to evaluate"
OUT_OF_MEMORY = "this host is out of memory; free some, or raise the limit (ulimit -v)"
OUT_OF_PROCESSES = "this host cannot start more processes; end some, or raise the limit (ulimit -u)"
OUT_OF_FILES = "this host is out of file descriptors; raise the limit on open files (ulimit -n)"
SHORTAGES = (OUT_OF_MEMORY, OUT_OF_PROCESSES, OUT_OF_FILES)
SPARE_MEMORY_BYTES = 16 * MIB  # more than a failed import gives back

# The bindings raise one text for every fault. The cause is in their log; the first match wins.
FAILURE_SIGNS = {
    "bad_alloc|Cannot allocate memory|failed to map segment|[Oo]ut of memory": OUT_OF_MEMORY,
    "Too many open files|(?i:out of file descriptors)": OUT_OF_FILES,
    "in CONDOR_CONFIG|Configuration Error": (
        "the HTCondor configuration is missing or broken; repair the file, or correct CONDOR_CONFIG"
    ),
    "Connection refused": "connection refused; check the host and port, and that the daemon runs",
    'Received "DENIED"': "read access denied; allow this host or identity in its ALLOW_READ",
    "Failed to authenticate|No auth methods": (
        "not authenticated; give this account a credential that the pool accepts, such as a token."
        " For a 23.x pool that get_htcondor set up, add ANONYMOUS to"
        " _CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS, as in FS,IDTOKENS,ANONYMOUS"
    ),
    "timeout reading|timed out": TIMED_OUT,
    "No route to host|unreachable": "no route to the host; check its name and the firewall",
    "Invalid address|Can't (find|resolve)|unknown host|Unable to determine collector": (
        "the address cannot be resolved; check the host's name"
    ),
    REPLIES_KEEP_FAILING: REPLIES_KEEP_FAILING,
    "Failed (communication|to (fetch|receive|send))|Unable to (send|receive)": (
        "the connection was closed before the reply was complete; see the daemon's log"
    ),
}


class QueryError(Exception):
    """HTCondor or the host could not do what a worker asked."""


class FinalMessage(NamedTuple):
    """The last thing that a worker sends."""

    failure: str = ""
    error: UsageError | InternalError | None = None  # to be raised in the main process


def final_message(error: Exception) -> FinalMessage:
    if lacking := shortage(error):
        return FinalMessage(lacking)
    if isinstance(error, UsageError):
        return FinalMessage(error=error)
    if isinstance(error, ImportError):
        cure = (
            f"{sys.executable} -m pip install 'htcondor>={OLDEST_BINDINGS}' requests python-dotenv"
        )
        return FinalMessage(
            f"a package is not installed, or is too old ({error}); run: {cure}"
            " (in a virtual environment, if pip refuses)"
        )
    if isinstance(error, (QueryError, OSError)):
        return FinalMessage(str(error))
    return FinalMessage(error=as_internal_error(error))


def shortage(error: BaseException | None) -> str:
    """Name what the host has run out of, if this error or one behind it says so."""
    while error is not None:
        number = getattr(error, "errno", None)
        if isinstance(error, MemoryError) or number == errno.ENOMEM:
            return OUT_OF_MEMORY
        if isinstance(error, SystemError) and not has_spare_memory():
            return OUT_OF_MEMORY  # Python 3.11 raises no MemoryError for some failed allocations
        if number in (errno.EMFILE, errno.ENFILE):
            return OUT_OF_FILES
        error = error.__context__
    return ""


def has_spare_memory() -> bool:
    try:
        bytes(SPARE_MEMORY_BYTES)
    except MemoryError:
        return False
    return True


# ---- Calls into the bindings, from a worker ------------------------------------------------------

MAX_TIMEOUT_MULTIPLIER = MAX_TIMEOUT_SECONDS // 20  # HTCondor's shortest default time-out is 20 s
OLDEST_BINDINGS = "24.0.24"


@lru_cache
def load_bindings() -> Any:
    """In a worker: import the bindings, turn on their log, and lift their own time-outs."""
    os.environ.pop("SWF_REPORT_TOKEN", None)  # a configuration can run commands, and read $ENV()
    import htcondor2

    if version_in(version := htcondor2.version()) < version_in(OLDEST_BINDINGS):
        raise ImportError(f"htcondor is {version.split()[1]}")
    seconds_left = math.ceil(signal.getitimer(signal.ITIMER_REAL)[0])
    htcondor2.param["TOOL_TIMEOUT_MULTIPLIER"] = str(min(seconds_left, MAX_TIMEOUT_MULTIPLIER))
    htcondor2.param["SEC_CLIENT_AUTHENTICATION_TIMEOUT"] = str(seconds_left)
    htcondor2.enable_debug()
    return htcondor2


def version_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", text)[:3]))


def call_bindings(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call into the bindings. Whatever they raise is a failed query, not a bug of ours."""
    try:
        return function(*arguments)
    except MemoryError:
        raise
    except Exception as error:
        log(f"{type(error).__name__}: {error}")  # for FAILURE_SIGNS, and for --debug
        raise QueryError("HTCondor's library reports a fault; run with --debug to see it") from None


def timed_query(what: str, query: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    began, result = time.monotonic(), "failed"
    try:
        classads = call_bindings(partial(query, **options), *arguments)
        result = f"gave {plural(len(classads), 'ad')}"
        return classads
    finally:
        log(f"pool-reporter: {what} {result} in {time.monotonic() - began:.3f} s")


def log(line: str) -> None:
    """In a worker: add a line to HTCondor's log."""
    os.write(2, f"{line}\n".encode(errors="backslashreplace"))


if __name__ == "__main__":
    sys.exit(main())
