"""Compare each group's clear_seconds with the moment that its last waiting job starts.

Run it by hand, on a quiet machine, with the project installed. A case takes 5 to 20 minutes:

    python tests/benchmark_wait.py [CASE ...]

Each reading is a dump. With --keep they stay, so that other rules can be tried on the same ones.
"""

import argparse
import gzip
import itertools
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from support.analysis import OURS, rows_by_case
from support.daemons import NODE, Pool, call, find_condor
from support.mixed import SCARCE_JOBS, start_three_parents, submit_mixed_jobs

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
TICK_SECONDS, CORES_PER_SLOT = 3, 4
STARVING = "starving"  # its jobs never match
BRIEF_SECONDS = 3, 10  # of a pilot that finds no work
TESTS_SECONDS = 24


class Group(NamedTuple):
    quota: int
    job_seconds: tuple
    first_jobs: int
    more_jobs: int = 0
    every_ticks: int = 1
    brief_share: float = 0  # of its jobs, which last BRIEF_SECONDS
    tests: int = 0  # jobs of BRIEF_SECONDS, submitted TESTS_SECONDS before the next
    late_jobs: int = 0  # submitted just before the first reading


class Workload(NamedTuple):
    groups: dict
    window: int
    claim_worklife: int
    schedd_interval: int
    warm_up_seconds: int
    near_seconds: int  # a time is also close if it is within this
    has_read_enough: object  # from the seconds since the start, and the groups that wait
    accepts_surplus: bool = True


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
# HTCondor's default timers, ten times as fast. Three groups submit as the readings begin.
FIRST_MINUTES = Workload(
    groups={
        "after_tests": Group(16, (100, 200), first_jobs=0, tests=40, late_jobs=56),
        "newcomer": Group(12, (5, 15), first_jobs=0, late_jobs=240),
        "one_length": Group(15, (60, 60), first_jobs=0, late_jobs=75),
        "resident": Group(16, (40, 160), first_jobs=72),
        STARVING: Group(1, (10, 20), first_jobs=10),
    },
    window=120,
    claim_worklife=120,
    schedd_interval=30,
    warm_up_seconds=90,
    near_seconds=4,
    has_read_enough=lambda seconds, _waiting: seconds > 390,
    accepts_surplus=False,
)
CASES = {  # each with the groups that share a schedd
    "first-minutes": (FIRST_MINUTES, {"newcomer", "resident"}),
    "short-own": (SHORT, ()),
    "short-shared": (SHORT, SHORT.groups),
    "long-own": (LONG, ()),
    "long-shared": (LONG, LONG.groups),
    "pilots": (PILOTS, ()),
}


def start_daemons(pool, workload, schedds):
    quotas = {f"GROUP_QUOTA_{name}": group.quota for name, group in workload.groups.items()}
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
        UPDATE_INTERVAL=30,
        PID_SNAPSHOT_INTERVAL=300,
        STARTER_INITIAL_UPDATE_INTERVAL=300,
        STARTER_UPDATE_INTERVAL=300,
    )
    for name in set(schedds.values()):
        pool.start_schedd(
            name,
            STATISTICS_WINDOW_SECONDS=workload.window,
            STATISTICS_WINDOW_QUANTUM=workload.window // 5,
            SCHEDD_INTERVAL=workload.schedd_interval,
            SHADOW_QUEUE_UPDATE_INTERVAL=300,
        )
    pool.start(
        "negotiator",
        "negotiator",
        GROUP_NAMES=", ".join(workload.groups),
        GROUP_ACCEPT_SURPLUS=workload.accepts_surplus,
        NEGOTIATOR_UPDATE_INTERVAL=30,
        **quotas,
    )


def ticks(pool, workload, schedds):
    """Submit the jobs, and yield the seconds since the start once in each tick."""
    chance = random.Random(1)

    def length(group):
        is_brief = group.brief_share and chance.random() < group.brief_share
        return chance.randint(*(BRIEF_SECONDS if is_brief else group.job_seconds))

    def submit(name, jobs, **changes):
        if not jobs:
            return
        group = workload.groups[name]._replace(**changes)
        pool.submit(
            schedds[name],
            jobs,
            lengths=", ".join(str(length(group)) for _ in range(jobs + 1)),
            arguments="$CHOICE(Process, lengths)",
            accounting_group=name,
            accounting_group_user="prod",
            requirements=name != STARVING,
        )

    for name, group in workload.groups.items():
        submit(name, group.first_jobs)
    began = time.time()
    for tick in range(1, 1000):
        time.sleep(max(began + tick * TICK_SECONDS - time.time(), 0))
        yield tick * TICK_SECONDS
        for name, group in workload.groups.items():
            if tick % group.every_ticks == 0:
                submit(name, group.more_jobs)
            if tick * TICK_SECONDS == workload.warm_up_seconds - TESTS_SECONDS:
                submit(name, group.tests, job_seconds=BRIEF_SECONDS)
            if tick * TICK_SECONDS == workload.warm_up_seconds:
                submit(name, group.late_jobs)
    raise TimeoutError("the jobs did not start")


