"""Time whole processes against real daemons, and print the tables of docs/performance.md.

Run it by hand, on a quiet machine, with the project installed:

    python tests/benchmark.py [CASE ...]
"""

import argparse
import itertools
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pool_reporter
from support import ads, analysis, shapes
from support.analysis import OURS, wait_for_idle_jobs
from support.daemons import SCHEDD, Pool, call, descendants, find_condor

REPORTER = str(Path(sys.executable).with_name("pool-reporter"))
AGAINST = []  # another release's command
SCHEDDS = 60
ANALYZE = "--group", OURS["accounting_group"], "--analyze"
CAPACITY = ("slots", "cores", "memory_mib", "disk_kib", "gpus", "sites", "openings")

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
cpu = usage.ru_utime + usage.ru_stime
print(status, time.perf_counter() - started, usage.ru_maxrss / 1024, cpu, file=sys.stderr)
"""


def cpu_seconds(pid):
    """Of a daemon and the processes that it has forked and reaped."""
    time.sleep(0.15)  # for it to reap those of the last query
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return sum(map(int, fields[13:17])) / os.sysconf("SC_CLK_TCK")


def measure(command, pool, daemon_name):
    """Seconds, the largest process's peak MiB, the daemon's or else its own CPU, and the output."""
    stopwatch = [sys.executable, "-S", "-c", STOPWATCH, *command]
    daemon = daemon_name and pool.daemons[daemon_name].pid
    before = daemon and cpu_seconds(daemon)
    done = subprocess.run(stopwatch, env=pool.tool_environment, capture_output=True, text=True)
    status, seconds, mebibytes, cpu = map(float, done.stderr.split()[-4:])
    assert status == 0, done.stderr
    return seconds, mebibytes, cpu_seconds(daemon) - before if daemon else cpu, done.stdout


def compare(title, commands, pool, rounds, daemon_name="collector"):
    """Print a row of medians, with the first command's over the last's. Return their output."""
    outputs = [measure(command, pool, daemon_name)[3] for command in commands]  # a warm-up
    runs = [
        [measure(command, pool, daemon_name)[:3] for command in commands] for _ in range(rounds)
    ]
    medians = [[statistics.median(part) for part in zip(*turns)] for turns in zip(*runs)]
    cells = ["{:.2f} s, {:.0f} MiB, {:.2f} s".format(*median) for median in medians]
    pairs = zip(medians[0], medians[-1]) if len(medians) > 1 else ()
    ratios = [f"{ours / theirs:.2f}" if theirs else "" for ours, theirs in pairs]
    print("|", " | ".join([title, *cells, *ratios]), "|", flush=True)
    return outputs


def each_release(command):
    return [command, *([other, *command[1:]] for other in AGAINST)]


def load_pool(pool, size, machine, groups_per_schedd, schedds=SCHEDDS):
    chance, loaded, batch, numbers = random.Random(1), 0, [], itertools.count()
    while loaded + len(batch) < size:
        batch += machine(next(numbers), chance)
        if len(batch) > 5000:
            pool.advertise(batch)
            loaded, batch = loaded + len(batch), []
    batch.append(ads.negotiator(int(time.time())))
    batch += [ads.group(f"group_{n}", size // 9, "byquota") for n in range(9)]
    for n in range(schedds):
        name, running, idle = f"submit{n}.example.org", size // SCHEDDS, chance.randrange(5000)
        batch.append(ads.schedd(name, running, idle, **ads.recent(running // 12)))
        for group in range(n, n + groups_per_schedd):
            jobs = running // groups_per_schedd, idle // groups_per_schedd
            batch.append(ads.submitter(f"group_{group % 9}.prod@example.org", *jobs, at=name))
    pool.advertise(batch)


def read_full_dump(pool):
    dump = [pool.programs["condor_status"], "-any", "-long"]
    with subprocess.Popen(dump, env=pool.tool_environment, stdout=subprocess.PIPE) as tool:
        read = [REPORTER, "--ads", "-", "--print", "--timeout", "900"]
        return json.loads(call(*read, stdin=tool.stdout))["reading"]


def slots_case(title, size, machine, rounds, groups_per_schedd=1):
    with Pool(find_condor()) as pool:
        load_pool(pool, size, machine, groups_per_schedd)
        ours = [REPORTER, "--collector", pool.address, "--print"]
        commands = [*each_release(ours), [sys.executable, "-c", FULL_SCAN, pool.address]]
        record, *_, scan = compare(title, commands, pool, rounds)
        reading = json.loads(record)["reading"]
        figures = [
            reading["slots"]["total"],
            reading["slots"]["claimed"],
            reading["cores"]["total"],
        ]
        assert figures == list(map(int, scan.split())) and "warnings" not in reading
        assert all(
            group["young_jobs"] and group["starts_per_hour"]
            for group in reading["queue"]["wait"]["groups"]
        )
        print(
            f"| | the collector holds {mebibytes_in_all(pool.daemons['collector'].pid):,.0f} MiB |"
        )
        if size < 100_000:
            saved = read_full_dump(pool)
            assert all(saved[key] == reading[key] for key in CAPACITY)


def jobs_case(size, rounds):
    with Pool(find_condor()) as pool:
        pool.advertise([ads.slot()])
        pool.start_schedd(MAX_JOBS_PER_SUBMISSION=size, SCHEDD_INTERVAL=300)
        pool.submit(SCHEDD, size, request_disk="1000 + $(Process)")  # so that no two are alike
        pool.wait_for_jobs("true", size)
        ours = [REPORTER, "--collector", pool.address, "--detail", "--print"]
        condor_q = [pool.programs["condor_q"], "-name", SCHEDD, "-allusers", "-af"]
        condor_q += pool_reporter.USAGE_ATTRIBUTES + pool_reporter.QUEUE_ATTRIBUTES
        record, _ = compare(f"{size:,} jobs", [ours, condor_q], pool, rounds, SCHEDD)
    assert json.loads(record)["reading"]["jobs"]["by_status"]["idle"] == size


def analyze_case(rounds):
    """Twelve kinds of 80 jobs on the pilots, against condor_q for one job of each kind."""
    with Pool(find_condor()) as pool:
        load_pool(pool, 20_000, shapes.matching_pilot, groups_per_schedd=1)
        pool.start_schedd()
        clusters = [pool.submit(SCHEDD, 80, **OURS, **kind) for kind in shapes.KINDS_OF_JOB]
        wait_for_idle_jobs(pool, 12 * 80)
        ours = [REPORTER, "--collector", pool.address, "--print", *ANALYZE]
        condor_q = [pool.programs["condor_q"], "-name", SCHEDD, "-allusers", "-better-analyze"]
        condor_q += [f"{cluster}.0" for cluster in clusters]
        record, _ = compare("12 kinds of 80 jobs", [ours, condor_q], pool, min(rounds, 3))
    by_verdict = json.loads(record)["reading"]["queue"]["analysis"]["by_verdict"]
    assert by_verdict.pop("not_analyzed") == 0 and all(by_verdict.values()), by_verdict


def analyze_queue_case(size, rounds):
    """What a long queue costs its schedd, against --detail."""
    with Pool(find_condor()) as pool:
        pool.advertise([ads.slot()])
        pool.start_schedd(MAX_JOBS_PER_SUBMISSION=size, SCHEDD_INTERVAL=300)
        pool.submit(SCHEDD, size, **OURS)
        wait_for_idle_jobs(pool, size)
        plain = [REPORTER, "--collector", pool.address, "--print"]
        commands = [[*plain, *ANALYZE], [*plain, "--detail"]]
        record, _ = compare(f"{size:,} jobs to analyze", commands, pool, rounds, SCHEDD)
    assert json.loads(record)["reading"]["queue"]["analysis"]["jobs"] == size


def own_jobs_case(status, slots, rounds, size=20_000):
    """A group with many running or held jobs and none idle, against --detail for the same."""
    started = {"date": f"{int(time.time())} - $(Process)", "+JobCurrentStartDate": "$INT(date)"}
    running = {"+MachineAttrSlotWeight0": 1, **started}
    with Pool(find_condor()) as queue, Pool(find_condor()) as pool:
        load_pool(pool, slots, shapes.farm_node, 1, schedds=0)  # --detail would ask them all
        location = queue.start_schedd(MAX_JOBS_PER_SUBMISSION=size, SCHEDD_INTERVAL=300)
        queue.submit(SCHEDD, size, **OURS, **running if status == "running" else {"hold": True})
        if status == "running":
            queue.edit(SCHEDD, "1", {"JobStatus": 2})
        counts = {"RunningJobs": size, "WeightedRunningJobs": size}
        submitter = analysis.ours(0) | (counts if status == "running" else {"HeldJobs": size})
        pool.advertise([ads.schedd(SCHEDD, **location, **ads.recent(size // 12)), submitter])
        plain = [REPORTER, "--collector", pool.address, "--print"]
        commands = [*each_release([*plain, *ANALYZE]), [*plain, "--detail"]]
        title = f"{size:,} {status} jobs, {slots:,} slots"
        record, *_ = compare(title, commands, queue, rounds, SCHEDD)
    found = json.loads(record)["reading"]["queue"]
    assert found["ours"][status] == size and found["analysis"]["schedds_answered"] == 1


def priorities_case(rounds, size=5000):
    """One account of a group on a full farm, with that many users' ads and with its own alone."""
    users = [f"group_0.user{n}@example.org" for n in range(size)]
    known = [ads.priority(name, 500 + n, "group_0") for n, name in enumerate(users)]
    with Pool(find_condor()) as pool, Pool(find_condor()) as plain:
        for collector in pool, plain:
            load_pool(collector, 53_000, shapes.farm_node, 1)
            collector.advertise([ads.submitter(name, 1, 50) for name in users[::25]])
            collector.advertise([ads.priority("group_0.prod@example.org", 10**6, "group_0")])
        pool.advertise([ad | shapes.REST_OF_A_USER for ad in known])
        flags = "--print", "--group", "group_0.prod"
        commands = [[REPORTER, "--collector", some.address, *flags] for some in (pool, plain)]
        records = compare(f"{size:,} users' ads", commands, pool, rounds, daemon_name=None)
    assert ["user priority" in record for record in records] == [True, False]


