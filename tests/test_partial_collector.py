"""A collector that is sent only some kinds of ad, or that keeps a standby's old ones."""

import pytest

from support import ads
from support.ads import NOW
from support.command import assert_figures
from support.waiting import claimed, pool_with, waiting

OWN_AD = {"MyType": "Collector", "Name": "cm", "DaemonStartTime": 1}
AT_HOME = waiting(running=8) | {"SubmitterTag": ""}


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ([], "unknown"),
        ([OWN_AD], "unknown"),
        ([ads.negotiator(NOW)], "schedd_silent"),
        ([ads.group("<none>")], "schedd_silent"),
    ],
    ids=["dump", "view collector", "negotiator", "accounting"],
)
def test_only_a_negotiators_ads_show_that_the_only_schedd_is_missing(read_ads, more, reason):
    pool = [ad | {"LastHeardFrom": NOW} for ad in (claimed(8), AT_HOME, *more)]
    assert read_ads(pool)["queue"]["wait"]["reason"] == reason


@pytest.mark.parametrize(("running", "reason"), [(0, "machines_closed"), (8, "unknown")])
def test_with_no_slot_the_machines_are_closed_only_if_no_job_runs(read_ads, running, reason):
    pool = [ads.schedd(idle=10), waiting(), waiting(name="another", running=running)]
    assert read_ads(pool)["queue"]["wait"]["reason"] == reason


def left_by_standby(name, quota):
    return ads.group(name, quota, NegotiatorName="standby", LastHeardFrom=NOW - 800)


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("has_own_ad", [False, True])
def test_a_second_negotiator_is_mentioned_only_while_it_has_its_own_ad(
    read_ads, has_own_ad, has_groups
):
    pool = [ads.negotiator(NOW), left_by_standby("<none>", 8), *[ads.group("a")] * has_groups]
    pool += [ads.negotiator(NOW - 800, Name="standby")] * has_own_ad
    summary = read_ads(pool_with(*pool))["queue"]["wait"]["summary"]
    assert ("One of 2 negotiators" in summary) == has_own_ad


def test_a_standbys_old_quotas_do_not_count(read_ads):
    pool = [ads.group("<none>", 8), ads.group("a", 6), waiting(name="a.u")]
    pool += [left_by_standby("<none>", 99), left_by_standby("a", 0)]
    assert_figures(read_ads(pool_with(*pool)), {"queue.wait.groups.a.quota_cores": 6})


@pytest.mark.parametrize(("age", "quota"), [(0, 7), (1, None)])
def test_those_of_a_negotiator_with_no_ad_count_if_none_are_newer(read_ads, age, quota):
    unadvertised = left_by_standby("a", 7) | {"LastHeardFrom": NOW - age}
    pool = pool_with(ads.group("b", 6), unadvertised, waiting(name="a.u"))
    assert_figures(read_ads(pool), {"queue.wait.groups.a.quota_cores": quota})
