"""--group, with the name of a group."""

import re
from xml.etree import ElementTree

import pytest

from support import ads
from support.command import assert_figures
from support.relay import Relay, silent_to
from support.waiting import claimed, own_schedd, pool_with, waiting

LAB = [ads.group("Lab", 20, "byquota"), *(ads.group(f"Lab.{n}", 0, "byquota") for n in "abc")]
POOL = [claimed(99), *LAB, *own_schedd("lab.a", 10, 100, 100), *own_schedd("lab.b", 5, 50, 25, 2)]


@pytest.fixture
def ours(read_ads):
    return lambda name, *more: read_ads(pool_with(*POOL, *more), "--group", name)["queue"]["ours"]


def test_it_covers_the_subgroups_and_has_their_longest_time(ours):
    found = ours("LAB", waiting(7, "labs.u"), waiting(0, "lab.v") | {"HeldJobs": 4})
    assert found.pop("summary").startswith("Lab: 150 jobs wait because the pool is full")
    assert found == {
        **{"name": "Lab", "running": 15, "idle": 150, "held": 4},
        **{"running_cores": 20, "quota_cores": 20, "reason": "pool_full", "clear_seconds": 7200},
        **{"no_time_because": None, "clear_range_seconds": None},
    }


def test_a_subgroup_can_be_named(ours):
    assert_figures(ours("lab.A"), {"name": "Lab.a", "idle": 100, "clear_seconds": 3600})


def test_there_is_no_time_if_some_jobs_with_the_main_reason_have_none(ours):
    found = ours("lab", waiting(1, "lab.c.u"))
    assert (
        found["clear_seconds"] is None
        and "Lab.c's 1 job: the group ran nothing when counted" in found["summary"]
    )
    assert ours("lab", waiting(1, "lab.c.u", cores=999))["clear_seconds"] == 7200


def test_a_group_with_no_jobs_has_none_waiting(ours):
    assert_figures(ours("lab.c"), {"idle": 0, "reason": "nothing_waiting", "clear_seconds": None})
    assert ours("lab.c")["summary"].endswith("waiting for a slot in this pool at the last count.")


def test_users_with_no_group_are_other(read_ads):
    reading = read_ads(pool_with(*POOL, waiting(7)), "--group", "other")
    assert_figures(reading, {"queue.ours.idle": 7, "warnings": None})


def test_a_group_too_small_for_a_row_is_still_answered(read_ads):
    large = [waiting(9, f"group_{n}.u") for n in range(30)]
    reading = read_ads(pool_with(*large, waiting(1, "group_x.u")), "--group", "group_x")
    assert_figures(reading, {"queue.wait.groups.group_x": None, "queue.ours.reason": "not_matched"})


@pytest.mark.parametrize("name", ["c", "unlisted"], ids=["a subgroup", "not advertised"])
def test_a_part_of_a_known_name_gets_a_warning_and_no_zeros(read_ads, name):
    reading = read_ads(pool_with(*POOL, waiting(name="unlisted.u")), "--group", name)
    assert re.match(f"--group {name} is not .*condor_status -submitters", reading["warnings"][0])
    assert_figures(reading["queue"]["ours"], {"reason": "unknown", "idle": None, "running": None})


def test_the_name_is_trusted_if_the_pool_advertises_no_groups(read_ads):
    reading = read_ads(pool_with(waiting(3, "LSST.u")), "--group", "lsst")
    assert_figures(reading, {"queue.ours.idle": 3, "warnings": None})


@pytest.mark.parametrize(
    "advertised", [[], [ads.group("group_Eic")]], ids=["guessed", "advertised"]
)
def test_a_missing_prefix_is_suggested(read_ads, advertised):
    reading = read_ads(pool_with(*advertised, waiting(name="group_Eic.u")), "--group", "eic")
    assert reading["warnings"] == [
        "--group eic is not the whole name of a group or an account; did you mean group_Eic?"
    ]
    assert_figures(reading["queue"]["ours"], {"reason": "unknown", "idle": None})


def test_a_name_that_has_a_row_has_an_answer_and_no_warning(read_ads):
    reading = read_ads(pool_with(*LAB, waiting(name="group_x.u")), "--group", "group_x")
    expected = {"queue.wait.groups.group_x.jobs": 5, "queue.ours.idle": 5, "warnings": None}
    assert_figures(reading, expected)


UNCOUNTED = {"reason": "unknown"} | dict.fromkeys(["idle", "running", "held", "running_cores"])


@pytest.mark.parametrize("name", ["lab", "other"])
def test_it_is_unknown_if_a_schedd_sends_one_ad_for_all_its_users(ours, name):
    assert_figures(ours(name, waiting(name="AllSubmittersAt")), UNCOUNTED)


def test_it_is_unknown_if_the_submitter_query_fails_though_no_job_waits(reporter, start_collector):
    pool = [ads.slot(), ads.schedd(running=3), *LAB, waiting(0, "lab.u", running=3)]
    with Relay(start_collector(pool).address, silent_to(b"WeightedIdleJobs")) as relay:
        result = reporter("--collector", relay.address, "--print", "--group", "lab", timeout=3)
    assert_figures(result.reading["queue"]["ours"], UNCOUNTED)


def test_held_jobs_are_counted_whether_or_not_others_wait(ours):
    held = waiting(0, "lab.c.u") | {"HeldJobs": 26}
    assert all("26 jobs are held" in ours(name, held)["summary"] for name in ("lab", "lab.c"))
    assert "held" not in ours("lab.a", held)["summary"]


def test_the_views_give_its_answer_once_and_mark_its_rows(reporter):
    pool = pool_with(*POOL, waiting(7, "group_labs.u"))
    arguments = "--ads", reporter.save(pool), "--group", "lab", "--print"
    text = reporter(*arguments, "text").stdout
    assert " ".join(text.split()).count("because the pool is full") == 1
    assert re.findall(r"(?m)^\* (\S+)", text) == ["Lab.a", "Lab.b"] and "\n  group_labs " in text
    picture = ElementTree.fromstring(reporter(*arguments, "svg").stdout)
    bold = [element.text for element in picture if element.get("font-weight")]
    assert [line.split()[1] for line in bold if line.startswith("*")] == ["Lab.a", "Lab.b"]


def test_it_is_unknown_without_submitter_ads(read_ads):
    found = read_ads([ads.slot(), ads.schedd(idle=5), *LAB], "--group", "lab")["queue"]["ours"]
    assert_figures(found, {"reason": "unknown", "idle": None, "quota_cores": 20})


def test_without_the_flag_there_is_no_such_key(read_ads):
    assert "ours" not in read_ads(pool_with(*POOL))["queue"]


def test_its_sentence_leads_the_text_and_the_picture(reporter):
    arguments = "--ads", reporter.save(pool_with(*POOL)).name, "--group", "lab.b", "--print"
    text = reporter(*arguments, "text").stdout.splitlines()
    _, _, _, first, *_ = ElementTree.fromstring(reporter(*arguments, "svg").stdout)
    for line in text[2], first.text:  # below the title, which takes two lines of text
        assert line.startswith("Ours     Lab.b: 50 jobs wait because")
