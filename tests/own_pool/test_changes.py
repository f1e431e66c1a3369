"""The answer just after a change, where the schedd's ads come at their default interval."""

import re
import signal
import time

from support import ads
from support.analysis import OURS, analyze
from support.command import read_in_process
from support.daemons import AS_USER, SCHEDD, wait_for

SLOW_ADS = {"SCHEDD_INTERVAL": 300, "SCHEDD_MIN_INTERVAL": 5}
IDLE, RUNNING, HELD = 1, 2, 5


def statuses(pool):
    found = pool.queued("JobStatus")
    return tuple(found.count([status]) for status in (IDLE, RUNNING, HELD))


def answer_once(pool, *expected):
    """Wait until condor_q has these counts. The first answer after that must have them too."""
    wait_for(lambda: statuses(pool) == expected, f"the counts {expected}")
    reading = analyze(pool)
    ours, (idle, running, held) = reading["queue"]["ours"], expected
    assert (ours["idle"], ours["running"], ours["held"]) == statuses(pool) == expected
    summary = ours["summary"]
    assert "warnings" not in reading and "count" not in summary.replace("account", "")
    assert ("has no jobs" in summary) == (not pool.queued("JobStatus"))
    assert not (running and "nothing" in summary) and not (idle and "no job" in summary)
    assert bool(re.search(f" {idle} jobs? wait", summary)) == bool(idle)
    assert bool(re.search(f" {held} jobs? (is|are) held", summary)) == bool(held)
    return ours


def start_slow_pool(start_collector):
    pool = start_collector()
    pool.start("startd", "node1.test", NUM_CPUS=8, MEMORY=16000, MAXJOBRETIREMENTTIME=0)
    pool.start_schedd(**SLOW_ADS)
    pool.wait_for_slots("true", 1)
    return pool


def wait_for_submitter_ad(pool):
    wait_for(lambda: pool.rows("status", "-submitters", "-af", "Name"), "the first Submitter ad")


def test_submit_start_hold_release_and_remove(start_collector):
    def change(tool, *jobs):
        pool.tool(tool, "-name", SCHEDD, *jobs, **AS_USER)

    pool = start_slow_pool(start_collector)
    first = pool.submit(SCHEDD, 3, request_cpus=2, **OURS)
    wait_for_submitter_ad(pool)
    answer_once(pool, 3, 0, 0)
    second = pool.submit(SCHEDD, 4, request_cpus=2, **OURS)
    answer_once(pool, 7, 0, 0)

    pool.start("negotiator", "negotiator")
    assert answer_once(pool, 3, 4, 0)["running_cores"] == 8
    change("hold", second)
    assert "for UserRequest" in answer_once(pool, 0, 3, 4)["summary"]
    change("hold", first)
    answer_once(pool, 0, 0, 7)
    change("release", "-all")
    answer_once(pool, 3, 4, 0)
    change("rm", first)
    answer_once(pool, 0, 4, 0)
    change("rm", second)
    pool.wait_for_jobs("true", 0)
    answer_once(pool, 0, 0, 0)


def test_jobs_that_go_on_hold_as_they_start(start_collector):
    pool = start_slow_pool(start_collector)
    missing = pool.folder / "input"
    missing.touch(0o644)
    pool.submit(SCHEDD, 4, input=missing, should_transfer_files="NO", **OURS)
    missing.unlink()
    pool.start("negotiator", "negotiator")
    ours = answer_once(pool, 0, 0, 4)
    assert "for UnableToOpenInput" in ours["summary"] and str(missing) not in str(ours)


def test_a_schedd_that_is_stopped(start_collector):
    def advertised():
        return pool.rows("status", "-schedd", "-af", "Name")

    pool = start_slow_pool(start_collector)
    pool.submit(SCHEDD, 3, **OURS)
    wait_for_submitter_ad(pool)
    pool.advertise([ads.negotiator(int(time.time()))])
    pool.daemons[SCHEDD].send_signal(signal.SIGTERM)
    wait_for(lambda: not advertised(), "the schedd to take its ad away")
    for flags in [], ["--analyze"]:
        reading = read_in_process("--collector", pool.address, "--group", "group_sphenix", *flags)
        ours = reading["queue"]["ours"]
        assert ours["reason"] == "schedd_silent" and "is not advertised" in ours["summary"]


def test_a_negotiator_that_is_stopped(start_collector, read_ads):
    def advertised(kind):
        return [kind] in pool.rows("status", "-any", "-af", "MyType")

    pool = start_slow_pool(start_collector)
    pool.submit(SCHEDD, 3, requirements=False, **OURS)
    wait_for_submitter_ad(pool)
    pool.start("negotiator", "negotiator")
    wait_for(lambda: advertised("Negotiator") and advertised("Accounting"), "its ads")
    pool.daemons["negotiator"].send_signal(signal.SIGTERM)
    wait_for(lambda: not advertised("Negotiator"), "it to take its ad away")

    def later(ad):
        is_left = 'MyType = "Accounting"' in ad
        return re.sub(r"(?<=LastHeardFrom = )\d+", lambda m: str(int(m[0]) - 300 * is_left), ad)

    dump = "\n\n".join(map(later, pool.tool("status", "-any", "-long").split("\n\n")))
    assert read_ads(dump)["queue"]["wait"]["reason"] == "negotiator_down"
