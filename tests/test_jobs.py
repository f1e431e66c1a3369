"""The arithmetic of --detail, mostly on made-up ads."""

import pytest

from support import ads
from support.ads import NOW, Expr, idle_job, running_job
from support.daemons import SCHEDD
from support.waiting import free

HOUR, DAY = 3600, 86_400


@pytest.fixture
def read_jobs(read_ads):
    def read(*jobs, warnings=None):
        reading = read_ads([*ads.small_pool(), *jobs], "--detail")
        assert reading.get("warnings") == warnings
        return reading["jobs"]

    return read


def column(rows, key):
    return {row["name"]: row[key] for row in rows if row["jobs"]}


def test_a_wait_on_a_boundary_goes_to_the_next_bucket(read_jobs):
    limits = [600, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY]
    waits = [-5, *limits, *(limit - 1 for limit in limits)]
    waiting = read_jobs(*map(idle_job, waits), ads.job(5, EnteredCurrentStatus=0))["waiting"]
    names = ["10m", "1h", "4h", "12h", "1d", "3d"]
    assert column(waiting["buckets"], "jobs") == dict.fromkeys(names, 2) | {"longer": 1}
    assert waiting["longest_seconds"] == 3 * DAY


def test_efficiency_is_weighted_by_core_time(read_jobs):
    efficiency = read_jobs(
        running_job(1000, 1000),
        running_job(3000, 0),
        running_job(2 * DAY, 8 * DAY, cores=1, CpusProvisioned=8),
    )["efficiency"]
    assert column(efficiency["single_core"], "efficiency") == {"1h": 0.25}
    assert column(efficiency["multi_core"], "efficiency") == {"3d": 0.5}
    assert efficiency["multi_core"][0]["efficiency"] is None
    assert efficiency["overall"]["core_seconds"] == 4000 + 16 * DAY


def test_a_job_is_stalled_after_an_hour_below_a_tenth(read_jobs):
    stalled = [running_job(HOUR + 1, 0), running_job(10_000, 7999, cores=8)]
    healthy = [running_job(HOUR, 0), running_job(10_000, 1000)]
    assert read_jobs(*stalled, *healthy)["efficiency"]["stalled_jobs"] == 2


def test_jobs_without_a_slot_or_a_current_run_have_no_efficiency(read_jobs):
    jobs = read_jobs(
        *(running_job(DAY, 0, JobUniverse=universe) for universe in (7, 9, 12)),
        ads.job(2),
        running_job(DAY, 0, JobCurrentStartDate=ads.NOW - 5),
    )
    assert jobs["by_status"]["running"] == 5
    assert jobs["efficiency"]["overall"]["jobs"] == jobs["efficiency"]["stalled_jobs"] == 0


def test_a_request_that_depends_on_the_machine_is_unknown_and_no_fault(read_jobs):
    whole_machine = Expr("max({ TARGET.Cpus, 1 })")
    jobs = read_jobs(
        idle_job(0, RequestCpus=whole_machine, RequestMemory=Expr("Base * 2"), Base=50),
        idle_job(0, RequestCpus=Expr("TotalSlotCpus"), RequestMemory=0),
        running_job(60, 0, cores=whole_machine, CpusProvisioned=64),
    )
    assert jobs["requested"]["idle"] == {"cores": None, "memory_mib": 100, "disk_kib": 2000}
    assert (jobs["requested"]["running"]["cores"], jobs["unsized"]) == (64, 2)


def test_a_request_that_is_no_number_is_unsized(read_jobs):
    jobs = read_jobs(idle_job(0, RequestCpus="8"), idle_job(0, RequestCpus=-1))
    assert jobs["unsized"] == 2
    assert jobs["requested"]["idle"]["cores"] is None


def test_a_parallel_job_counts_every_node(read_jobs):
    parallel = {"JobUniverse": 11, "MinHosts": 4, "MaxHosts": 4}
    jobs = read_jobs(running_job(100, 200, CpusProvisioned=1, **parallel), idle_job(0, **parallel))
    assert jobs["requested"]["idle"] == {"cores": 4, "memory_mib": 8000, "disk_kib": 4000}
    assert column(jobs["efficiency"]["multi_core"], "efficiency") == {"10m": 0.5}


def test_suspended_time_is_not_run_time(read_jobs):
    efficiency = read_jobs(
        running_job(DAY, 1000, CumulativeSuspensionTime=DAY - 1000),
        running_job(DAY, 500, LastSuspensionTime=ads.NOW - DAY + 500),
        running_job(DAY, 1, CumulativeSuspensionTime=500, RemoteWallClockTime=9000.0),
    )["efficiency"]
    assert efficiency["overall"] == {
        "jobs": 2,
        "core_seconds": 1500,
        "cpu_seconds": 1500,
        "efficiency": 1,
    }
    assert efficiency["stalled_jobs"] == 0


@pytest.mark.parametrize(("status", "jobs"), [(1, 2), (5, 2), (3, 1)])
def test_a_job_that_its_router_gave_back_counts_unless_it_was_removed(read_jobs, status, jobs):
    given_back = ads.job(status, Managed="Schedd", RoutedToJobId="2.0")
    assert sum(read_jobs(given_back, idle_job(5))["by_status"].values()) == jobs


