"""One real pool with real jobs, brought to a steady state that the tests here only read.

machine   cores  what it shows         its jobs
gpu1      8      three GPUs            2 cores with a GPU; 1 core that burns CPU
backfill1 8      a backfill slot       4 cores; 2 cores of backfill
drain1    4      draining              1 core, retiring
closed1   4      START = false
static1   2      two static slots      1 core
plain1    4      rollups switched off  2 cores
starved1  4      no memory left        1 core
"""

import pytest

from support.command import read_in_process
from support.daemons import Pool, wait_for

SCHEDD, SECOND_SCHEDD = "submit1.test", "submit2.test"
STARTDS = {
    "gpu1": {"NUM_CPUS": 8, "MACHINE_RESOURCE_GPUs": "a b c"},
    "backfill1": {
        "NUM_CPUS": 8,
        "SLOT_TYPE_1_START": "TARGET.Backfill =!= true",
        "SLOT_TYPE_2": "100%",
        "NUM_SLOTS_TYPE_2": 1,
        "SLOT_TYPE_2_PARTITIONABLE": True,
        "SLOT_TYPE_2_BACKFILL": True,
        "SLOT_TYPE_2_START": "TARGET.Backfill =?= true",
    },
    "drain1": {"MAXJOBRETIREMENTTIME": 3600},
    "closed1": {"START": False},
    "static1": {
        "NUM_CPUS": 2,
        "SLOT_TYPE_1": "50%",
        "NUM_SLOTS_TYPE_1": 2,
        "SLOT_TYPE_1_PARTITIONABLE": False,
    },
    "plain1": {"ADVERTISE_PSLOT_ROLLUP_INFORMATION": False},
    "starved1": {"MEMORY": 1200},
}
USUAL_STARTD = {
    "NUM_CPUS": 4,
    "MEMORY": 16000,
    "SLOT_TYPE_1": "100%",
    "NUM_SLOTS_TYPE_1": 1,
    "SLOT_TYPE_1_PARTITIONABLE": True,
    "CLAIM_WORKLIFE": 0,  # an ended job's slot goes at once
    "STARTD_ATTRS": "CloudSite",
}
# It stops at three seconds of CPU, so that its figures stand still while they are compared.
BURNER = """
while set -- $(cat /proc/$$/stat) && [ $((${14} + ${15})) -lt 300 ]; do
    n=0; while [ $n -lt 50000 ]; do n=$((n + 1)); done
done
exec sleep 3600
"""


def on(machine, **commands):
    return {"requirements": f'Machine == "{machine}.test"', **commands}


def in_group(group):
    return {"accounting_group": f"group_{group}", "accounting_group_user": "prod"}


def submit_jobs(pool):
    burner = pool.folder / "burner.sh"
    burner.write_text(BURNER)
    burner.chmod(0o644)
    factor = {"+MachineAttrScalingFactorHEPSPEC060": 12.5}
    for commands in (
        on("gpu1", executable="/bin/sh", arguments=burner, **in_group("atlas")),
        on("gpu1", request_cpus=2, request_gpus=1, **in_group("atlas"), **factor),
        on("backfill1", request_cpus=4, **in_group("sphenix")),
        on("backfill1", request_cpus=2, **{"+Backfill": True}),
        on("drain1"),
        on("static1"),
        on("starved1"),
        on("plain1", executable="/bin/true"),
        on("plain1", executable="/bin/false"),
        on("closed1", hold=True),
        {"universe": "scheduler"},
    ):
        pool.submit(SCHEDD, **commands)
    pool.submit(SCHEDD, 3, **on("closed1", request_cpus=2, **in_group("atlas")))
    pool.tool("rm", "-name", SCHEDD, pool.submit(SCHEDD, **on("closed1")))
    pool.submit(SECOND_SCHEDD, **on("plain1", request_cpus=2))
    pool.submit(SECOND_SCHEDD, 2, **on("closed1"))


def settle(pool):
    def advertised(*arguments):
        return sum(int(value) for (value,) in pool.rows("status", *arguments))

    statuses = [[1]] * 5 + [[2]] * 9 + [[5]]
    wait_for(lambda: sorted(pool.queued("JobStatus")) == statuses, "the jobs")
    wait_for(lambda: max(pool.queued("RemoteUserCpu + RemoteSysCpu")) >= [2], "the burner")
    pool.tool("drain", "-graceful", "slot1@drain1.test")
    pool.wait_for_slots('Draining && Activity == "Retiring"', 2)
    pool.wait_for_slots('Activity == "Busy"', 7)
    pool.wait_for_slots("true", 16)  # the ended jobs' slots have gone
    wait_for(lambda: advertised("-af", "NumDynamicSlots ?: 0") == 7, "the parents' ads")
    wait_for(lambda: advertised("-submitters", "-af", "RunningJobs") == 8, "the submitters' ads")
    wait_for(lambda: advertised("-schedd", "-af", "TotalIdleJobs") == 5, "the schedds' ads")


@pytest.fixture(scope="package")
def pool(condor):
    with Pool(condor) as pool:
        for name, knobs in STARTDS.items():
            pool.start("startd", f"{name}.test", CloudSite=f'"{name}"', **USUAL_STARTD | knobs)
        for name in (SCHEDD, SECOND_SCHEDD):
            pool.start_schedd(name)
        pool.start("negotiator", "negotiator")
        submit_jobs(pool)
        settle(pool)
        # Read at once, while the jobs that have ended are still recent.
        pool.detail = read_in_process("--collector", pool.address, "--detail")
        yield pool
