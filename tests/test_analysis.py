"""--analyze: whose jobs are read, what the record then says, and what a fault costs."""

import json
import re
from xml.etree import ElementTree

import pytest

import pool_reporter
from support import ads
from support.analysis import OURS, THEIRS, analyze
from support.command import assert_figures
from support.daemons import SCHEDD
from support.metrics import series_of
from support.relay import Relay, silent_to
from support.waiting import claimed, free

ANYWHERE = {"MY.Requirements": True}
FULL = ads.machine("full.test", 8, [{"Cpus": 4, "Memory": 8000}] * 2)


def ours(idle, at=SCHEDD, name="group_sphenix", **counts):
    return ads.submitter(f"{name}.someone@test", idle=idle, at=at, **counts)


@pytest.fixture
def queue(start_collector):
    """A real schedd in a pool of its own. `queue.ad` points a made-up pool to it."""
    pool = start_collector()
    pool.location = pool.start_schedd()
    pool.ad = ads.schedd(SCHEDD, running=2, idle=1, **pool.location, **ads.recent(100, 3600))

    def add(count, waited=5, **commands):
        cluster = pool.submit(SCHEDD, count, **ANYWHERE | OURS | commands)
        pool.edit(SCHEDD, cluster, {"EnteredCurrentStatus": f"ServerTime - {waited}"})

    pool.add = add
    return pool


def test_the_answer_in_the_record_and_every_view(reporter, start_collector, queue):
    queue.add(12, waited=1380, request_memory=64000)
    queue.add(2, request_cpus=8, accounting_group="group_sphenix.sim")
    queue.add(30, **THEIRS)
    queue.add(1, accounting_group="group_sphenix2")
    queue.add(1, hold=True)
    queue.submit(SCHEDD, universe="local", requirements=False, **OURS)
    pool = start_collector([*FULL, queue.ad, ours(14, running=2) | {"HeldJobs": 1}])
    arguments = "--collector", pool.address, "--group", "GROUP_sphenix", "--analyze", "--print"
    record = reporter(*arguments).record
    found = record["reading"]["queue"]
    summary = (
        "14 jobs wait, the oldest for 23 minutes. 12 cannot start in this pool: no machine offers"
        " 62.5 GiB of memory; lower request_memory (job 1.0 on submit1.test). 2 must wait for room:"
        " 1 slot would take such a job, but none has 8 cores free."
    )
    sizes = {"group": "group_sphenix", "gpus": 0, "slots_with_room": 0}
    assert found["analysis"] == {
        **{"jobs": 14, "longest_wait_seconds": 1380, "summary": summary},
        "by_verdict": {"no_machine": 12, "no_room": 2, "could_start": 0, "not_analyzed": 0},
        "kinds": [
            {"name": "1.0 on submit1.test", "jobs": 12, "longest_wait_seconds": 1380, "cores": 1}
            | {
                "memory_mib": 64000,
                "verdict": "no_machine",
                "obstacle": "memory",
                "slots": 0,
                **sizes,
            },
            {"name": "2.0 on submit1.test", "jobs": 2, "longest_wait_seconds": 5, "cores": 8}
            | {"memory_mib": 1024, "verdict": "no_room", "obstacle": "cores", "slots": 1, **sizes},
        ],
        **{"kinds_other": 0, "schedds_asked": 1, "schedds_answered": 1},
    }
    assert found["ours"]["summary"].startswith(f"group_sphenix: {summary} The pool is full")
    assert "1 job is held" in found["ours"]["summary"] and "someone" not in json.dumps(record)

    picture = " ".join(ElementTree.fromstring(pool_reporter.as_svg(record)).itertext())
    for view in pool_reporter.as_text(record), picture:
        words = " ".join(view.split())
        assert words.count(summary) == 1
        assert "1.0 on submit1.test 12 jobs 1 core, 62.5 GiB no machine: memory" in words
    series = series_of(pool_reporter.as_prometheus(record), "bnl-scdf")
    assert {name: value for name, value in series.items() if "analysis" in name} == {
        **{f"analysis_verdict_jobs {v}": n for v, n in found["analysis"]["by_verdict"].items()},
        **{"analysis_jobs": 14, "analysis_longest_wait_seconds": 1380, "part_up analysis": 1},
        **{"analysis_schedds_asked": 1, "analysis_schedds_answered": 1},
    }


