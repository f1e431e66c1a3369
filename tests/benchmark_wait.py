"""Compare each group's clear_seconds with the moment that its last waiting job starts.

Run it by hand, on a quiet machine, with the project installed. Each case takes about ten minutes:

    python tests/benchmark_wait.py [own] [shared]
"""

import json
import random
import statistics
import sys
import time
from pathlib import Path

from support.daemons import NODE, Pool, call, find_condor, wait_for

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
TICK_SECONDS, WARM_UP_SECONDS = 3, 90
FACTOR, NEAR_SECONDS = 2, 10

QUOTAS = {"deep": 24, "steady": 12, "small": 11, "starving": 1}
JOB_SECONDS = {"deep": (40, 80), "steady": (6, 14), "small": (10, 20), "starving": (10, 20)}
FIRST_JOBS = {"deep": 220, "steady": 40, "starving": 10}
STEADY_JOBS = 3  # in each tick
BURST_JOBS, BURST_TICKS = 30, 25

STARTD = {
    **{"NUM_CPUS": 48, "MEMORY": 96000, "CLAIM_WORKLIFE": 0},
    **{"SLOT_TYPE_1": "cpus=4", "SLOT_TYPE_1_PARTITIONABLE": True, "NUM_SLOTS_TYPE_1": 12},
    **{"POLLING_INTERVAL": 30, "PID_SNAPSHOT_INTERVAL": 300, "UPDATE_INTERVAL": 30},
    **{"STARTER_INITIAL_UPDATE_INTERVAL": 300, "STARTER_UPDATE_INTERVAL": 300},
}
SCHEDD = {
    **{"STATISTICS_WINDOW_SECONDS": 120, "STATISTICS_WINDOW_QUANTUM": 24},
    "SHADOW_QUEUE_UPDATE_INTERVAL": 300,
}
NEGOTIATOR = {"GROUP_NAMES": ", ".join(QUOTAS), "NEGOTIATOR_UPDATE_INTERVAL": 30} | {
    f"GROUP_QUOTA_{group}": quota for group, quota in QUOTAS.items()
}
CASES = {
    "own": {group: f"{group}.test" for group in QUOTAS},
    "shared": dict.fromkeys(QUOTAS, "shared.test"),
}


def take_readings(pool, schedds):
    """Yield the time and the row of each waiting group, until the deep backlog has all started."""
    chance = random.Random(1)

    def submit(group, jobs):
        lengths = ", ".join(str(chance.randint(*JOB_SECONDS[group])) for _ in range(jobs + 1))
        pool.submit(
            schedds[group],
            jobs,
            **{"lengths": lengths, "arguments": "$CHOICE(Process, lengths)"},
            **{"accounting_group": group, "accounting_group_user": "prod"},
            requirements=group != "starving",
        )

    for group, jobs in FIRST_JOBS.items():
        submit(group, jobs)
    began = time.time()
    for tick in range(1, 1000):
        time.sleep(max(began + tick * TICK_SECONDS - time.time(), 0))
        now, record = (
            time.time(),
            json.loads(call(REPORTER, "--collector", pool.address, "--print")),
        )
        rows = record["reading"]["queue"]["wait"].get("groups", [])
        if now > began + WARM_UP_SECONDS:
            yield from ((now, row) for row in rows)
            if not any(row["name"] == "deep" for row in rows):
                return
        submit("steady", STEADY_JOBS)
        if tick % BURST_TICKS == 0:
            submit("small", BURST_JOBS)


def submitted_and_started(pool, schedds):
    """By group, the two dates of each job, once all that can start have ended."""
    wait_for(lambda: len(pool.queued("JobStatus")) == FIRST_JOBS["starving"], "the end", 600)
    dates = {group: [] for group in QUOTAS}
    for schedd in set(schedds.values()):
        columns = "-af", "AcctGroup", "QDate", "JobStartDate"
        for group, submitted, started in pool.rows("history", "-name", schedd, *columns):
            dates[group].append((int(submitted), int(started)))
    return dates


def report(case, group, readings, dates):
    """Print a row for the readings in which the group had jobs running and jobs waiting."""
    pairs = []
    for now, row in readings:
        last_start = max((start for queued, start in dates if queued < int(now)), default=0)
        if row["running_cores"]:
            pairs.append((row["clear_seconds"], max(last_start - now, 0)))
    timed = [(guess, true) for guess, true in pairs if guess is not None]
    close = sum(
        true / FACTOR <= guess <= true * FACTOR or abs(guess - true) <= NEAR_SECONDS
        for guess, true in timed
    )
    cells = [
        len(pairs),
        f"{len(timed) / len(pairs):.0%}",
        f"{close / len(timed):.0%}",
        f"{statistics.median(guess for guess, _ in timed):.0f} s",
        f"{statistics.median(true for _, true in timed):.0f} s",
    ]
    print("|", " | ".join(map(str, [case, group, *cells])), "|", flush=True)


def run_case(case):
    schedds = CASES[case]
    with Pool(find_condor()) as pool:
        pool.start("startd", NODE, **STARTD)
        for name in set(schedds.values()):
            pool.start_schedd(name, **SCHEDD)
        pool.start("negotiator", "negotiator", **NEGOTIATOR)
        readings = list(take_readings(pool, schedds))
        dates = submitted_and_started(pool, schedds)
    for group in ("deep", "steady", "small"):
        report(case, group, [r for r in readings if r[1]["name"] == group], dates[group])
    times = [row["clear_seconds"] for _, row in readings if row["name"] == "starving"]
    print(f"| {case} | starving | {len(times)} | {sum(map(bool, times)) / len(times):.0%} | | | |")


if __name__ == "__main__":
    print("| Schedds | Group | Readings | With a time | Close | Median time | Median true wait |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in sys.argv[1:] or CASES:
        run_case(case)
