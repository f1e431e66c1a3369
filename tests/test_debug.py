"""--debug shows HTCondor's log and each query's time, and changes nothing else."""

import re
import time

from support import ads
from support.command import TOKEN, figures_of, timeless


def test_each_query_is_timed_and_the_record_is_the_same(reporter, start_collector):
    pool = start_collector([ads.slot(), ads.schedd(**start_collector().start_schedd())])
    arguments = "--collector", pool.address, "--detail", "--print"
    plain, debugged = reporter(*arguments), reporter(*arguments, "--debug")
    assert plain.stderr == ""
    assert timeless(figures_of(plain.reading)) == timeless(figures_of(debugged.reading))
    timed = re.findall(r"the (\w+) query of .* gave \d+ ads? in \d+\.\d+ s", debugged.stderr)
    assert {"Startd", "Schedd", "Submitter", "Negotiator", "job", "history"} <= set(timed)


def test_the_slot_queries_are_told_apart(reporter, start_collector):
    users = [ads.submitter(f"group_{name}.u@x", running=1, idle=1) for name in "ab"]
    pool = start_collector(
        [ads.slot(JobStart=int(time.time())), ads.schedd(**ads.recent(9)), *users]
    )
    log = reporter("--collector", pool.address, "--print", "--debug").stderr
    purposes = re.findall(r"the Startd query of .* for (.*) gave", log)
    assert sorted(purposes) == ["capacity", "jobs that just started", "policies and lists"]


def test_it_shows_why_authentication_failed(reporter, start_collector):
    pool = start_collector(
        SEC_READ_AUTHENTICATION="REQUIRED", SEC_READ_AUTHENTICATION_METHODS="PASSWORD"
    )
    result = reporter("--collector", pool.address, "--print", "--debug")
    assert "not authenticated" in result.reading["error"]
    assert (
        re.search("AUTHENTICATE:1003|SECMAN:2005", result.stderr)
        and "Startd query" in result.stderr
    )


def test_the_level_is_htcondors_own_setting(reporter, collector):
    def log(*flags, **environment):
        return reporter("--collector", collector.address, "--print", *flags, env=environment).stderr

    assert "SECMAN" in log("--debug", _CONDOR_TOOL_DEBUG="D_SECURITY")
    assert "SECMAN" not in log("--debug") and log(_CONDOR_TOOL_DEBUG="D_SECURITY") == ""


def test_a_log_larger_than_a_pipe_holds_stops_nothing(reporter, start_collector):
    address = start_collector([ads.slot(f"slot{n}@h.test") for n in range(3000)]).address
    result = reporter(
        "--collector", address, "--print", "--debug", env={"_CONDOR_TOOL_DEBUG": "D_ALL:2"}
    )
    assert result.reading["slots"]["total"] == 3000 and len(result.stderr) > 2**16


def test_the_token_stays_out(reporter, ingest, start_collector):
    address = start_collector([ads.slot(), ads.schedd(f"named-{TOKEN}")]).address
    assert "named-[token]" in reporter("--collector", address, "--detail", "--debug").stderr