def waiting_groups(dump):
    record = json.loads(call(REPORTER, "--ads", dump, "--print"))
    return {row["name"]: row for row in record["reading"]["queue"]["wait"].get("groups", [])}


def save_readings(pool, workload, schedds, folder):
    """Name each dump by its time. Return once every job that was waiting in one has started."""
    clock = ticks(pool, workload, schedds)
    for seconds in itertools.dropwhile(lambda seconds: seconds <= workload.warm_up_seconds, clock):
        dump = folder / f"{time.time()}.gz"
        dump.write_bytes(gzip.compress(pool.tool("status", "-any", "-long").encode(), 1))
        idle = pool.rows("status", "-submitters", "-constraint", "IdleJobs > 0", "-af", "Name")
        if workload.has_read_enough(seconds, {name.partition(".")[0] for (name,) in idle}):
            break
    # The groups go on submitting, so that the last jobs start in as busy a pool as the first.
    waits = f'JobStatus == 1 && QDate < {time.time()} && AcctGroup != "{STARVING}" ? 1 : 0'
    next(seconds for seconds in clock if [1] not in pool.queued(waits))


def submitted_and_started(pool, schedds):
    """By group, the two dates of each job that has started."""
    dates = {group: [] for group in schedds}
    columns = "-constraint", "JobStartDate > 0", "-af", "AcctGroup", "QDate", "JobStartDate"
    for schedd in set(schedds.values()):
        queued = pool.rows("q", "-name", schedd, "-allusers", *columns)
        for group, submitted, started in queued + pool.rows("history", "-name", schedd, *columns):
            dates[group].append((int(submitted), int(started)))
    return dates


class Trial(NamedTuple):
    """One reading of a group that had jobs running and jobs waiting."""

    group: str
    young_jobs: int
    estimate: float
    true_wait: float
    near_seconds: int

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
    for dump in sorted(folder.glob("*.gz")):
        now, rows = float(dump.stem), waiting_groups(dump)
        assert rows.pop(STARVING)["clear_seconds"] is None
        for group, row in rows.items():
            if row["running_cores"]:
                starts = (start for queued, start in dates[group] if queued < int(now))
                wait = max(max(starts, default=0) - now, 0)
                yield Trial(
                    group, row["young_jobs"], row["clear_seconds"], wait, workload.near_seconds
                )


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
        rows, (row,) = rows_by_case(reading, clusters), reading["queue"]["wait"]["groups"]
        scarce += [rows[name]["clear_seconds"] for name in SCARCE_JOBS if name in rows]
        if "short" in rows:
            yield Trial(
                group, row["young_jobs"], rows["short"]["clear_seconds"], last_start - now, 0
            )
    print(
        f"| mixed, scarce jobs | {len(scarce)} | {sum(map(bool, scarce)) / len(scarce):.0%} | | |"
    )


def print_row(title, trials):
    cells = [title, str(len(trials))]
    if timed := [trial for trial in trials if trial.estimate is not None]:
        cells.append(f"{len(timed) / len(trials):.0%}")
        cells += [
            f"{sum(t.is_within(factor) for t in timed) / len(timed):.0%}" for factor in (2, 3)
        ]
    print("|", " | ".join(cells), "|", flush=True)


YOUNG_JOBS = {"under 3": range(3), "3 to 9": range(3, 10), "10 or more": range(10, 10**6)}


def print_by_young_jobs(title, trials):
    for name, counts in YOUNG_JOBS.items():
        print_row(f"{title}, {name} young", [t for t in trials if (t.young_jobs or 0) in counts])


if __name__ == "__main__":
    parser, cases = argparse.ArgumentParser(description=__doc__), ["mixed", *CASES]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the readings")
    flags = parser.parse_args()
    print("| Case | Readings | With a time | Within a factor of 2 | Of 3 |")
    print("|---|--:|--:|--:|--:|")
    for case in flags.cases or cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (flags.keep or Path(scratch)) / case
            trials = list(mixed_case() if case == "mixed" else run_case(case, folder))
        print_row(case, trials)
        for group in sorted({trial.group for trial in trials}):
            print_row(f"{case}, {group}", [trial for trial in trials if trial.group == group])
        print_by_young_jobs(case, trials)
