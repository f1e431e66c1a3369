"""Compare each group's clear_seconds with the moment that its last waiting job starts.

Run it by hand, on a quiet machine, with the project installed. A case takes 5 to 35 minutes:

    python tests/benchmark_wait.py [CASE ...]

Each reading is a dump, and a live --analyze --group for each group. With --keep they stay, so that
other rules can be tried on the same dumps.
"""

import argparse
import gzip
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pool_reporter import grouped
from support.analysis import OURS, rows_by_case
from support.daemons import NODE, Pool, call, find_condor
from support.mixed import SCARCE_JOBS, start_three_parents, submit_mixed_jobs

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
TICK_SECONDS, CORES_PER_SLOT = 3, 4
STARVING = "starving"  # its jobs never match
BRIEF_SECONDS = 3, 10  # of a pilot that finds no work


class Group(NamedTuple):
    """The jobs of a group, or of one account if its name is GROUP.USER."""

    quota: int  # a group's is the sum of its accounts'
    job_seconds: tuple
    first_jobs: int
    more_jobs: int = 0
    every_ticks: int = 1
    brief_share: float = 0  # of its jobs, which last BRIEF_SECONDS
    tests: int = 0  # jobs of BRIEF_SECONDS, submitted `tests_seconds` before the next
    late_jobs: int = 0  # submitted just before the first reading
    cluster_size: int = 0  # 0 makes each submission one cluster
    failing: int = 0  # of a cluster's first jobs, which end at once
    at_a_time: int = 0  # its concurrency limit
    priority_factor: int = 0


class Workload(NamedTuple):
    groups: dict
    window: int
    claim_worklife: int
    schedd_interval: int
    warm_up_seconds: int
    near_seconds: int  # a time is also close if it is within this
    has_read_enough: object  # from the seconds since the start, and the groups that wait
    accepts_surplus: bool = True
    ticks_per_reading: int = 2
    tests_seconds: int = 24
    timers: Mapping = {"UPDATE_INTERVAL": 30, "NEGOTIATOR_UPDATE_INTERVAL": 30}


