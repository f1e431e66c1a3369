"""Compare each group's clear_seconds with the moment that its last waiting job starts.

Run it by hand, on a quiet machine, with the project installed. A case takes 10 to 20 minutes:

    python tests/benchmark_wait.py [short-own] [short-shared] [long-own] [long-shared] [fates]
"""

import itertools
import json
import random
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support.daemons import NODE, SCHEDD, Pool, call, find_condor

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
TICK_SECONDS, FACTOR, CORES_PER_SLOT = 3, 2, 4
STARVING = "starving"  # its jobs never match


class Group(NamedTuple):
    quota: int
    job_seconds: tuple
    first_jobs: int
    more_jobs: int = 0
    every_ticks: int = 1


class Workload(NamedTuple):
    groups: dict
    window: int
    claim_worklife: int
    schedd_interval: int
    warm_up_seconds: int
    near_seconds: int  # a time is also close if it is within this
    has_read_enough: object  # from the seconds since the start, and the groups that wait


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
CASES = {
    "short-own": (SHORT, False),
    "short-shared": (SHORT, True),
    "long-own": (LONG, False),
    "long-shared": (LONG, True),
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
    names = ", ".join(workload.groups)
    pool.start(
        "negotiator", "negotiator", GROUP_NAMES=names, NEGOTIATOR_UPDATE_INTERVAL=30, **quotas
    )


def ticks(pool, workload, schedds):
    """Submit the jobs, and yield the seconds since the start once in each tick."""
    chance = random.Random(1)

    def submit(name, jobs):
        seconds = workload.groups[name].job_seconds
        pool.submit(
            schedds[name],
            jobs,
            lengths=", ".join(str(chance.randint(*seconds)) for _ in range(jobs + 1)),
            arguments="$CHOICE(Process, lengths)",
            accounting_group=name,
            accounting_group_user="prod",
            requirements=name != STARVING,
        )

    for name, group in workload.groups.items():
        if group.first_jobs:
            submit(name, group.first_jobs)
    began = time.time()
    for tick in range(1, 1000):
        time.sleep(max(began + tick * TICK_SECONDS - time.time(), 0))
        yield time.time() - began
        for name, group in workload.groups.items():
            if group.more_jobs and tick % group.every_ticks == 0:
                submit(name, group.more_jobs)
    raise TimeoutError("the jobs did not start")


def waiting_groups(pool):
    record = json.loads(call(REPORTER, "--collector", pool.address, "--print"))
    return {row["name"]: row for row in record["reading"]["queue"]["wait"].get("groups", [])}


def take_readings(pool, workload, schedds):
    """Return each reading's time and rows, once every job that was waiting in one has started."""
    readings, clock = [], ticks(pool, workload, schedds)
    for seconds in itertools.dropwhile(lambda seconds: seconds <= workload.warm_up_seconds, clock):
        readings.append((time.time(), waiting_groups(pool)))
        if workload.has_read_enough(seconds, readings[-1][1]):
            break
    # The groups go on submitting, so that the last jobs start in as busy a pool as the first.
    waits = f'JobStatus == 1 && QDate < {time.time()} && AcctGroup != "{STARVING}" ? 1 : 0'
    next(seconds for seconds in clock if [1] not in pool.queued(waits))
    return readings


def submitted_and_started(pool, schedds):
    """By group, the two dates of each job that has started."""
    dates = {group: [] for group in schedds}
    columns = "-constraint", "JobStartDate > 0", "-af", "AcctGroup", "QDate", "JobStartDate"
    for schedd in set(schedds.values()):
        queued = pool.rows("q", "-name", schedd, "-allusers", *columns)
        for group, submitted, started in queued + pool.rows("history", "-name", schedd, *columns):
            dates[group].append((int(submitted), int(started)))
    return dates


def estimates_and_waits(group, readings, dates):
    """For the readings in which the group had jobs running and jobs waiting."""
    for now, rows in readings:
        if group in rows and rows[group]["running_cores"]:
            last_start = max((start for queued, start in dates if queued < int(now)), default=0)
            yield rows[group]["clear_seconds"], max(last_start - now, 0)


def print_row(case, group, pairs, near_seconds):
    timed = [(estimate, true) for estimate, true in pairs if estimate is not None]
    close = sum(
        true / FACTOR <= estimate <= true * FACTOR or abs(estimate - true) <= near_seconds
        for estimate, true in timed
    )
    cells = [case, group, str(len(pairs)), f"{len(timed) / len(pairs):.0%}"]
    if timed:
        cells.append(f"{close / len(timed):.0%}")
        cells += [f"{statistics.median(column):.0f} s" for column in zip(*timed)]
    print("|", " | ".join(cells), "|", flush=True)


def report(case, readings, dates):
    near_seconds, everyone = CASES[case][0].near_seconds, []
    for group in dates:
        if group == STARVING:
            pairs = [(rows[group]["clear_seconds"], 0) for _, rows in readings]
        else:
            everyone += (pairs := list(estimates_and_waits(group, readings, dates[group])))
        print_row(case, group, pairs, near_seconds)
    print_row(case, "all that run", everyone, near_seconds)


def run_case(case):
    workload, is_shared = CASES[case]
    schedds = {group: "shared.test" if is_shared else f"{group}.test" for group in workload.groups}
    with Pool(find_condor()) as pool:
        start_daemons(pool, workload, schedds)
        return take_readings(pool, workload, schedds), submitted_and_started(pool, schedds)


def fates_case():
    """With --analyze: small jobs, then some that no slot can take, and some that are overtaken."""
    chance, ours, readings = random.Random(1), {"accounting_group": "group_atlas"}, []
    with Pool(find_condor()) as pool:
        pool.start("startd", NODE, NUM_CPUS=16, MEMORY=64_000, POLLING_INTERVAL=30)
        pool.start_schedd()
        pool.start("negotiator", "negotiator")
        lengths = ", ".join(str(chance.randint(15, 40)) for _ in range(201))
        pool.submit(SCHEDD, 200, lengths=lengths, arguments="$CHOICE(Process, lengths)", **ours)
        pool.submit(SCHEDD, 43, request_cpus=32, **ours)
        pool.submit(SCHEDD, 27, request_cpus=12, **ours)
        flags = "--collector", pool.address, "--print", "--group", "group_atlas", "--analyze"
        time.sleep(30)  # until the first jobs have ended
        while [1] in pool.queued("ClusterId == 1 && JobStatus == 1 ? 1 : 0"):
            answer = json.loads(call(REPORTER, *flags))["reading"]["queue"]["ours"]
            readings.append((time.time(), answer["clear_seconds"]))
            print(answer["summary"], file=sys.stderr)
            time.sleep(10)
        starts = [start for (start,) in pool.queued("ClusterId == 1 ? JobStartDate : 0")]
    pairs = [(estimate, max(starts) - now) for now, estimate in readings]
    print_row("fates", "in line", pairs, near_seconds=0)


if __name__ == "__main__":
    print("| Case | Group | Readings | With a time | Close | Median time | Median true wait |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in sys.argv[1:] or [*CASES, "fates"]:
        if case == "fates":
            fates_case()
        else:
            report(case, *run_case(case))
