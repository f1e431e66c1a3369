"""--analyze: whose jobs are read, what the record then says, and what a fault costs."""

import json
import re
from xml.etree import ElementTree

import pytest

import pool_reporter
from support import ads
from support.analysis import ANYWHERE, OURS, THEIRS, analyze, ours
from support.command import assert_figures
from support.daemons import SCHEDD
from support.metrics import series_of
from support.relay import Relay, silent_to
from support.waiting import claimed, free

FULL = ads.machine("full.test", 8, [{"Cpus": 8, "Memory": 16_000}], lists=True)


def test_the_answer_in_the_record_and_every_view(reporter, start_pool, queue):
    queue.add(12, waited=1380, request_memory=64000)
    queue.add(2, request_cpus=8, accounting_group="group_sphenix.sim")
    queue.add(30, **THEIRS)
    queue.add(1, accounting_group="group_sphenix2")
    queue.add(1, hold=True)
    queue.submit(SCHEDD, universe="local", requirements=False, **OURS)
    pool = start_pool([*FULL, queue.ad, ours(14, running=2) | {"HeldJobs": 1}])
    arguments = "--collector", pool.address, "--group", "GROUP_sphenix", "--analyze", "--print"
    record = reporter(*arguments).record
    found = record["reading"]["queue"]
    summary = (
        "14 jobs wait, the oldest for 23 minutes. 2 are in line because the pool is full (100% of"
        " cores claimed, 100% of memory claimed). At the recent rate, 2 start in about 10"
        " minutes. 12 cannot start: no suitable slot here now has over 16,000 MiB of"
        " memory (job 1.0 on submit1.test). 1 job is held, for SubmittedOnHold; see condor_q -hold."
    )
    both = {"group": "group_sphenix", "gpus": 0, "slots_with_room": 0, "attributes": []}
    both["clear_range_seconds"] = None
    rows = [
        {"name": "1.0 on submit1.test", "jobs": 12, "longest_wait_seconds": 1380, **both}
        | {"cores": 1, "memory_mib": 64000, "verdict": "no_machine", "obstacle": "memory"}
        | {"reason": "not_matched"}
        | {"slots": 0, "most_on_offer": 16000, "clear_seconds": None},
        {"name": "2.0 on submit1.test", "jobs": 2, "longest_wait_seconds": 5, **both}
        | {"cores": 8, "memory_mib": 1024, "verdict": "no_room", "obstacle": "cores"}
        | {"reason": "pool_full"}
        | {"slots": 1, "most_on_offer": None, "clear_seconds": 576},
    ]
    assert found["analysis"] == {
        **{"jobs": 14, "longest_wait_seconds": 1380, "summary": summary},
        "by_verdict": {"no_machine": 12, "no_room": 2, "could_start": 0, "not_analyzed": 0},
        **{"kinds": rows, "causes": rows, "causes_other": 0},
        **{"kinds_other": 0, "schedds_asked": 1, "schedds_answered": 1},
    }
    assert found["ours"]["summary"] == f"group_sphenix: {summary}"
    assert "someone" not in json.dumps(record)

    picture = " ".join(ElementTree.fromstring(pool_reporter.as_svg(record)).itertext())
    for view in pool_reporter.as_text(record), picture:
        words = " ".join(view.split())
        assert words.count(summary) == 1
        assert (
            "12 cannot start: at most 16,000 MiB of memory (1.0 on submit1.test, 1 core," in words
        )
        assert words.count("full") == 1
    series = series_of(pool_reporter.as_prometheus(record), "bnl-scdf")
    assert {name: value for name, value in series.items() if "analysis" in name} == {
        **{f"analysis_verdict_jobs {v}": n for v, n in found["analysis"]["by_verdict"].items()},
        **{"analysis_jobs": 14, "analysis_longest_wait_seconds": 1380, "part_up analysis": 1},
        **{"analysis_schedds_asked": 1, "analysis_schedds_answered": 1},
    }


def test_without_a_group_every_job_is_read(reporter, start_collector, queue):
    for jobs in range(1, 15):
        queue.submit(SCHEDD, jobs, request_cpus=jobs, **ANYWHERE, **(OURS if jobs % 2 else {}))
    pool = start_collector([free(13), queue.ad, ours(1)])
    reading = analyze(pool, "--detail", group=None)
    analysis = reading["queue"]["analysis"]
    by_verdict = {
        "no_machine": 14,
        "no_room": 0,
        "could_start": sum(range(14)),
        "not_analyzed": 0,
    }
    assert (analysis["by_verdict"], analysis["kinds_other"]) == (by_verdict, 2)
    assert [row["group"] for row in analysis["kinds"]] == ["other", "group_sphenix"] * 6
    assert reading["jobs"]["by_status"]["idle"] == analysis["jobs"] == 105
    text = reporter("--collector", pool.address, "--analyze", "--print", "text").stdout
    assert "\nWaiting  105 jobs wait" in text and text.count("105 jobs") == 1

    pool.advertise([ads.submitter("daemon@test", idle=1, at=SCHEDD)])
    assert analyze(pool, group="other")["queue"]["analysis"]["jobs"] == sum(range(2, 15, 2))