SHORT = Workload(
    groups={
        "deep": Group(24, (40, 80), first_jobs=220),
        "steady": Group(12, (6, 14), first_jobs=40, more_jobs=3),
        "small": Group(11, (10, 20), first_jobs=0, more_jobs=30, every_ticks=25),
        STARVING: Group(1, (10, 20), first_jobs=10),
    },
    window=120,
    claim_worklife=0,
    schedd_interval=2,
    warm_up_seconds=90,
    near_seconds=10,
    has_read_enough=lambda _seconds, waiting: "deep" not in waiting,
)
# HTCondor's default timers, and jobs of half an hour to four hours, all thirty times as fast.
LONG = Workload(
    groups={
        "large": Group(40, (60, 480), first_jobs=70, more_jobs=3, every_ticks=7),
        "medium": Group(20, (60, 480), first_jobs=32, more_jobs=3, every_ticks=13),
        "small": Group(11, (60, 480), first_jobs=17, more_jobs=5, every_ticks=40),
        STARVING: Group(1, (60, 480), first_jobs=10),
    },
    window=40,
    claim_worklife=40,
    schedd_interval=10,
    warm_up_seconds=420,
    near_seconds=4,  # two cycles
    has_read_enough=lambda seconds, _waiting: seconds > 720,
)
PILOTS = LONG._replace(
    groups={
        "large": Group(56, (200, 480), first_jobs=235, more_jobs=8, every_ticks=5, brief_share=0.7),
        "small": Group(15, (200, 480), first_jobs=64, more_jobs=3, every_ticks=7, brief_share=0.7),
        STARVING: Group(1, (200, 480), first_jobs=10),
    },
    warm_up_seconds=300,
    has_read_enough=lambda seconds, _waiting: seconds > 600,
)
# HTCondor's default timers, in real time. All but the backlog submit as the readings begin.
DEFAULT_TIMERS = Workload(
    groups={
        "after_tests": Group(16, (60, 360), first_jobs=0, tests=48, late_jobs=100),
        "backlog": Group(16, (120, 360), first_jobs=110),
        "burst": Group(12, (5, 15), first_jobs=0, late_jobs=360),
        "pilots": Group(16, (200, 480), first_jobs=0, late_jobs=200, brief_share=0.7),
        "alone": Group(12, (60, 240), first_jobs=0, late_jobs=105, cluster_size=1),
        STARVING: Group(1, (10, 20), first_jobs=10),
    },
    window=1200,
    claim_worklife=1200,
    schedd_interval=300,
    warm_up_seconds=300,
    near_seconds=60,
    has_read_enough=lambda seconds, _waiting: seconds > 1500,
    accepts_surplus=False,
    ticks_per_reading=5,
    tests_seconds=120,
    timers={
        **{"UPDATE_INTERVAL": 300, "NEGOTIATOR_UPDATE_INTERVAL": 300, "SCHEDD_MIN_INTERVAL": 5},
        **{"NEGOTIATOR_INTERVAL": 60, "NEGOTIATOR_CYCLE_DELAY": 20, "NEGOTIATOR_MIN_INTERVAL": 5},
    },
)
# The same timers. Each share grows as another group runs out of jobs, and shrinks as it returns.
SHIFTING = DEFAULT_TIMERS._replace(
    groups={
        "lab.good": Group(12, (60, 240), first_jobs=0, late_jobs=170, priority_factor=1000),
        "lab.poor": Group(12, (60, 240), first_jobs=0, late_jobs=110, priority_factor=4000),
        "scan": Group(16, (60, 240), first_jobs=0, late_jobs=125, cluster_size=25),
        "failing": Group(16, (60, 300), first_jobs=0, late_jobs=114, failing=24),
        "pairs": Group(4, (60, 150), first_jobs=0, late_jobs=24, at_a_time=2),
        "visitor": Group(12, (40, 120), first_jobs=0, late_jobs=36, more_jobs=36, every_ticks=150),
        STARVING: Group(1, (10, 20), first_jobs=10),
    },
    warm_up_seconds=30,
    has_read_enough=lambda seconds, _waiting: seconds > 1230,
    accepts_surplus=True,
)
CASES = {  # each with the groups that share a schedd
    "shifting-shares": (SHIFTING, {"lab.good", "lab.poor"}),
    "default-timers": (DEFAULT_TIMERS, {"backlog", "burst"}),
    "short-own": (SHORT, ()),
    "short-shared": (SHORT, SHORT.groups),
    "long-own": (LONG, ()),
    "long-shared": (LONG, LONG.groups),
    "pilots": (PILOTS, ()),
}


def start_daemons(pool, workload, schedds):
    quotas = Counter()
    for name, group in workload.groups.items():
        quotas[name.partition(".")[0]] += group.quota
    cores = sum(quotas.values())
    pool.start(
        "startd",
        NODE,
        NUM_CPUS=cores,
        MEMORY=2000 * cores,
        SLOT_TYPE_1=f"cpus={CORES_PER_SLOT}",
        SLOT_TYPE_1_PARTITIONABLE=True,
        NUM_SLOTS_TYPE_1=cores // CORES_PER_SLOT,
        CLAIM_WORKLIFE=workload.claim_worklife,
        # Each of these scans every process of the host.
        POLLING_INTERVAL=30,
        PID_SNAPSHOT_INTERVAL=300,
        STARTER_INITIAL_UPDATE_INTERVAL=300,
        STARTER_UPDATE_INTERVAL=300,
        **workload.timers,
    )
    for name in set(schedds.values()):
        pool.start_schedd(
            name,
            STATISTICS_WINDOW_SECONDS=workload.window,
            STATISTICS_WINDOW_QUANTUM=workload.window // 5,
            SCHEDD_INTERVAL=workload.schedd_interval,
            SHADOW_QUEUE_UPDATE_INTERVAL=300,
            **workload.timers,
        )
    pool.start(
        "negotiator",
        "negotiator",
        GROUP_NAMES=", ".join(quotas),
        GROUP_ACCEPT_SURPLUS=workload.accepts_surplus,
        **workload.timers,
        **{f"GROUP_QUOTA_{name}": quota for name, quota in quotas.items()},
        **{f"{name}_LIMIT": g.at_a_time for name, g in workload.groups.items() if g.at_a_time},
    )
    factors = {name: g.priority_factor for name, g in workload.groups.items() if g.priority_factor}
    pool.set_priority_factors(factors)