def many_kinds_case(title, pilots, jobs_per_kind, rounds):
    """1,000 kinds, of which a fifth fit, and the others have one of four faults."""
    with Pool(find_condor()) as pool:
        chance = random.Random(1)
        pool.advertise([shapes.choosy_pilot(number, chance) for number in range(pilots)])
        pool.start_schedd(SCHEDD_INTERVAL=300)
        for first_size, commands in shapes.FAULTS:
            size = f"{first_size} + 8 * ($(Process) % 200)"
            sizes = {"request_memory": "$INT(size)", "size": size}
            pool.submit(SCHEDD, 200 * jobs_per_kind, **OURS, **sizes, **commands)
        wait_for_idle_jobs(pool, 1000 * jobs_per_kind)
        ours = [REPORTER, "--collector", pool.address, "--print", *ANALYZE]
        records = compare(title, each_release(ours), pool, min(rounds, 5), daemon_name=None)
    analyses = [json.loads(record)["reading"]["queue"]["analysis"] for record in records]
    judged = [f"{1 - a['by_verdict']['not_analyzed'] / a['jobs']:.0%} judged" for a in analyses]
    print("| |", " | ".join(judged), "|")
    # Those that fit can have an obstacle too: a large submission makes the schedd curb matches.
    faulty = [row for row in analyses[0]["causes"] if row["verdict"] == "no_machine"]
    assert len({row["obstacle"] for row in faulty}) == 4


