"""Time whole processes against real daemons, and print the tables of docs/performance.md.

Run it by hand, on a quiet machine, with the project installed:

    python tests/benchmark.py [CASE ...]
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pool_reporter
from support import ads
from support.daemons import Pool, find_condor, wait_for

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
SCHEDDS = 60

FULL_SCAN = """
import collections, sys, htcondor2
states, domains, cores = collections.Counter(), collections.Counter(), 0
for ad in htcondor2.Collector(sys.argv[1]).query(
    htcondor2.AdType.Startd, projection=["State", "Machine", "Cpus"]
):
    states[ad.get("State").lower()] += 1
    domains[ad.get("Machine").partition(".")[2]] += 1
    cores += ad.get("Cpus")
print(sum(states.values()), states["claimed"], cores)
"""

# A process inherits its parent's peak memory, so a small one starts what is measured.
STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, time.perf_counter() - started, usage.ru_maxrss / 1024, file=sys.stderr)
"""


def measure(command, environment):
    """Seconds, the peak MiB of the largest process, and the output."""
    stopwatch = [sys.executable, "-S", "-c", STOPWATCH, *command]
    done = subprocess.run(stopwatch, env=environment, capture_output=True, text=True, check=True)
    status, seconds, mebibytes = map(float, done.stderr.split()[-3:])
    assert status == 0, done.stderr
    return seconds, mebibytes, done.stdout


def compare(title, commands, environment, rounds):
    """Print medians, with the first command's over each one's. Return what each printed."""
    outputs = [measure(command, environment)[2] for command in commands.values()]  # a warm-up
    runs = [[measure(c, environment)[:2] for c in commands.values()] for _ in range(rounds)]
    medians = [[statistics.median(part) for part in zip(*turns)] for turns in zip(*runs)]
    own_seconds, own_mebibytes = medians[0]
    for name, (seconds, mebibytes) in zip(commands, medians):
        ratios = f"{own_seconds / seconds:.2f} | {own_mebibytes / mebibytes:.2f}"
        print(f"| {title} | {name} | {seconds:.2f} | {mebibytes:.0f} | {ratios} |", flush=True)
    return outputs


def machine_ads(number, static, chance):
    host, cores = f"node{number}.site{number % 12}.example.org", chance.choice([64, 96, 128])
    if static:
        states = chance.choices([ads.busy(), {}], [19, 1], k=cores)
        return [ads.slot(f"slot{n}@{host}", **state) for n, state in enumerate(states, 1)]
    children, free = [], round(cores * chance.uniform(0.85, 1))
    while free:
        size = 8 if free >= 8 and chance.random() < 0.03 else 1
        activity = "Idle" if chance.random() < 0.005 else "Busy"
        children.append({"Cpus": size, "Memory": 2000 * size, "Activity": activity})
        free -= size
    return ads.machine(host, cores, children)


def load_pool(pool, size, static):
    chance, loaded, batch, number = random.Random(1), 0, [], 0
    while loaded + len(batch) < size:
        number += 1
        batch += machine_ads(number, static, chance)
        if len(batch) > 20_000:
            pool.advertise(batch)
            loaded, batch = loaded + len(batch), []
    for n in range(SCHEDDS):
        name, running, idle = f"submit{n}.example.org", size // SCHEDDS, chance.randrange(5000)
        batch.append(ads.schedd(name, running, idle))
        batch.append(ads.submitter(f"group_{n % 9}.prod@example.org", running, idle, at=name))
    pool.advertise(batch)


def slots_case(size, static, rounds):
    with Pool(find_condor()) as pool:
        load_pool(pool, size, static)
        commands = {
            "`pool-reporter --print`": [REPORTER, "--collector", pool.address, "--print"],
            "(a) full scan": [sys.executable, "-c", FULL_SCAN, pool.address],
            "(b) `condor_status`": [pool.programs["condor_status"], "-compact", "-total"],
        }
        title = f"{size:,} {'static ' * static}slots"
        record, scan, _ = compare(title, commands, pool.tool_environment, rounds)
    reading = json.loads(record)["reading"]
    figures = [reading["slots"]["total"], reading["slots"]["claimed"], reading["cores"]["total"]]
    assert figures == list(map(int, scan.split())) and "warnings" not in reading


def jobs_case(size, rounds):
    with Pool(find_condor()) as pool:
        pool.advertise([ads.slot()])
        pool.start("schedd", "submit1.test", MAX_JOBS_PER_SUBMISSION=size, SCHEDD_INTERVAL=300)
        pool.wait_for_schedd("submit1.test")
        pool.submit("submit1.test", size)
        wait_for(lambda: len(pool.queued("JobStatus")) == size, "the jobs")
        condor_q = [pool.programs["condor_q"], "-name", "submit1.test", "-allusers", "-af"]
        commands = {
            "`--detail --print`": [REPORTER, "--collector", pool.address, "--detail", "--print"],
            "`condor_q -af`": condor_q + pool_reporter.JOB_ATTRIBUTES,
        }
        record, _ = compare(f"{size:,} jobs", commands, pool.tool_environment, rounds)
    assert json.loads(record)["reading"]["jobs"]["by_status"]["idle"] == size


def dump_case(size, rounds):
    """Real slot ads have some 500 attributes, nearly all of them unused."""
    padding = {f"Unused{n}": "x" * 25 for n in range(500)}
    with tempfile.NamedTemporaryFile("w") as dump:
        for n in range(size):
            dump.write(ads.as_long([ads.slot(f"slot{n}@node{n // 100}.example.org", **padding)]))
        dump.flush()
        title = f"{size:,} slots in {dump.tell() / 1e9:.1f} GB"
        commands = {"`--ads --print`": [REPORTER, "--ads", dump.name, "--print"]}
        (record,) = compare(title, commands, {}, min(rounds, 3))
    assert json.loads(record)["reading"]["slots"]["total"] == size


CASES = {
    "50k": partial(slots_case, 50_000, False),
    "500k": partial(slots_case, 500_000, False),
    "static": partial(slots_case, 50_000, True),
    "3k-jobs": partial(jobs_case, 3000),
    "30k-jobs": partial(jobs_case, 30_000),
    "dump": partial(dump_case, 50_000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    print("| Case | Command | Seconds | MiB | Our time over its | Our memory over its |")
    print("|---|---|--:|--:|--:|--:|")
    for case in flags.cases or CASES:
        CASES[case](flags.rounds)