def submit_jobs(pool, schedd, name, group, jobs, chance):
    def length(process):
        is_brief = group.brief_share and chance.random() < group.brief_share
        seconds = chance.randint(*(BRIEF_SECONDS if is_brief else group.job_seconds))
        return "no-number" if process < group.failing else str(seconds)

    group_name, _, user = name.partition(".")
    usual = {"accounting_group": group_name, "accounting_group_user": user or "prod"}
    usual |= {"requirements": name != STARVING, "arguments": "$CHOICE(Process, lengths)"}
    usual |= {"concurrency_limits": name} if group.at_a_time else {}
    size = group.cluster_size or jobs
    for _ in range(jobs and jobs // size):
        pool.submit(schedd, size, lengths=", ".join(map(length, range(size + 1))), **usual)


def ticks(pool, workload, schedds):
    """Submit the jobs, and yield the seconds since the start once in each tick."""
    chance = random.Random(1)

    def submit(name, jobs, **changes):
        group = workload.groups[name]._replace(**changes)
        submit_jobs(pool, schedds[name], name, group, jobs, chance)

    for name, group in workload.groups.items():
        submit(name, group.first_jobs)
    began = time.time()
    for tick in range(1, 2000):
        time.sleep(max(began + tick * TICK_SECONDS - time.time(), 0))
        yield tick * TICK_SECONDS
        for name, group in workload.groups.items():
            if tick % group.every_ticks == 0:
                submit(name, group.more_jobs)
            if tick * TICK_SECONDS == workload.warm_up_seconds - workload.tests_seconds:
                submit(name, group.tests, job_seconds=BRIEF_SECONDS)
            if tick * TICK_SECONDS == workload.warm_up_seconds:
                submit(name, group.late_jobs)
    raise TimeoutError("the jobs did not start")


def waiting_groups(dump, *flags):
    record = json.loads(call(REPORTER, "--ads", dump, "--print", *flags))
    return {row["name"]: row for row in record["reading"]["queue"]["wait"].get("groups", [])}


def live_answer(pool, group):
    flags = "--collector", pool.address, "--print", "--analyze", "--group", group
    began = time.time()
    return {"at": began, **json.loads(call(REPORTER, *flags))["reading"]["queue"]["ours"]}


def save_readings(pool, workload, schedds, folder):
    """Name each dump by its time. Return once every job that was waiting in one has started."""
    clock = ticks(pool, workload, schedds)
    for seconds in itertools.dropwhile(lambda seconds: seconds <= workload.warm_up_seconds, clock):
        if seconds // TICK_SECONDS % workload.ticks_per_reading:
            continue
        dump = folder / f"{time.time()}.gz"
        dump.write_bytes(gzip.compress(pool.tool("status", "-any", "-long").encode(), 1))
        answers = {g: live_answer(pool, g) for g in workload.groups if g != STARVING}
        dump.with_suffix(".live").write_text(json.dumps(answers))
        idle = pool.rows("status", "-submitters", "-constraint", "IdleJobs > 0", "-af", "Name")
        if workload.has_read_enough(seconds, {name.partition(".")[0] for (name,) in idle}):
            break
    # The groups go on submitting, so that the last jobs start in as busy a pool as the first.
    waits = f'JobStatus == 1 && QDate < {time.time()} && AcctGroup != "{STARVING}" ? 1 : 0'
    next(seconds for seconds in clock if [1] not in pool.queued(waits))


def submitted_and_started(pool, schedds):
    """By group, the two dates of each job that has started."""
    dates = {group: [] for group in schedds}
    columns = "-constraint", "JobStartDate > 0", "-af", "AccountingGroup", "QDate", "JobStartDate"
    for schedd in set(schedds.values()):
        queued = pool.rows("q", "-name", schedd, "-allusers", *columns)
        for name, submitted, started in queued + pool.rows("history", "-name", schedd, *columns):
            dates[name.removesuffix(".prod")].append((int(submitted), int(started)))
    return dates


class Trial(NamedTuple):
    """One answer for a group that had jobs waiting."""

    source: str
    group: str
    estimate: float
    true_wait: float
    near_seconds: int

    def is_far_too_short(self):
        return not self.is_within(3) and self.estimate < self.true_wait

    def is_within(self, factor):
        is_near = abs(self.estimate - self.true_wait) <= self.near_seconds
        return is_near or self.true_wait / factor <= self.estimate <= self.true_wait * factor


def run_case(case, folder):
    """The pool is not run again if the folder has its readings."""
    (workload, sharing), saved_dates = CASES[case], folder / "dates.json"
    schedds = {
        g: "shared.test" if g in sharing else f"{g.replace('_', '-')}.test" for g in workload.groups
    }
    if not saved_dates.exists():
        folder.mkdir(parents=True)
        with Pool(find_condor()) as pool:
            start_daemons(pool, workload, schedds)
            save_readings(pool, workload, schedds, folder)
            saved_dates.write_text(json.dumps(submitted_and_started(pool, schedds)))
    dates = json.loads(saved_dates.read_text())

    def trials(source, group, now, estimate):
        starts = (start for queued, start in dates[group] if queued < int(now))
        if (wait := max(starts, default=0) - now) > 0:
            yield Trial(source, group, estimate, wait, workload.near_seconds)

    for dump in sorted(folder.glob("*.gz")):
        rows = waiting_groups(dump)
        assert rows.pop(STARVING)["clear_seconds"] is None
        for group in workload.groups.keys() - {STARVING}:
            own = waiting_groups(dump, "--group", group) if "." in group else rows
            estimate = own.get(group, {}).get("clear_seconds")
            yield from trials("collector", group, float(dump.stem), estimate)
    for saved in sorted(folder.glob("*.live")):
        for group, ours in json.loads(saved.read_text()).items():
            yield from trials("--analyze", group, ours["at"], ours["clear_seconds"])


def mixed_case():
    """With --analyze, on three unlike machines. Only the short jobs should get a time."""
    group, readings = OURS["accounting_group"], []
    with Pool(find_condor()) as pool:
        start_three_parents(pool)
        clusters = submit_mixed_jobs(pool, 170, (15, 35))
        is_short = f"ClusterId == {clusters['short']}"
        flags = "--collector", pool.address, "--print", "--group", group, "--analyze"
        time.sleep(30)  # until the first jobs have ended
        while [1] in pool.queued(f"{is_short} && JobStatus == 1 ? 1 : 0"):
            readings.append((time.time(), json.loads(call(REPORTER, *flags))["reading"]))
            time.sleep(TICK_SECONDS)
        last_start = max(start for (start,) in pool.queued(f"{is_short} ? JobStartDate : 0"))
    scarce = []
    for now, reading in readings:
        rows = rows_by_case(reading, clusters)
        scarce += [rows[name]["clear_seconds"] for name in SCARCE_JOBS if name in rows]
        if "short" in rows:
            yield Trial("--analyze", group, rows["short"]["clear_seconds"], last_start - now, 0)
    print(
        f"| mixed, scarce jobs | {len(scarce)} | {sum(map(bool, scarce)) / len(scarce):.0%} | | |"
    )


def print_row(title, trials):
    cells = [title, str(len(trials))]
    if timed := [trial for trial in trials if trial.estimate is not None]:
        cells.append(f"{len(timed) / len(trials):.0%}")
        cells.append(f"{sum(trial.is_within(2) for trial in timed) / len(timed):.0%}")
        cells.append(f"{sum(trial.is_far_too_short() for trial in timed) / len(timed):.1%}")
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser, cases = argparse.ArgumentParser(description=__doc__), ["mixed", *CASES]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the readings")
    flags = parser.parse_args()
    print("| Case | Readings | With a time | Within a factor of 2 | Over 3 times too short |")
    print("|---|--:|--:|--:|--:|")
    for case in flags.cases or cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (flags.keep or Path(scratch)) / case
            trials = list(mixed_case() if case == "mixed" else run_case(case, folder))
        for source, some in grouped(trials, lambda trial: trial.source).items():
            print_row(f"{case}, {source}", some)
            for group, own in sorted(grouped(some, lambda trial: trial.group).items()):
                print_row(f"{case}, {source}, {group}", own)
