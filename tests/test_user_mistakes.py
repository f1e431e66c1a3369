"""What a submit file gets wrong is told to its owner, and is never mailed to the operator."""

import json
import time

import pytest

import pool_reporter
from support import ads
from support.analysis import OURS, analyze, causes, machine, ours, running, wait_for_idle_jobs
from support.command import assert_figures
from support.daemons import AS_USER, SCHEDD, major_version, wait_for

REQUESTS = {"cpus": "Cpus", "memory": "Memory", "gpus": "GPUs", "disk": "Disk"}
NO_NUMBERS = ['"2 GB"', "-1024 * 1024", "1e300", "error", "true", "{1}"]
OTHER_REQUESTS = ["undefined", "NoSuchThing", "0", "0.5", "99999999999999999999"]
NAMES = ['""', "5", '"a b"', '"g.jos\udce9"', '"@"', '"a@b@c"', "{1}", f'"g.{"x" * 5000}"']
DEEP = "{" * 300 + "}" * 300


@pytest.fixture
def assert_silent(reporter, ingest):
    def check(pool):
        crontab_line = "--collector", pool.address, "--quiet", "--strict"
        for more in [], ["--detail"], ["--analyze"], ["--detail", "--analyze"]:
            result = reporter(*crontab_line, *more)
            assert (result.status, result.stdout, result.stderr) == (0, "", ""), more
        return json.loads(ingest.bodies[-1])["reading"]

    return check


def test_no_request_or_name_is_mailed_in_the_queue_or_after_it(queue, assert_silent):
    queue.advertise(machine("a"))
    cases = [{f"request_{r}": value} for r in REQUESTS for value in NO_NUMBERS + OTHER_REQUESTS]
    for number, case in enumerate(cases):
        queue.submit(SCHEDD, **case | OURS | {"accounting_group_user": f"u{number}"})
    for name in NAMES:
        queue.submit(SCHEDD, **{"+AccountingGroup": name})
    wait_for_idle_jobs(queue, len(cases) + len(NAMES))
    assert assert_silent(queue)["queue"]["analysis"]["jobs"] == len(cases) + len(NAMES)
    queue.tool("rm", "-name", SCHEDD, "-all", **AS_USER)
    queue.wait_for_jobs("true", 0)
    assert assert_silent(queue)["jobs"]["ended"]["removed"]["jobs"] == len(cases) + len(NAMES)


def test_nor_is_an_odd_value_in_any_other_attribute(queue, assert_silent):
    queue.advertise(machine("a"))
    names = {*pool_reporter.USAGE_ATTRIBUTES, *pool_reporter.QUEUE_ATTRIBUTES}
    names -= {"JobStatus", "JobUniverse", "ServerTime", "AutoClusterId", "EnteredCurrentStatus"}
    names -= {"RoutedToJobId"}  # such a job is in no count once it is removed
    for name in sorted(names):
        queue.add(1, **{f"+{name}": '"two"', "+LastRejMatchReason": '"no match found "'})
    queue.run(2, **{"+MaxHosts": '"two"', "+JobCurrentStartExecutingDate": 1, "+NetworkIn": -1})
    wait_for(lambda: queue.rows("status", "-submitters", "-af", "Name"), "a Submitter ad")
    assert assert_silent(queue)["jobs"]["by_status"]["idle"] == len(names)
    queue.edit(SCHEDD, str(len(names) + 1), {"JobStatus": 1, "RemoteWallClockTime": '"long"'})
    queue.tool("rm", "-name", SCHEDD, "-all", **AS_USER)
    queue.wait_for_jobs("true", 0)
    assert assert_silent(queue)["jobs"]["ended"]["removed"]["jobs"] == len(names) + 2


def test_a_job_that_spoils_its_schedds_own_counts_does_give_a_warning(queue):
    queue.advertise(machine("a"))
    queue.add(1, **{"+CurrentHosts": 5})
    wait_for(lambda: queue.rows("status", "-submitters", "-af", "Name"), "a Submitter ad")
    assert "IdleJobs" in analyze(queue)["warnings"][0]


@pytest.mark.parametrize(("command", "name"), REQUESTS.items())
def test_the_owner_is_told_which_request_is_wrong(start_collector, queue, command, name):
    for value in NO_NUMBERS:
        queue.add(1, **{f"request_{command}": value})
    queue.add(2)
    reading = analyze(start_collector([*running("a", 2, [{}, {}]), queue.ad, ours(8)]), "--detail")
    assert causes(reading)[0] == (6, "not_analyzed", "bad_request", None, f"Request{name}")
    words = f" 6 have no valid number for Request{name}; correct that (job 1.0 on"
    assert words in reading["queue"]["ours"]["summary"]
    assert_figures(reading, {"jobs.unsized": 6, "warnings": None})


def test_a_name_in_latin_1_keeps_its_group_its_jobs_and_their_ages(start_collector, queue):
    queue.add(3, accounting_group_user="jos\udce9")
    wait_for_idle_jobs(queue, 3)
    queue.advertise(machine("a"))
    assert_figures(analyze(queue), {"queue.analysis.by_verdict.could_start": 3, "warnings": None})

    name = ads.Expr(r'"group_sphenix.jos\351@test"')
    jobs = [{"AccountingGroup": name, "JobStart": int(time.time()) - n} for n in (9, 99, 199)]
    pool = start_collector([*machine("a", 3, jobs), queue.ad, ours(3, running=3) | {"Name": name}])
    assert_figures(analyze(pool), {"queue.wait.groups.group_sphenix.young_jobs": 3})


@pytest.mark.parametrize(
    "attribute", ["DAGManJobId", "RequestMemory", "RequestCpus", "AccountingGroup", "NumJobStarts"]
)
def test_a_list_that_is_nested_too_deep_costs_no_other_job(queue, assert_silent, attribute):
    if major_version() >= 25:
        pytest.skip("this schedd refuses such a job")
    queue.advertise(machine("a"))
    queue.add(3, request_cpus=99)
    bad = queue.submit(
        SCHEDD, 2, **{"+AccountingGroup": '"group_sphenix.u"', f"MY.{attribute}": DEEP}
    )
    queue.add(4, **{"+DAGManJobId": 1})
    wait_for_idle_jobs(queue, 9)
    reading = assert_silent(queue)
    assert_figures(reading, {"jobs.by_status.idle": 9, "queue.analysis.jobs": 9})
    # The two odd jobs' verdict depends on the bindings, since 24.0 can parse the list.
    verdicts = {row["jobs"]: row["verdict"] for row in reading["queue"]["analysis"]["kinds"]}
    assert (verdicts[3], verdicts[4]) == ("no_machine", "could_start")
    assert "more to come" in reading["queue"]["analysis"]["summary"]
    queue.tool("rm", "-name", SCHEDD, bad, **AS_USER)
    queue.wait_for_jobs(f"ClusterId == {bad}", 0)
    assert assert_silent(queue)["jobs"]["ended"]["removed"]["jobs"] == 2
