"""Machines for the benchmark, each a function from its number and a Random to its ads.

The pilots follow a public sample of OSPool: ads of some 500 attributes and 24 KB, a Start that
refers to a dozen attributes, and the same numbers of dynamic slots.
"""

import time

from support import ads
from support.ads import Expr

PILOT_SIZES = [1, 1, 2, 2, 2, 3, 4, 4, 8, 8, 9, 10, 38, 64, 64, 2]  # dynamic slots
STATIC_PILOTS = 11  # for each round of PILOT_SIZES

FITS = " && ".join(f"MY.{n} > 0 && TARGET.Request{n} <= MY.{n}" for n in ("Cpus", "Memory", "Disk"))
PLAIN_POLICY = {
    "Start": True,
    "SlotWeight": Expr("Cpus"),
    "Requirements": Expr("START && WithinResourceLimits"),
    "WithinResourceLimits": Expr(FITS),
}
CHECKS = {f"PassesSiteCheck{n}": True for n in range(9)} | {
    f"AllowsProject{n}": Expr(" || ".join(f'TARGET.ProjectName == "Group{k}"' for k in range(8)))
    for n in range(3)
}
LONG_START = " && ".join(f"(MY.{name} =?= true || TARGET.Waives{name} =?= true)" for name in CHECKS)
FULL_SIZE = {
    **{f"SiteSoftwareVersion{n}": f"/cvmfs/software/release-{n}/bin" for n in range(330)},
    **{f"RecentStatistic{n}": n * 1.5 for n in range(150)},
    **PLAIN_POLICY,
    **CHECKS,
    "Start": Expr(LONG_START),
}
REST_OF_A_JOB = {f"JobAttribute{n}": f"/home/user/run-{n}" if n % 3 else n for n in range(110)}
REST_OF_A_USER = {f"UsageFigure{n}": n * 1.5 for n in range(20)}


def child(chance, cores):
    """A job of one of nine groups, at any point of its four hours."""
    disk, user = chance.randrange(10**6, 10**7), f"user{chance.randrange(3)}@example.org"
    return {
        **{"Cpus": cores, "Memory": 2000 * cores, "Disk": disk, "GPUs": 0},
        **{"AccountingGroup": f"group_{chance.randrange(9)}.{user}", "RemoteUser": user},
        "JobStart": int(time.time()) - chance.randrange(4 * 3600),
    }


def with_totals(slot):
    """A real slot of any kind repeats its size as its totals."""
    return {
        f"TotalSlot{name}": slot.get(name, 0) for name in ("Cpus", "Memory", "Disk", "GPUs")
    } | slot


def started(number):
    """Lately, or the new collector would be taken for one that has restarted."""
    return {"DaemonStartTime": int(time.time()) - number % 20}


def pilot(number, chance, sizes=PILOT_SIZES, static=STATIC_PILOTS):
    host = f"glidein_{chance.randrange(10**9)}@node{number}.site{number % 40}.example.org"
    shared = {**FULL_SIZE, **started(number), "GLIDEIN_Site": f"Site{number % 40}"}
    if (turn := number % (len(sizes) + static)) >= len(sizes):
        return [with_totals(ads.slot(f"slot1@{host}", **ads.busy(**shared, **child(chance, 1))))]
    if turn == len(sizes) - 1:  # past its retirement
        shared["Requirements"] = False
    children = [child(chance, 1) for _ in range(sizes[turn])]
    spare = 8 if turn % 3 == 0 else 0
    return list(
        map(with_totals, ads.machine(host, len(children) + spare, children, lists=True, **shared))
    )


def matching_pilot(number, chance):
    """A pilot that also has what a job's usual Requirements ask of it."""
    platform = {"Arch": "X86_64", "OpSys": "LINUX", "HasFileTransfer": True}
    return [slot | platform for slot in pilot(number, chance)]


KINDS_OF_JOB = [
    {"should_transfer_files": "YES", "+ProjectName": '"Group1"'} | commands
    for commands in (
        *({"request_cpus": cores} for cores in (1, 4, 8, 32, 128)),
        *({"request_memory": mebibytes} for mebibytes in (4000, 40_000, 400_000)),
        {"request_gpus": 1},
        {"requirements": 'GLIDEIN_Site == "Site3"'},
        {"requirements": 'Arch == "aarch64"'},
        {"+ProjectName": '"Unknown"'},
    )
]


def choosy_pilot(number, chance):
    """The first slot of such a pilot, whose policy also reads the clock and refuses some jobs."""
    retires = {"GLIDEIN_ToRetire": int(time.time()) + chance.randrange(3600, 86_400)}
    start = Expr(f"{LONG_START} && TARGET.Banned =!= true && CurrentTime < GLIDEIN_ToRetire")
    return matching_pilot(number, chance)[0] | retires | {"Start": start}


FAULTS = [  # the least memory that a cluster's jobs ask for, and what else they have
    (size, {"should_transfer_files": "YES", "+ProjectName": '"Group1"'} | commands)
    for size, commands in (
        (200, {}),
        (400_000, {}),
        (200, {"request_cpus": 128}),
        (200, {"requirements": 'OpSys == "LINUX" && HAS_SINGULARTY'}),
        (200, {"+Banned": True}),
    )
]


def small_pilot(number, chance):
    return pilot(number, chance, [size for size in PILOT_SIZES if size <= 10], static=0)


def farm_host(number):
    return f"node{number}.site{number % 12}.example.org"


def static_node(number, chance):
    jobs = (ads.busy(**ads.without(child(chance, 1), "Disk")) for _ in range(32))
    states = enumerate((job if chance.random() < 0.95 else {} for job in jobs), 1)
    shared = PLAIN_POLICY | started(number)
    return [ads.slot(f"slot{n}@{farm_host(number)}", **state, **shared) for n, state in states]


def farm_node(number, chance):
    cores = chance.choice([64, 96, 128])
    children, free = [], round(cores * chance.uniform(0.85, 1))
    while free:
        size = 8 if free >= 8 and chance.random() < 0.03 else 1
        activity = "Idle" if chance.random() < 0.005 else "Busy"
        children.append(child(chance, size) | {"Activity": activity})
        free -= size
    shared = PLAIN_POLICY | started(number)
    return ads.machine(farm_host(number), cores, children, lists=True, **shared)


def node_without_disk_total(number, chance):
    parent, *children = farm_node(number, chance)
    return [ads.without(parent, "TotalSlotDisk"), *children]