@pytest.mark.parametrize(
    ("stuck", "fine", "because"),
    [(5, 5, None), (6, 5, "most of its jobs cannot start"), (0, 0, "list no waiting job")],
)
def test_only_the_time_changes_with_the_flag(
    reporter, start_collector, queue, stuck, fine, because
):
    for count, cores in (stuck, 99), (fine, 1):
        if count:
            queue.add(count, request_cpus=cores)
    pool = start_collector([*FULL, queue.ad, ours(10, running=2)])
    plain = reporter("--collector", pool.address, "--print").reading["queue"]
    found = analyze(pool)["queue"]
    assert found["wait"]["by_reason"] == plain["wait"]["by_reason"] and "analysis" not in plain
    rows = found["ours"], found["wait"], found["wait"]["groups"][0], found["busiest"][0]
    assert [row["clear_seconds"] for row in rows] == [None if because else 360] * 4
    assert (
        because in found["ours"]["no_time_because"]
        if because
        else "6 minutes" in found["ours"]["summary"]
    )


@pytest.mark.parametrize(
    ("waited", "changes", "words"),
    [
        (180, {}, "and the jobs are new."),
        (181, {}, "an administrator should read the logs."),
        (181, {"CurbMatchmaking": True}, "but schedd submit1.test is at its limit"),
    ],
)
def test_why_jobs_that_could_start_have_not(start_collector, queue, waited, changes, words):
    queue.add(3, waited)
    found = analyze(start_collector([free(8), queue.ad | changes, ours(3)]))["queue"]
    assert words in found["analysis"]["summary"] and words in found["ours"]["summary"]
    assert "do not show" not in found["ours"]["summary"] and "--analyze" not in json.dumps(found)


def test_without_a_group_every_job_is_read_and_the_largest_kinds_are_matched(
    reporter, start_collector, queue
):
    for jobs in range(1, 15):
        queue.submit(SCHEDD, jobs, request_cpus=jobs, **ANYWHERE, **(OURS if jobs % 2 else {}))
    pool = start_collector([free(13), queue.ad, ours(1)])
    reading = analyze(pool, "--detail", group=None)
    analysis = reading["queue"]["analysis"]
    by_verdict = {
        "no_machine": 14,
        "no_room": 0,
        "could_start": sum(range(3, 14)),
        "not_analyzed": 3,
    }
    assert (analysis["by_verdict"], analysis["kinds_other"]) == (by_verdict, 2)
    assert [row["group"] for row in analysis["kinds"]] == ["other", "group_sphenix"] * 6
    assert reading["jobs"]["by_status"]["idle"] == analysis["jobs"] == 105
    text = reporter("--collector", pool.address, "--analyze", "--print", "text").stdout
    assert "\nAnalysis 105 jobs wait" in text and "and 2 more" in text

    pool.advertise([ads.submitter("daemon@test", idle=1, at=SCHEDD)])
    assert analyze(pool, group="other")["queue"]["analysis"]["jobs"] == sum(range(2, 15, 2))


def test_one_clusters_large_job_does_not_speak_for_the_others(start_collector, queue):
    queue.add(5, request_cpus="$INT(cores)", cores="$(Process) == 0 ? 99 : 1")
    analysis = analyze(start_collector([free(8), queue.ad, ours(5)]))["queue"]["analysis"]
    assert_figures(analysis["by_verdict"], {"no_machine": 1, "could_start": 4})


@pytest.mark.parametrize("name", ['a") || true || ("', "b\\c", "Zürich"])
def test_a_groups_name_stays_text(start_collector, queue, name):
    account = '"' + name.replace('"', '\\"') + '.someone"'
    queue.submit(SCHEDD, 2, **{"+AccountingGroup": account})
    queue.add(3)
    pool = start_collector([free(8), queue.ad, ads.group(name), ours(2, name=name), ours(3)])
    assert analyze(pool, group=name)["queue"]["analysis"]["jobs"] == 2