def test_the_newer_statuses_have_names(read_jobs):
    by_status = read_jobs(*map(ads.job, (9, 10, 10, 77)))["by_status"]
    assert (by_status["blocked"], by_status["preparing"], by_status["unknown"]) == (1, 2, 1)


def test_network_and_benchmark_figures_cover_the_jobs_that_have_them(read_jobs):
    jobs = read_jobs(
        running_job(100, 120, cores=2, MachineAttrScalingFactorHEPSPEC060=10.0, NetworkIn=1.5),
        running_job(100, 100, NetworkInputMb=2, NetworkOutputMb=3),
        running_job(100, 100),
    )
    assert jobs["network"] == {"jobs": 2, "input_mb": 3.5, "output_mb": 3}
    assert jobs["hs06"] == {"jobs": 1, "cores": 20, "wall_seconds": 2000, "cpu_seconds": 1200}


def test_what_no_job_reports_is_absent(read_jobs):
    jobs = read_jobs(running_job(100, 100))
    assert not {"network", "hs06", "ended"} & set(jobs)
    assert jobs["waiting"]["longest_seconds"] is None


def test_a_dump_without_job_ads_has_no_job_figures(reporter):
    assert "jobs" not in reporter.read(ads.small_pool(), "--detail")


def test_a_dump_of_jobs_alone_needs_detail(reporter):
    result = reporter("--ads", reporter.save([idle_job(5)]), "--print")
    assert result.status == 2 and "--detail" in result.stderr
    assert reporter.read([idle_job(5)], "--detail")["jobs"]["by_status"]["idle"] == 1


def test_jobs_that_fit_nowhere_need_cores_memory_and_gpus_in_one_slot(reporter):
    slots = [free(8, Memory=1000), free(1, "slot1@b.test", Memory=9000, GPUs=1)]
    fitting = [{"RequestCpus": 8, "RequestMemory": 1000}, {"RequestGPUs": 1}]
    unfitting = [{"RequestCpus": 2}, {"RequestGPUs": 2}, {"RequestMemory": 9001}]
    needing_none = [{"RequestCpus": 99, "JobUniverse": 12}]
    jobs = [ads.idle_job(5, **request) for request in fitting + unfitting + needing_none]
    assert reporter.read(slots + jobs, "--detail")["jobs"]["blocked"]["no_room"] == 3
    assert reporter.read(jobs, "--detail")["jobs"]["blocked"]["no_room"] is None


def test_the_last_rejection_in_an_autocluster_holds_for_its_jobs_on_that_schedd(reporter):
    def job(schedd, cluster, reason=None, at=0):
        rejected = {"LastRejMatchReason": reason, "LastRejMatchTime": at} if reason else {}
        return ads.idle_job(5, GlobalJobId=schedd, AutoClusterId=cluster, **rejected)

    limit, no_match = "concurrency limit db reached ", "no match found "
    jobs = [job("a#1", 1, limit, 9), job("a#2", 1, no_match, 5), job("a#3", 1), job("b#1", 1)]
    jobs += [
        job("a#4", 2, limit, 5),
        job("a#5", 2, no_match, 9),
        job("a#6", -1, limit),
        job("a#7", -1),
    ]
    assert reporter.read(jobs, "--detail")["jobs"]["blocked"]["concurrency_limit"] == 4


def test_held_jobs_are_counted_by_code_and_never_by_text(reporter):
    codes = [13] * 3 + [777] * 2 + list(range(40, 50))
    jobs = [ads.job(5, HoldReasonCode=code, HoldReason="/home/alice") for code in codes]
    found = reporter.read(jobs, "--detail")["jobs"]
    assert found["held_by_reason"][:2] == [
        {"code": 13, "name": "TransferInputError", "jobs": 3},
        {"code": 777, "name": "Code777", "jobs": 2},
    ]
    assert (len(found["held_by_reason"]), found["held_by_reason_other"]) == (8, 4)
    assert "alice" not in str(found)


@pytest.mark.parametrize(
    ("attributes", "core_seconds"),
    [
        ({"RemoteWallClockTime": 500.0}, 100),
        ({"JobCurrentStartDate": NOW - 100}, 100),
        ({"JobCurrentStartDate": NOW - 99}, 0),
        ({"LastSuspensionTime": NOW - 101}, 100),
        ({"LastSuspensionTime": NOW - 100}, 0),
    ],
    ids=["restarted", "no transfer", "transferring", "suspended before", "suspended at once"],
)
def test_the_current_run_at_its_edges(read_jobs, attributes, core_seconds):
    jobs = read_jobs(running_job(100, 0, **attributes))
    assert jobs["efficiency"]["overall"]["core_seconds"] == core_seconds


def test_a_job_that_reports_only_what_it_sent_uses_the_network(read_jobs):
    network = read_jobs(running_job(9, 9, NetworkOutputMb=4))["network"]
    assert network == {"jobs": 1, "input_mb": None, "output_mb": 4}


def test_every_job_of_a_long_queue_is_counted(reporter, start_collector):
    pool = start_collector([ads.slot()])
    pool.start_schedd()
    pool.submit(SCHEDD, 10_001, request_gpus=1)
    jobs = reporter("--collector", pool.address, "--detail", "--print").reading["jobs"]
    assert jobs["by_status"]["idle"] == jobs["blocked"]["no_room"] == 10_001
