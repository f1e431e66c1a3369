"""Compare clear_seconds with the true wait of the next job submitted, on a real pool.

Run it by hand, with the project installed. It takes about nine minutes:

    python tests/benchmark_wait.py
"""

import json
import random
import statistics
import sys
import time
from pathlib import Path

from support.daemons import NODE, SCHEDD, Pool, call, find_condor, wait_for

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
CORES, JOB_SECONDS = 16, (8, 24)  # so the pool ends about one job a second
TICK_SECONDS = 3
# Each phase's name, its ticks, and the jobs submitted in each tick.
PHASES = [("fill", 1, 45), ("steady", 60, 3), ("burst", 3, 25), ("after", 20, 3), ("drain", 50, 1)]
SHORTEST_WAIT, FACTOR = 20, 1.5


def take_readings(pool):
    """Yield each reading's phase and estimate, with the first cluster submitted after it."""
    chance, due = random.Random(1), time.monotonic()
    for phase, ticks, jobs in PHASES:
        for _ in range(ticks):
            record = json.loads(call(REPORTER, "--collector", pool.address, "--print"))
            lengths = ", ".join(str(chance.randint(*JOB_SECONDS)) for _ in range(jobs + 1))
            sleeps = {"lengths": lengths, "arguments": "$CHOICE(Process, lengths)"}
            cluster = pool.submit(SCHEDD, jobs, request_memory=128, **sleeps)
            yield phase, record["reading"]["queue"]["wait"]["clear_seconds"], cluster
            due += TICK_SECONDS
            time.sleep(max(due - time.monotonic(), 0))


def true_waits(pool):
    """By cluster, how long its first job waited."""
    wait_for(lambda: not pool.queued("JobStatus"), "the queue to empty", seconds=600)
    first_jobs = "-name", SCHEDD, "-constraint", "ProcId == 0"
    rows = pool.rows("history", *first_jobs, "-af", "ClusterId", "JobStartDate - QDate")
    return {cluster: int(seconds) for cluster, seconds in rows}


def report(name, pairs):
    """A reading with no estimate counts as a miss."""
    close = sum(bool(guess) and 1 / FACTOR <= guess / true <= FACTOR for guess, true in pairs)
    error = statistics.median(abs(guess / true - 1) for guess, true in pairs if guess)
    missing = sum(guess is None for guess, _ in pairs)
    print(f"| {name} | {len(pairs)} | {close / len(pairs):.0%} | {missing} | {error:.0%} |")


if __name__ == "__main__":
    with Pool(find_condor()) as pool:
        pool.start("startd", NODE, NUM_CPUS=CORES, MEMORY=16000)
        pool.start_schedd(STATISTICS_WINDOW_SECONDS=60, STATISTICS_WINDOW_QUANTUM=12)
        pool.start("negotiator", "negotiator")
        readings = list(take_readings(pool))
        waits = true_waits(pool)
    long = [(phase, guess, waits[c]) for phase, guess, c in readings if waits[c] >= SHORTEST_WAIT]
    print(f"| Phase | Readings | Within a factor of {FACTOR} | No estimate | Median error |")
    print("|---|--:|--:|--:|--:|")
    for name in dict.fromkeys(phase for phase, _, _ in long):
        report(name, [(guess, true) for phase, guess, true in long if phase == name])
    report("all", [(guess, true) for _, guess, true in long])
