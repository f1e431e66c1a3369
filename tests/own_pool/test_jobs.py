"""Kinds of job that a real schedd reports in ways of their own."""

import pytest

from support.command import assert_figures
from support.daemons import SCHEDD, wait_for


@pytest.fixture
def read_strictly(reporter):
    def read(pool):
        result = reporter("--collector", pool.address, "--detail", "--strict", "--print")
        assert (result.status, result.stderr) == (0, "")
        return result.reading

    return read


def test_parallel_jobs_and_a_request_that_depends_on_the_machine(start_node, read_strictly):
    dedicated = f'"DedicatedScheduler@{SCHEDD}"'
    static = {"SLOT_TYPE_1": "25%", "NUM_SLOTS_TYPE_1": 4, "SLOT_TYPE_1_PARTITIONABLE": False}
    pool = start_node(DedicatedScheduler=dedicated, STARTD_ATTRS="DedicatedScheduler", **static)
    running = pool.submit(SCHEDD, universe="parallel", machine_count=3, request_cpus=2)
    pool.submit(SCHEDD, request_memory="TARGET.Memory", requirements=False)
    pool.wait_for_slots('Activity == "Busy"', 3)
    expected = {"jobs.requested.running.cores": 6, "jobs.requested.idle.memory_mib": None}
    assert_figures(read_strictly(pool), expected | {"jobs.unsized": 1})
    pool.tool("rm", "-name", SCHEDD, running)
    pool.wait_for_jobs("true", 1)  # the parallel job has gone
    assert read_strictly(pool)["jobs"]["ended"]["removed"]["jobs"] == 1


def test_a_completed_job_that_is_removed_ends_once(start_node, read_strictly):
    pool = start_node()
    cluster = pool.submit(SCHEDD, executable="/bin/true", leave_in_queue="JobStatus == 4")
    wait_for(lambda: pool.queued("JobStatus") == [[4]], "the job to complete")
    pool.tool("rm", "-name", SCHEDD, cluster)
    pool.wait_for_jobs("true", 0)
    expected = {"jobs.ended.completed.jobs": 1, "jobs.ended.removed.jobs": 0}
    assert_figures(read_strictly(pool), expected)


def test_a_suspended_job_was_not_running_meanwhile(start_node, read_strictly):
    suspend = "$(ActivityTimer) > 0 && TotalJobSuspendTime =?= undefined"
    timer = {"ActivityTimer": "(time() - EnteredCurrentActivity)", "POLLING_INTERVAL": 1}
    pool = start_node(WANT_SUSPEND=True, SUSPEND=suspend, CONTINUE="$(ActivityTimer) > 3", **timer)
    pool.submit(SCHEDD)
    resumed = "JobStatus == 2 ? CumulativeSuspensionTime : 0"
    wait_for(lambda: pool.queued(resumed) >= [[3]], "the job to resume")
    ran = read_strictly(pool)["jobs"]["efficiency"]["overall"]["core_seconds"]
    ((since_start,),) = pool.queued("time() - JobCurrentStartExecutingDate")
    assert 0 <= ran <= since_start - 3
