"""--group."""

from xml.etree import ElementTree

import pytest

from support import ads
from support.command import assert_figures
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
    }


def test_a_subgroup_can_be_named(ours):
    assert_figures(ours("lab.A"), {"name": "Lab.a", "idle": 100, "clear_seconds": 3600})


def test_there_is_no_time_if_some_jobs_with_the_main_reason_have_none(ours):
    found = ours("lab", waiting(1, "lab.c.u"))
    assert (
        found["clear_seconds"] is None
        and "Lab.c's 1 job: the group runs nothing" in found["summary"]
    )
    assert ours("lab", waiting(1, "lab.c.u", cores=999))["clear_seconds"] == 7200


def test_a_group_with_no_jobs_has_none_waiting(ours):
    assert_figures(ours("lab.c"), {"idle": 0, "reason": "nothing_waiting", "clear_seconds": None})


def test_users_with_no_group_are_other(read_ads):
    reading = read_ads(pool_with(*POOL, waiting(7)), "--group", "other")
    assert_figures(reading, {"queue.ours.idle": 7, "warnings": None})


def test_a_group_too_small_for_a_row_is_still_answered(read_ads):
    large = [waiting(9, f"group_{n}.u") for n in range(30)]
    reading = read_ads(pool_with(*large, waiting(1, "group_x.u")), "--group", "group_x")
    assert_figures(reading, {"queue.wait.groups.group_x": None, "queue.ours.reason": "not_matched"})


def test_a_name_that_the_pool_lacks_gets_a_warning_and_no_zeros(read_ads):
    reading = read_ads(pool_with(*POOL), "--group", "lbb")
    assert "--group lbb is not a group" in reading["warnings"][0]
    assert_figures(reading["queue"]["ours"], {"reason": "unknown", "idle": None, "running": None})


def test_the_name_is_trusted_if_the_pool_advertises_no_groups(read_ads):
    reading = read_ads(pool_with(waiting(3, "LSST.u")), "--group", "lsst")
    assert_figures(reading, {"queue.ours.idle": 3, "warnings": None})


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
