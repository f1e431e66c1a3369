"""Each job counts once, and in its true state, however it came to run."""

import pytest

from support import ads
from support.analysis import OURS, THEIRS, analyze, causes, wait_for_idle_jobs
from support.command import assert_figures
from support.daemons import AS_USER, NODE, SCHEDD, wait_for

STATIC = {"SLOT_TYPE_1": "cpus=1", "NUM_SLOTS_TYPE_1": 8, "SLOT_TYPE_1_PARTITIONABLE": False}
ROUTE = """Here
JOB_ROUTER_ROUTE_Here @=end
  UNIVERSE vanilla
  REQUIREMENTS WantRoute
  SET WantRoute false
  SET Requirements true
@end"""


def test_a_routed_job_counts_once(start_node, read_ads):
    pool = start_node()
    knobs = {"JOB_ROUTER_ROUTE_NAMES": ROUTE, "JOB_ROUTER_POLLING_PERIOD": 1}
    spool = pool.folder / SCHEDD / "spool"  # which has the schedd's address and its queue
    pool.start("job_router", "router", NETWORK_HOSTNAME=SCHEDD, SPOOL=spool, **knobs)
    routed = {"+WantRoute": True, "requirements": False, **OURS}
    pool.submit(SCHEDD, 2, arguments=1, **routed)
    pool.wait_for_jobs('JobStatus == 4 && Managed == "ScheddDone"', 2)
    cluster = pool.submit(SCHEDD, 4, request_cpus=2, **routed)
    pool.submit(SCHEDD, 1, request_cpus=99, **routed)
    pool.wait_for_jobs("JobStatus == 2", 8)
    pool.tool("rm", "-name", SCHEDD, f"{cluster}.3", **AS_USER)
    pool.wait_for_jobs("JobStatus == 2 || JobStatus == 3", 6)
    wait_for_idle_jobs(pool, 1)

    reading = analyze(pool, "--detail")
    assert_figures(reading["queue"]["ours"], {"running": 3, "running_cores": 6, "idle": 1})
    assert analyze(pool, group=None)["queue"]["analysis"]["jobs"] == 1
    jobs = reading["jobs"]
    assert jobs["by_status"]["completed"] + jobs["ended"]["completed"]["jobs"] == 2
    expected = {"by_status.running": 3, "by_status.idle": 1, "requested.running.cores": 6}
    assert_figures(jobs, expected | {"ended.removed.jobs": 1})
    dump = pool.tool("q", "-name", SCHEDD, "-allusers", "-long")
    assert_figures(read_ads(dump, "--detail")["jobs"], expected)


def test_a_pool_that_a_schedd_flocks_to_counts_only_the_jobs_that_run_there(
    start_node, start_collector
):
    far = start_collector()
    far.start("startd", "far.test", NUM_CPUS=2, MEMORY=4000)
    far.start("negotiator", "negotiator")
    home = start_node(schedd={"FLOCK_TO": far.address, "FLOCK_NEGOTIATOR_HOSTS": far.address})
    home.submit(SCHEDD, 13, **OURS)
    home.wait_for_jobs("JobStatus == 2", 10)
    wait_for(lambda: far.rows("status", "-schedd", "-af", "Name"), "the schedd's ad")
    emptied = [ads.submitter(f"group_sphenix.{name}@test", at=SCHEDD) for name in "az"]
    far.advertise(emptied)
    for pool, running in (home, 8), (far, 2):
        assert_figures(analyze(pool)["queue"]["ours"], {"running": running, "idle": 3})


@pytest.mark.parametrize("executes", [True, False])
def test_jobs_that_are_retried_are_not_called_unmatched(start_collector, executes):
    pool = start_collector()
    pool.start_schedd()
    hook = pool.folder / SCHEDD / "refuse"  # HTCondor runs no hook from a folder open to all
    hook.write_text("#!/bin/sh\ncat >/dev/null\necho HookStatusCode = 300\n")
    hook.chmod(0o755)
    knobs = {} if executes else {"STARTER_JOB_HOOK_KEYWORD": "SITE", "SITE_HOOK_PREPARE_JOB": hook}
    pool.start("startd", NODE, NUM_CPUS=8, MEMORY=16000, CLAIM_WORKLIFE=0, **knobs)
    pool.start("negotiator", "negotiator")
    pool.submit(SCHEDD, 3, arguments=0, on_exit_remove=False, **OURS)
    pool.wait_for_jobs("NumShadowStarts >= 2", 3)
    pool.kill("negotiator")
    pool.wait_for_jobs("JobStatus == 1", 3)
    pool.wait_for_slots("true", 1)
    pool.wait_for_slots("Cpus == 8", 1)
    reading = analyze(pool)
    summary = reading["queue"]["ours"]["summary"]
    assert causes(reading) == [(3, "could_start", "retried", None)]
    assert "start and return to the queue; read their logs" in summary and "match" not in summary
    assert (pool.queued("NumJobStarts") == [[0]] * 3) != executes


OWN_CLAUSES = {
    "cores": {"request_cpus": 4, "requirements": "TARGET.Cpus >= 1"},
    "memory": {"request_memory": 99_000, "MY.Requirements": "TARGET.Memory >= 1"},
}


@pytest.mark.parametrize(("size", "commands"), OWN_CLAUSES.items(), ids=OWN_CLAUSES)
def test_a_static_slots_size_stops_only_a_job_that_tests_it(start_node, size, commands):
    pool = start_node(**STATIC)
    pool.submit(SCHEDD, 11, **commands, **OURS)
    pool.submit(SCHEDD, 2, **ads.without(commands, "requirements", "MY.Requirements"), **OURS)
    pool.wait_for_slots('Activity == "Busy"', 8)
    pool.wait_for_jobs("JobStatus == 2", 8)
    assert [row[:3] for row in causes(analyze(pool))] == [
        (3, "no_room", "cores"),
        (2, "no_machine", size),
    ]


def test_a_parallel_job_holds_the_cores_of_each_node(start_node):
    dedicated = f'"DedicatedScheduler@{SCHEDD}"'
    pool = start_node(DedicatedScheduler=dedicated, STARTD_ATTRS="DedicatedScheduler", **STATIC)
    pool.submit(SCHEDD, 2, **OURS)
    pool.submit(SCHEDD, **THEIRS)
    # These go first: parallel nodes count as a group's usage, but not as its demand.
    pool.wait_for_jobs("JobStatus == 2", 3)
    pool.submit(SCHEDD, universe="parallel", machine_count=3, **OURS)
    pool.wait_for_slots('Activity == "Busy"', 6)
    pool.wait_for_jobs("JobStatus == 2", 4)
    assert_figures(analyze(pool)["queue"]["ours"], {"running": 3, "running_cores": 5})