def history_case(title, recent, rounds, **marks):
    """A history of 40,000 jobs of real size, against one pass over it."""

    def ended(number):
        ago = -3600 if number >= 40_000 - recent else 90_000  # recent for as long as this runs
        used = {"RemoteWallClockTime": 100.0, "RemoteUserCpu": 90.0, "ExitCode": 0}
        names = {"ClusterId": number, "ProcId": 0, "EnteredCurrentStatus": int(time.time()) - ago}
        return ads.job(4, **shapes.REST_OF_A_JOB, **used, **names, **marks)

    with Pool(find_condor()) as pool:
        pool.advertise([ads.slot()])
        pool.start_schedd(history=map(ended, range(40_000)), MAX_HISTORY_LOG=10**9)
        ours = [REPORTER, "--collector", pool.address, "--detail", "--print"]
        one_pass = [pool.programs["condor_history"], "-name", SCHEDD, "-constraint", "ProcId < 0"]
        record, _ = compare(title, [ours, one_pass], pool, min(rounds, 3), SCHEDD)
    assert json.loads(record)["reading"]["jobs"]["ended"]["completed"]["jobs"] == recent


def mebibytes_in_all(pid):
    """Of a process and its workers, with each shared page counted once."""
    kibibytes = 0
    for process in pid, *descendants(pid):
        with suppress(OSError, TypeError):
            sizes = Path(f"/proc/{process}/smaps_rollup").read_text()
            kibibytes += int(re.search(r"Pss: +(\d+)", sizes)[1])
    return kibibytes / 1024


