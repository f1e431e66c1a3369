"""One pool whose figures all differ, and the files that hold its whole record and views.

The slots and the totals are made-up ads in a real collector. The jobs run in a second, real pool,
whose schedds the made-up ads point to. Their dates are set relative to ServerTime, so that their
ages stand still.
"""

import time
from contextlib import contextmanager

from support import ads
from support.daemons import Pool, wait_for

WORKING, EMPTY = "working.test", "empty.test"


def slots(now):
    def child(cores, memory, disk, **more):
        return {"Cpus": cores, "Memory": memory, "Disk": disk, **more}

    busy = {"LastHeardFrom": now, "EnteredCurrentActivity": now - 9000, "CloudSite": "North"}
    children = [
        *[child(4, 8000, 100_000, CondorLoadAvg=4.0, GPUs=3)] * 7,
        *[child(2, 3000, 50_000, CondorLoadAvg=0.1)] * 6,
        *[child(1, 1000, 10_000)] * 4,
        child(3, 5000, 7000, Activity="Idle"),
    ]
    n1 = {"TotalCondorLoadAvg": 28.6, **busy}
    n2 = {"TotalCondorLoadAvg": 22.4, "CondorLoadAvg": 11.0, **busy}
    return [
        *ads.machine("n1.north.org", 64, children, left={"GPUs": 5}, **n1),
        *ads.machine("n2.north.org", 24, [child(11, 40_000, 900)], left={"Memory": 100}, **n2),
        *ads.machine("n2.north.org", 24, [child(10, 500, 50)], "slot2", BackfillSlot=True, **n2),
        ads.slot("slot1@s1.south.org", Cpus=19, State="Drained", Activity="Retiring"),
        ads.slot("slot1@s2.south.org", Cpus=23, State="Owner"),
        *(ads.slot(f"slot1@old{n}.south.org", Cpus=0, LastHeardFrom=now - 700) for n in range(3)),
        # 33 small domains. The last four are one site.
        *(ads.slot(f"slot1@node.d{n:02}.org") for n in range(29)),
        *(ads.slot(f"slot1@node.d{n}.org", CloudSite="Cloud") for n in range(29, 33)),
    ]


def recent(jobs):
    return ads.recent(jobs) | {"RecentJobsStarted": jobs + 7}


def demand(addresses, now):
    return [
        ads.negotiator(now - 45),
        ads.group("group_atlas", 565, LastHeardFrom=now - 300),
        ads.schedd(
            "big.test", 310, 520, 37, JobsUnmaterialized=990, **addresses[WORKING], **recent(80)
        ),
        ads.schedd("dead.test", 61, 83, 14, CurbMatchmaking=True, **recent(24)),
        *(ads.schedd(f"small{n:02}.test", 0, 1, **addresses[EMPTY]) for n in range(41)),
        ads.submitter("group_atlas.prod@test", 70, 150, cores=8, at="big.test") | {"HeldJobs": 29},
        ads.submitter("group_cms.prod@test", 55, 90, cores=2, at="dead.test")
        | {"HeldJobs": 12, "LastHeardFrom": now - 200},
        *(ads.submitter(f"group_g{n:02}.user@test", idle=1, at="big.test") for n in range(38)),
    ]


def history(now):
    def ended(status, cores, wall, cpu, **more):
        times = {"RemoteWallClockTime": wall, "RemoteUserCpu": cpu, "EnteredCurrentStatus": now}
        return ads.job(status, RequestCpus=cores, ClusterId=1, ProcId=0, **times, **more)

    return [
        *[ended(4, 2, 100.0, 170.0, ExitCode=0)] * 15,
        *[ended(4, 1, 70.0, 30.0, ExitCode=1)] * 18,
        *[ended(3, 4, 50.0, 60.0)] * 22,
    ]


# How many, their cores, wall seconds and CPU seconds, and what else their ads have.
RUNNING = [
    (5, 1, 7200, 360, {}),
    (7, 1, 1200, 900, {"NetworkInputMb": 11, "NetworkOutputMb": 4}),
    (8, 4, 50_000, 180_000, {"MachineAttrScalingFactorHEPSPEC060": 12.5}),
]
IDLE = [(25, 2, 700), (2, 32, 90_000)]  # how many, their cores, and seconds waited
HELD = 30


def run_jobs(pool):
    def edit(cluster, **attributes):
        pool.edit(WORKING, cluster, attributes)

    sizes = {"request_memory": 128, "request_disk": 1000}
    running = [pool.submit(WORKING, row[0], request_cpus=row[1], **sizes) for row in RUNNING]
    for count, cores, waited in IDLE:
        cluster = pool.submit(WORKING, count, request_cpus=cores, requirements=False, **sizes)
        edit(cluster, EnteredCurrentStatus=f"ServerTime - {waited}")
    pool.submit(WORKING, HELD, hold=True)

    def started():
        return pool.queued("JobCurrentStartExecutingDate isnt undefined ? 1 : 0").count([1])

    wait_for(lambda: started() == sum(row[0] for row in RUNNING), "the jobs to start")
    for cluster, (_, _, wall, cpu, more) in zip(running, RUNNING):
        dates = {"JobCurrentStartDate": 1, "JobCurrentStartExecutingDate": f"ServerTime - {wall}"}
        edit(cluster, RemoteUserCpu=cpu - 60, RemoteSysCpu=60, **dates, **more)


@contextmanager
def golden_collector(condor):
    # No update from a starter may overwrite the edited figures.
    quiet = dict.fromkeys(("STARTER_INITIAL_UPDATE_INTERVAL", "STARTER_UPDATE_INTERVAL"), 3600)
    with Pool(condor) as working, Pool(condor) as collector:
        now = int(time.time())
        working.start("startd", "node.test", NUM_CPUS=44, MEMORY=16000, **quiet)
        addresses = {
            WORKING: working.start_schedd(WORKING, history(now)),
            EMPTY: working.start_schedd(EMPTY),
        }
        working.start("negotiator", "negotiator")
        run_jobs(working)
        collector.advertise(slots(now) + demand(addresses, int(time.time())))
        yield collector
