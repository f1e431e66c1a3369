"""--group, with the name of one account."""

import json
import re
import time
from pathlib import Path

import pytest

import pool_reporter
from support import ads, analysis
from support.command import assert_figures, read_in_process
from support.waiting import claimed, own_schedd, pool_with, waiting

SERVICE = Path(__file__).with_name("pools") / "causes/service-account.ads"


@pytest.mark.parametrize("name", ["group_eic.pilots", "GROUP_EIC.Pilots"])
def test_an_account_has_a_time_of_its_own(reporter, name):
    record = reporter("--ads", SERVICE, "--group", name, "--print").record
    expected = {"name": "group_eic.pilots", "idle": 6, "running": 12, "running_cores": 12}
    expected |= {"reason": "pool_full", "clear_seconds": 150, "quota_cores": None}
    ours = record["reading"]["queue"]["ours"]
    assert_figures(ours, expected)
    assert_figures(record["reading"], {"groups.group_eic.idle": 606, "warnings": None})
    assert "At the recent rate, 6 start in about 2 minutes." in ours["summary"]
    assert not any("analyst" in view(record) for view in pool_reporter.VIEWS.values())


def test_its_group_still_has_all_its_jobs_and_names_no_account(read_ads):
    reading = read_ads(SERVICE.read_text(), "--group", "group_eic")
    assert reading["queue"]["ours"]["idle"] == 606 and "pilots" not in json.dumps(reading)


@pytest.mark.parametrize("name", ["eic.pilots", "eic.gone", "group_eic.pilots@example.org"])
def test_a_name_that_lacks_a_part_or_has_a_domain_gets_a_warning(read_ads, name):
    reading = read_ads(SERVICE.read_text(), "--group", name)
    (warning,) = reading["warnings"]
    assert "condor_status -submitters" in warning and "analyst" not in warning
    assert warning.lower().count("pilots") == name.lower().count("pilots")
    assert_figures(reading["queue"]["ours"], {"reason": "unknown", "idle": None})


LOGINS = {
    "one": (["group_a.ann", "group_a.ann", "group_a.joann", "group_a.ann.b"], "group_a.ann"),
    "in another case": (["lab.ANN"], "lab.ANN"),
    "three at most": ([f"{group}.ann" for group in "dcba"], "a.ann or b.ann or c.ann"),
}


@pytest.mark.parametrize(("accounts", "meant"), LOGINS.values(), ids=LOGINS)
def test_a_login_is_offered_the_accounts_that_end_in_it(read_ads, accounts, meant):
    pool = [waiting(5, name, at=f"s{number}") for number, name in enumerate(accounts)]
    reading = read_ads(pool_with(*pool), "--group", "ann")
    assert reading["warnings"][0].endswith(f"; did you mean {meant}?")
    assert reading["queue"]["ours"]["summary"].endswith(f". Did you mean {meant}?")
    assert "ann" not in str(reading["queue"]["wait"]) and reading["queue"]["ours"]["idle"] is None


def test_an_account_in_a_pool_with_no_groups(read_ads):
    pool = pool_with(waiting(5, "svc"), waiting(7, "svc2"), waiting(2, "svc", at="elsewhere"))
    expected = {"queue.ours.idle": 7, "groups.other.idle": 14, "warnings": None}
    expected["queue.ours.no_time_because"] = "the account ran nothing when counted"
    assert_figures(read_ads(pool, "--group", "svc"), expected)


@pytest.mark.parametrize("name", ["group_eic.pil", "group_eic.gone", "svc", "group_new"])
def test_a_name_with_no_jobs_is_no_fault(reporter, ingest, name):
    pool = [ads.without(ad, "LastHeardFrom") for ad in pool_with(waiting(5, "group_eic.pilots"))]
    result = reporter("--ads", reporter.save(pool), "--group", name, "--quiet", "--strict")
    assert (result.status, result.stdout, result.stderr) == (0, "", "")
    ours = ingest.reading["queue"]["ours"]
    assert_figures(ours, {"name": name, "idle": 0, "running": 0, "reason": "nothing_waiting"})
    assert "has no jobs in this pool, or the name is wrong" in ours["summary"]
    assert "pilots" not in json.dumps(ingest.reading)


def test_a_name_with_no_jobs_has_none_to_analyze(start_collector, queue):
    queue.add(3)
    pool = start_collector([claimed(1), queue.ad, analysis.ours(3)])
    found = analysis.analyze(pool, group="group_sphenix.gone")
    assert_figures(found, {"queue.analysis.jobs": 0, "queue.ours.idle": 0, "warnings": None})
    assert "or the name is wrong" in found["queue"]["ours"]["summary"]


def test_a_group_wins_over_an_account_of_the_same_name(read_ads):
    pool = pool_with(ads.group("lab", 9), waiting(5, "lab"), waiting(7, "lab.u"))
    assert read_ads(pool, "--group", "lab")["queue"]["ours"]["idle"] == 7


@pytest.mark.parametrize(("surplus", "reason"), [("no", "quota"), ("regroup", "pool_full")])
def test_its_groups_quota_holds_as_for_any_member(read_ads, surplus, reason):
    pool = pool_with(claimed(99), ads.group("lab", 10, surplus), *own_schedd("lab", 10, 5, 60))
    assert read_ads(pool, "--group", "lab.u")["queue"]["ours"]["reason"] == reason


def test_on_a_shared_schedd_a_slot_with_no_group_goes_by_its_user(start_collector):
    def young(user, age):
        job = {"RemoteUser": f"{user}@x", "JobStart": int(time.time()) - age}
        return [claimed(1, f"slot{n}@{user}.test", **job) for n in range(3)]

    # The account's jobs are older than one window, and are fetched because it is small.
    pool = [ads.schedd(running=203, **ads.recent(900, 3600)), *young("svc", 9000), *young("u", 99)]
    pool += [waiting(6, "svc", running=3), waiting(6, "u", running=200)]
    reading = read_in_process("--collector", start_collector(pool).address, "--group", "svc")
    assert_figures(reading, {"queue.wait.groups.svc.starts_per_hour": [1, 40]})


def test_the_row_of_its_group_is_called_the_rest(reporter):
    pool = [waiting(jobs, f"group_{name}") for jobs, name in ((5, "a.u"), (13, "a.v"), (2, "ab.w"))]
    arguments = "--ads", reporter.save(pool_with(*pool)), "--group", "group_a.u", "--print", "text"
    table = reporter(*arguments).stdout.partition("How long each")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^. (\S.*?) +(\d+) jobs", table) == [
        ("rest of group_a", "13"),
        ("group_a.u", "5"),
        ("group_ab", "2"),
    ]


@pytest.mark.parametrize("account", ["group_a.u", "svc"])
def test_the_chart_has_its_cores_and_jobs_in_its_groups_bar_alone(reporter, account):
    pool = [waiting(5, name, running=4) for name in ("group_a.u", "group_a.v", "svc", "user")]
    arguments = "--ads", reporter.save(pool_with(*pool)), "--group", account, "--print", "text"
    chart = reporter(*arguments).stdout.partition("Groups and quotas")[2].partition("\n\n")[0]
    rows = [line.split() for line in chart.splitlines()[1:]]
    assert sorted(row[0] for row in rows) == ["group_a", "other"]
    assert all(row[2:] == ["8", "cores,", "10", "waiting"] for row in rows)