def silent_schedds_case(_rounds):
    with Pool(find_condor()) as pool, socket.create_server(("127.0.0.1", 0), backlog=200) as silent:
        nowhere = f"<127.0.0.1:{silent.getsockname()[1]}>"
        pool.advertise([ads.slot(), *(ads.schedd(f"a{n}", MyAddress=nowhere) for n in range(80))])
        pool.start_schedd()
        ours = [REPORTER, "--collector", pool.address, "--detail", "--print", "--timeout", "45"]
        started, peak = time.monotonic(), 0
        with subprocess.Popen(ours, env=pool.tool_environment, stdout=subprocess.PIPE) as run:
            while run.poll() is None:
                peak = max(peak, mebibytes_in_all(run.pid))
                time.sleep(0.2)
            assert json.load(run.stdout)["reading"]["jobs"]["ended"]["schedds_answered"] == 1
    print(f"| 80 silent schedds | {time.monotonic() - started:.0f} s, {peak:.0f} MiB in all |")


def dump_case(size, rounds):
    with Pool(find_condor()) as pool, tempfile.NamedTemporaryFile("w") as dump:
        for n in range(size):
            dump.write(
                ads.as_long([shapes.FULL_SIZE | ads.slot(f"slot{n}@n{n // 99}.example.org")])
            )
        dump.flush()
        title = f"{size:,} slots in {dump.tell() / 1e9:.1f} GB"
        (record,) = compare(
            title, [[REPORTER, "--ads", dump.name, "--print"]], pool, min(rounds, 3)
        )
    assert json.loads(record)["reading"]["slots"]["total"] == size


def job_dump_case(size, rounds):
    """Half run and half wait, and no two have used the same or have waited as long."""
    with Pool(find_condor()) as pool, tempfile.NamedTemporaryFile("w") as dump:
        for n in range(size):
            job = ads.running_job(n, n * 0.9) if n % 2 else ads.idle_job(n)
            name = f"submit{n % SCHEDDS}.example.org#{1_000_000 + n // 100}.{n % 100}#{ads.NOW}"
            dump.write(ads.as_long([job | {"GlobalJobId": name, "RequestDisk": 1000 + n}]))
        dump.flush()
        command = [REPORTER, "--ads", dump.name, "--print", "--detail"]
        record, *_ = compare(f"{size:,} job ads", each_release(command), pool, min(rounds, 3))
    assert sum(json.loads(record)["reading"]["jobs"]["by_status"].values()) == size


CASES = {
    "pilots": partial(slots_case, "Pilots", 20_000, shapes.pilot),
    "small-pilots": partial(slots_case, "Small pilots", 17_000, shapes.small_pilot),
    "static": partial(slots_case, "Static slots", 51_000, shapes.static_node),
    "3k-jobs": partial(jobs_case, 3000),
    "30k-jobs": partial(jobs_case, 30_000),
    "analyze": analyze_case,
    "analyze-30k-jobs": partial(analyze_queue_case, 30_000),
    "running-jobs": partial(own_jobs_case, "running", 20_000),
    "held-jobs": partial(own_jobs_case, "held", 2000),
    "priorities": priorities_case,
    "kinds": partial(many_kinds_case, "1,000 kinds, 200 pilots", 200, 2),
    "kinds-more-slots": partial(many_kinds_case, "1,000 kinds, 2,000 pilots", 2000, 2),
    "kinds-more-jobs": partial(many_kinds_case, "1,000 kinds, 20,000 jobs", 200, 20),
    "history": partial(history_case, "History", 100),
    "spooled-history": partial(
        history_case, "Spooled history", 100, LeaveJobInQueue=ads.Expr("JobStatus == 4")
    ),
    "busy-history": partial(history_case, "Busy history", 9000),
    "silent-schedds": silent_schedds_case,
    "dump": partial(dump_case, 40_000),
    "job-dump": partial(job_dump_case, 300_000),
    "no-disk": partial(
        slots_case, "Farm, no TotalSlotDisk", 53_000, shapes.node_without_disk_total
    ),
    "farm": partial(slots_case, "Farm", 53_000, shapes.farm_node),
    "shared-farm": partial(
        slots_case, "Farm, shared schedds", 53_000, shapes.farm_node, groups_per_schedd=3
    ),
}
# It takes minutes to load, and its collector needs 2 GiB of memory.
ONLY_BY_NAME = {"large-farm": partial(slots_case, "Large farm", 520_000, shapes.farm_node)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    cases = CASES | ONLY_BY_NAME
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--against", metavar="COMMAND", help="another release's pool-reporter")
    flags = parser.parse_args()
    AGAINST += filter(None, [flags.against])
    print("| Case | Ours: time, memory, daemon's CPU | Theirs | Time | Memory | Daemon's CPU |")
    print("|---|---|---|--:|--:|--:|")
    for case in flags.cases or CASES:
        cases[case](flags.rounds)
