"""With --analyze --group, the group's counts and troubles come from its own jobs."""

import json
import re
import time
from itertools import cycle

import pytest

import pool_reporter
from support import ads
from support.analysis import OURS, THEIRS, analyze, each_its_own_kind, ours, running
from support.command import assert_figures
from support.daemons import SCHEDD
from support.metrics import series_of
from support.relay import Relay

FULL = running("full", 16, [{}] * 16)


@pytest.fixture
def answer(start_collector, queue):
    """The group's answer, where its Submitter ad counts nothing unless another is given."""

    def read(*submitters, schedd=()):
        pool = start_collector([*FULL, queue.ad | dict(schedd), *(submitters or [ours(0)])])
        reading = analyze(pool)
        assert "warnings" not in reading
        return reading["queue"]["ours"]

    return read


def counts(found):
    return found["idle"], found["running"], found["held"]


def test_the_counts_are_the_schedds_and_cover_no_other_group(queue, answer):
    queue.add(8)
    queue.run(10, request_cpus=2)
    queue.edit(SCHEDD, queue.run(2, **{"+MachineAttrSlotWeight0": 4}), {"JobStatus": 6})
    queue.add(3, hold=True)
    queue.run(5, "group_sphenix2.someone")
    queue.add(7, hold=True, **THEIRS)
    found = answer(ours(20) | {"HeldJobs": 9})
    assert (counts(found), found["running_cores"]) == ((8, 12, 3), 28)
    assert re.search(" 8 jobs wait.* 12 jobs run", found["summary"])
    assert "nothing" not in found["summary"] and "counted" not in found["summary"]


def test_an_account_whose_jobs_have_all_gone_has_none(answer):
    found = answer(ours(5, running=5))
    assert counts(found) == (0, 0, 0) and "has no jobs in this pool." in found["summary"]


def test_a_parallel_job_waits(queue, answer):
    queue.submit(SCHEDD, universe="parallel", machine_count=2, **OURS)
    found = answer()
    assert found["idle"] == 1 and re.search("1 job waits.* was not analyzed", found["summary"])


@pytest.mark.parametrize("universe", ["scheduler", "local"])
@pytest.mark.parametrize("state", [{"requirements": False}, {}], ids=["idle", "running"])
def test_jobs_that_need_no_slot_are_not_denied(queue, answer, universe, state):
    queue.submit(SCHEDD, universe=universe, **state, **OURS)
    found = answer()
    assert counts(found) == (0, 0, 0) and "no job waits for a slot" in found["summary"]


def test_accounts_that_differ_in_case_are_counted_once(queue, answer):
    queue.add(5)
    queue.add(5, accounting_group="GROUP_sphenix")
    found = answer(ours(5), ours(5, name="GROUP_sphenix"))
    assert found["idle"] == 10 and "10 jobs wait" in found["summary"]
    assert "failed" not in found["summary"]


@pytest.mark.parametrize(("tag", "here"), [("", 1), ("cm.test", 2)], ids=["home", "flocked in"])
@pytest.mark.parametrize("tagged", ["group_sphenix.a", "group_sphenix.z", "group_atlas.u"])
def test_only_the_jobs_that_run_in_this_pool_count(queue, answer, tag, here, tagged):
    """The ad of an account that has no jobs left lacks the tag, so any other of its schedd does."""
    queue.run(1)
    queue.run(2, **{"+RemotePool": '"cm.test"'})
    queue.run(4, **{"+RemotePool": '"far.test"'})
    elsewhere = ours(0, "another.test", "group_atlas") | {"SubmitterTag": "far.test"}
    with_tag = ours(0) | {"Name": f"{tagged}@test", "SubmitterTag": tag}
    assert answer(ads.without(ours(0), "SubmitterTag"), with_tag, elsewhere)["running"] == here


def test_with_no_tag_the_ads_count_of_running_jobs_stands(queue, answer):
    queue.run(5)
    queue.add(2)
    queue.add(1, hold=True)
    found = answer(ads.without(ours(9, running=3, cores=2), "SubmitterTag"))
    assert (counts(found), found["running_cores"]) == ((2, 3, 1), 6)
    assert "jobs run" not in found["summary"]