def test_an_account_is_analyzed_alone(start_collector, queue):
    queue.add(2, accounting_group_user="pilots")
    queue.add(3, accounting_group_user="pilots2")
    queue.add(4)
    accounts = (ads.submitter(f"group_sphenix.pilots{n}@test", idle=2, at=SCHEDD) for n in ("", 2))
    pool = start_collector([free(8), queue.ad, ours(4), *accounts])
    reading = analyze(pool, group="group_sphenix.PILOTS")
    assert_figures(reading["queue"], {"analysis.jobs": 2, "ours.name": "group_sphenix.pilots"})
    assert "pilots2" not in json.dumps(reading)


@pytest.mark.parametrize("name", ['a") || true || ("', "b\\c", "Zürich"])
def test_a_groups_name_stays_text(start_collector, queue, name):
    account = '"' + name.replace('"', '\\"') + '.someone"'
    queue.submit(SCHEDD, 2, **{"+AccountingGroup": account})
    queue.add(3)
    pool = start_collector([free(8), queue.ad, ads.group(name), ours(2, name=name), ours(3)])
    assert analyze(pool, group=name)["queue"]["analysis"]["jobs"] == 2


def test_no_schedd_is_asked_that_has_no_ad_of_the_group(
    reporter, start_collector, queue, silent_server, silent_address
):
    queue.add(1)
    other = ads.schedd("other.test", idle=9, MyAddress=f"<{silent_address}>")
    there = ours(0, "other.test", "group_atlas", running=9), ads.group("group_x")
    pool = start_collector([free(8), queue.ad, ours(1), other, *there])
    expected = {"queue.analysis.schedds_asked": 1, "queue.analysis.jobs": 1, "warnings": None}
    assert_figures(analyze(pool), expected)
    assert_figures(analyze(pool, group=None), expected)  # no idle job is there
    assert_figures(
        analyze(pool, group="group_x")["queue"]["analysis"], {"schedds_asked": 0, "jobs": 0}
    )
    assert reporter("--collector", pool.address, "--print", "--group", "group_atlas").status == 0
    silent_server.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent_server.accept()


@pytest.mark.parametrize("flags", [[], ["--detail"]])
def test_dead_frozen_and_refusing_schedds_cost_only_their_own_jobs(
    reporter, ingest, start_pool, queue, closed_address, flags
):
    queue.add(2, request_cpus=99, **{"MY.Requirements": "TARGET.Cpus >= RequestCpus"})
    faulty = {
        "dead.test": {"MyAddress": f"<{closed_address}>"},
        "frozen.test": queue.start_schedd("frozen.test"),
        "refusing.test": queue.start_schedd("refusing.test", DENY_READ="127.0.0.1"),
    }
    pool = [claimed(8), queue.ad, ours(2, running=2), ours(1, "unadvertised.test")]
    for name, location in faulty.items():
        pool += [ads.schedd(name, idle=1, **location), ours(1, name)]
    arguments = "--collector", start_pool(pool).address, "--group", "group_sphenix"
    with queue.frozen("frozen.test"):
        assert reporter(*arguments, "--analyze", "--strict", *flags, timeout=4).status == 3
    found, warnings = ingest.reading["queue"], " ".join(ingest.reading["warnings"])
    expected = {"schedds_asked": 5, "schedds_answered": 1, "by_verdict.no_machine": 2}
    assert_figures(found["analysis"], expected)
    assert "4 jobs were not analyzed. 4 of 5 schedds were not read" in found["ours"]["summary"]
    assert found["ours"]["clear_seconds"] == 108  # for the 3 unread jobs whose schedds have ads
    for fault in (
        "dead.test.: connection refused",
        "frozen.test.: timed out",
        "refusing.test.: read access denied",
        "unadvertised.test.: the collector has no ad",
    ):
        assert re.search(f"cannot analyze the jobs of 1 schedd .{fault}", warnings)


def test_with_no_schedd_read_the_collectors_answer_stands(start_collector, closed_address):
    dead = ads.schedd(SCHEDD, idle=3, MyAddress=f"<{closed_address}>")
    found = analyze(start_collector([*FULL, dead, ours(3)]))["queue"]
    assert_figures(found["analysis"], {"jobs": None, "by_verdict": None, "schedds_answered": 0})
    assert re.search("the pool is full.* 3 jobs were not analyzed", found["ours"]["summary"])


def test_if_the_slots_cannot_be_had_for_matching_the_jobs_are_still_counted(
    reporter, start_collector, queue
):
    queue.add(3)
    collector = start_collector([free(8), queue.ad, ours(3)])
    with Relay(collector.address, silent_to(b"Offline =!= true")) as relay:
        reading = reporter("--collector", relay.address, "--analyze", "--print", timeout=3).reading
    assert_figures(reading, {"queue.analysis.by_verdict.not_analyzed": 3, "cores.available": 8})
    assert re.match("cannot analyze 3 jobs.* the slots failed: timed out", reading["warnings"][0])


def test_a_group_that_cannot_be_counted_is_not_said_to_have_no_jobs(start_collector, queue):
    pool = start_collector(
        [free(8), queue.ad, ads.submitter("AllSubmittersAt@x", idle=3, at=SCHEDD)]
    )
    assert_figures(analyze(pool), {"queue.analysis": None, "queue.ours.reason": "unknown"})


def test_a_dump_cannot_be_analyzed(reporter, dump):
    result = reporter(*dump, "--analyze", "--print")
    assert (result.status, result.stdout) == (2, "") and "give --collector" in result.stderr