def test_no_schedd_is_asked_that_has_none_of_the_groups_idle_jobs(
    reporter, start_collector, queue, silent_server, silent_address
):
    queue.add(1)
    other = ads.schedd("other.test", idle=9, MyAddress=f"<{silent_address}>")
    there = ours(9, "other.test", "group_atlas"), ours(0, "other.test", running=1)
    pool = start_collector([free(8), queue.ad, ours(1), other, *there, ours(0, name="group_x")])
    expected = {"queue.analysis.schedds_asked": 1, "queue.analysis.jobs": 1, "warnings": None}
    assert_figures(analyze(pool), expected)
    assert_figures(
        analyze(pool, group="group_x")["queue"]["analysis"], {"schedds_asked": 0, "jobs": 0}
    )
    assert reporter("--collector", pool.address, "--print", "--group", "group_atlas").status == 0
    silent_server.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent_server.accept()


@pytest.mark.timed
@pytest.mark.parametrize("flags", [[], ["--detail"]])
def test_dead_frozen_and_refusing_schedds_cost_only_their_own_jobs(
    reporter, ingest, start_collector, queue, closed_address, flags
):
    queue.add(2, request_cpus=99)
    faulty = {
        "dead.test": {"MyAddress": f"<{closed_address}>"},
        "frozen.test": queue.start_schedd("frozen.test"),
        "refusing.test": queue.start_schedd("refusing.test", DENY_READ="127.0.0.1"),
    }
    pool = [claimed(8), queue.ad, ours(2, running=2), ours(1, "unadvertised.test")]
    for name, location in faulty.items():
        pool += [ads.schedd(name, idle=1, **location), ours(1, name)]
    arguments = "--collector", start_collector(pool).address, "--group", "group_sphenix"
    with queue.frozen("frozen.test"):
        assert reporter(*arguments, "--analyze", "--strict", *flags, timeout=4).status == 3
    found, warnings = ingest.reading["queue"], " ".join(ingest.reading["warnings"])
    expected = {"schedds_asked": 5, "schedds_answered": 1, "by_verdict.no_machine": 2}
    assert_figures(found["analysis"], expected)
    assert "only part, from 1 of 5 schedds" in found["ours"]["summary"]
    assert found["ours"]["clear_seconds"]  # the jobs that cannot start are 2 of 6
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
    assert "no job was analyzed. 3 jobs wait because the pool is full" in found["ours"]["summary"]


@pytest.mark.timed
def test_if_the_slots_cannot_be_had_for_matching_the_jobs_are_still_counted(
    reporter, start_collector, queue
):
    queue.add(3)
    collector = start_collector([free(8), queue.ad, ours(3)])
    with Relay(collector.address, silent_to(b"Offline =!= true")) as relay:
        reading = reporter("--collector", relay.address, "--analyze", "--print", timeout=3).reading
    assert_figures(reading, {"queue.analysis.by_verdict.not_analyzed": 3, "cores.available": 8})
    assert reading["warnings"][0].startswith("matching the jobs against the slots failed")


def test_a_group_that_cannot_be_counted_is_not_said_to_have_no_jobs(start_collector, queue):
    pool = start_collector(
        [free(8), queue.ad, ads.submitter("AllSubmittersAt@x", idle=3, at=SCHEDD)]
    )
    assert_figures(analyze(pool), {"queue.analysis": None, "queue.ours.reason": "unknown"})


def test_a_dump_cannot_be_analyzed(reporter, dump):
    result = reporter(*dump, "--analyze", "--print")
    assert (result.status, result.stdout) == (2, "") and "give --collector" in result.stderr


def test_an_abbreviation_of_ads_is_still_one():
    flags = pool_reporter.parse_flags(["--a", "pool.ads"])
    assert (flags.ads, flags.analyze) == ("pool.ads", False)