def test_a_held_job_counts_though_it_has_flocked_or_needs_no_slot(queue, answer):
    queue.add(2, hold=True, **{"+RemotePool": '"far.test"'})
    queue.submit(SCHEDD, 3, universe="local", hold=True, **OURS)
    queue.submit(SCHEDD, 4, universe="scheduler", hold=True, **OURS)
    assert answer()["held"] == 9


@pytest.mark.parametrize("value", ['""', 5])
def test_a_job_with_no_name_for_its_group_is_its_users(start_collector, queue, value):
    queue.submit(SCHEDD, 2, **{"+AccountingGroup": value})
    queue.submit(SCHEDD)
    queue.add(4)
    user = queue.rows("q", "-name", SCHEDD, "-allusers", "-af", "Owner")[0][0]
    pool = start_collector([*FULL, queue.ad, ours(0) | {"Name": f"{user}@test"}])
    assert analyze(pool, group=user)["queue"]["ours"]["idle"] == 3


def test_jobs_that_are_held_and_released_meanwhile_count_once(reporter, start_collector, queue):
    """Their state changes before every piece of every reply."""
    cluster, statuses = queue.add(30), cycle([5, 1])

    def change(_request, _sent, piece):
        queue.edit(SCHEDD, cluster, {"JobStatus": next(statuses)})
        return piece

    with Relay(queue.ad["MyAddress"], change) as relay:
        pool = start_collector([*FULL, queue.ad | {"MyAddress": f"<{relay.address}>"}, ours(30)])
        flags = "--analyze", "--group", "group_sphenix", "--print", "--debug"
        result = reporter("--collector", pool.address, *flags)
    assert sum(counts(result.reading["queue"]["ours"])) == 30
    assert result.stderr.count("the job query of schedd") == 1


@pytest.mark.parametrize("counted", [(0, 0, 0), (4, 0, 0), (0, 2, 0), (0, 0, 7)])
def test_a_schedd_that_cannot_be_read_is_told_and_its_ads_stand(
    reporter, start_collector, queue, closed_address, counted
):
    idle, running, held = counted
    queue.run(1)
    dead = ads.schedd("dead.test", MyAddress=f"<{closed_address}>")
    there = ours(idle, "dead.test", running=running) | {"HeldJobs": held}
    emptied, busy = ours(0, "dead.test", "group_sphenix.a"), ours(9, "dead.test", "group_atlas")
    pool = start_collector([*FULL, queue.ad, ours(0), dead, there, emptied, busy])
    flags = "--analyze", "--group", "group_sphenix", "--print", "--strict"
    result = reporter("--collector", pool.address, *flags)
    found = result.reading["queue"]["ours"]
    assert (result.status, counts(found)) == (3 if any(counted) else 0, (idle, running + 1, held))
    assert "1 of 2 schedds was not read, so its counts are the collector's." in found["summary"]
    series = series_of(pool_reporter.as_prometheus(result.record), "bnl-scdf")
    assert series["part_up analysis"] == 0


def test_the_commonest_hold_is_named_without_its_text(queue, answer):
    reason = {"HoldReasonCode": 8, "HoldReason": '"cannot open /home/someone/in"'}
    queue.edit(SCHEDD, queue.add(4, hold=True), reason)
    assert "4 jobs are held, for UnableToOpenInput;" in answer()["summary"]
    queue.add(3, hold=True)
    queue.add(9, hold=True, **THEIRS)
    found = answer()
    assert "7 jobs are held, 4 for UnableToOpenInput;" in found["summary"]
    assert "/home" not in json.dumps(found)


def test_waiting_jobs_that_have_started_before(queue, answer):
    queue.add(3)
    for count in 4, 2:
        queue.edit(SCHEDD, cluster := queue.add(count), {"NumJobStarts": 1})
    queue.edit(SCHEDD, f"{cluster}.1", {"NumShadowStarts": 9})
    assert "6 of the waiting jobs have started before, up to 9 times." in answer()["summary"]


MAY_HAVE_MORE = "A DAG or a job factory may have more to come."
MORE = {
    "a DAG": ({"+DAGManJobId": 1}, [MAY_HAVE_MORE]),
    "a factory": ({"max_idle": 2}, ["A job factory has 6 more to come."]),
    "a DAG's factory": ({"max_idle": 2, "+DAGManJobId": 1}, ["A job factory has 6 more to come."]),
    "a factory that is done": ({"max_idle": 99}, []),
    "a factory of unknown size": ({"+JobMaterializeDate": 1}, [MAY_HAVE_MORE]),
    "neither": ({}, []),
}


@pytest.mark.parametrize(("commands", "sentences"), MORE.values(), ids=MORE)
def test_jobs_to_come_have_their_number_where_it_is_known(queue, answer, commands, sentences):
    for _ in range(2):
        queue.submit(SCHEDD, 5, **each_its_own_kind(128), **commands, **OURS)
    made = 2 * min(commands.get("max_idle", 5), 5)
    queue.wait_for_jobs("true", made)
    assert re.findall(r"A [^.]*to come\.", answer()["summary"]) == sentences


def test_jobs_that_a_schedd_counts_as_to_come_are_not_told_again(start_collector, queue):
    queue.add(2, **{"+JobMaterializeDate": 1})
    pool = start_collector([*FULL, queue.ad | {"JobsUnmaterialized": 30}, ours(2)])
    summary = analyze(pool, group=None)["queue"]["analysis"]["summary"]
    assert "30 jobs yet to come" in summary and "may have more" not in summary


@pytest.mark.parametrize("dag_job", ["idle", "running"])
def test_one_job_of_a_dag_among_others_is_enough(queue, answer, dag_job):
    queue.add(2, accounting_group_user="another")
    clusters = {"idle": queue.add(3), "running": queue.run(2)}
    queue.edit(SCHEDD, f"{clusters[dag_job]}.1", {"DAGManJobId": 1})
    assert re.search("At the recent rate.* more to come", answer()["summary"])


def test_a_suspended_job_holds_cores_but_does_not_run(queue, answer):
    queue.run(1, request_cpus=3)
    queue.edit(SCHEDD, queue.run(2, request_cpus=3), {"JobStatus": 7})
    found = answer()
    assert_figures(found, {"running": 1, "running_cores": 9})
    assert "2 jobs are suspended." in found["summary"]


def test_a_newer_accounting_ad_does_not_correct_the_schedds_count(queue, answer):
    queue.run(2)
    old = ours(0) | {"LastHeardFrom": int(time.time()) - 99}
    group = ads.group("group_sphenix", 99, WeightedResourcesUsed=1)
    assert answer(old, group)["running_cores"] == 2


def test_another_accounts_troubles_are_not_told(queue, answer):
    queue.add(3)
    queue.edit(SCHEDD, queue.add(2, **THEIRS, **{"+DAGManJobId": 1}), {"NumJobStarts": 5})
    found = answer(ours(3), schedd={"JobsUnmaterialized": 98, "RecentJobsShouldRequeue": 99})
    assert_figures(found, {"idle": 3})
    assert not re.search("to come|started before|return to the queue", found["summary"])


def test_the_bindings_stay_out_of_the_main_process(reporter, start_collector, queue):
    queue.add(1, accounting_group_user="newcomer")
    pool = start_collector([*FULL, queue.ad, ads.without(ours(1), "HeldJobs")])
    reporter.run_first(
        "import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    )
    result = reporter("--collector", pool.address, "--analyze", "--print")
    assert result.reading["queue"]["analysis"]["jobs"] == 1
    assert "pool_reporter" in result.stderr and "classad2" not in result.stderr


def test_one_earlier_start_costs_no_time_even_beside_a_job_that_is_retried(start_pool, queue):
    cluster = queue.add(30, **{"+NumJobStarts": 1})
    slots = [*running("a", 4, [{}] * 4), *running("b", 8, [])]
    pool = start_pool([*slots, queue.ad, ours(30, running=4)])
    found = analyze(pool)["queue"]["ours"]
    assert found["clear_seconds"] and "log" not in found["summary"]
    queue.edit(SCHEDD, f"{cluster}.0", {"NumJobStarts": 2})
    rows = analyze(pool)["queue"]["analysis"]["causes"]
    assert [(row["jobs"], row["obstacle"]) for row in rows] == [(29, None), (1, "retried")]
