"""An ad that a dump repeats counts once. Daemons that only share a name stay apart."""

import pytest

import pool_reporter
from support import ads
from support.ads import NOW
from support.waiting import claimed, own_schedd, pool_with, young_jobs

FORMS = pytest.mark.parametrize("write", [ads.as_long, ads.as_json, ads.as_xml])


def heard(ago, *pool):
    return [ad | {"LastHeardFrom": NOW - ago} for ad in pool]


@FORMS
def test_a_dump_appended_to_itself_reads_as_one(read_ads, write):
    pool = pool_with(
        *ads.machine("h.test", 8, [{}, {"Activity": "Idle"}]),
        *young_jobs("a", *range(6)),
        *own_schedd("a", 6, 99, 100),
        ads.group("a", 6),
        *(ads.negotiator(NOW - age, Name=f"n{age}") for age in (9, 900)),
        *(ads.idle_job(5, GlobalJobId=f"a#1.{n}#1") for n in range(3)),
    )
    once = read_ads(write(pool), "--detail")
    assert read_ads(write(pool) * 3, "--detail") == once and "warnings" not in once
    assert (once["cores"]["total"], once["jobs"]["by_status"]["idle"]) == (14, 3)


@FORMS
@pytest.mark.parametrize("order", [1, -1], ids=["newest last", "newest first"])
def test_the_newest_wins(read_ads, write, order):
    def pool(ago, slot, idle, job):
        demand = ads.schedd(idle=idle), ads.submitter("a.u@x", idle=idle), ads.group("a", idle)
        job |= {"GlobalJobId": "a#1.0#1", "ServerTime": NOW - ago}
        return write([*heard(ago, slot, *demand), job])

    old = pool(60, ads.slot("slot1@busy.test", CloudSite="old"), 9, ads.job(1))
    new = pool(0, claimed(1), 2, ads.job(5))
    assert read_ads("".join([old, new][::order]), "--detail") == read_ads(new, "--detail")


def test_with_no_dates_the_last_wins(read_ads):
    assert read_ads([ads.slot(), ads.schedd(idle=9), ads.schedd(idle=2)])["queue"]["idle"] == 2


SECOND_ADS = {
    "on another host": ({"MyAddress": "<127.0.0.2:9>", "DaemonStartTime": NOW - 5}, 3),
    "on another port": ({"MyAddress": "<127.0.0.1:10>"}, 3),
    "started while the first ran": ({"DaemonStartTime": NOW - 61}, 3),
    "restarted": ({"MyAddress": "<127.0.0.1:10>", "DaemonStartTime": NOW - 60}, 2),
    "with other parameters": ({"MyAddress": "<127.0.0.1:9?sock=schedd_2>"}, 2),
}


@pytest.mark.parametrize(("changes", "idle"), SECOND_ADS.values(), ids=SECOND_ADS)
def test_two_schedds_of_one_name(read_ads, changes, idle):
    first, second = (ads.schedd(idle=n, DaemonStartTime=NOW - 999) for n in (1, 2))
    pool = [ads.slot(), *heard(60, first), *heard(0, second | changes)]
    assert read_ads(pool)["queue"]["idle"] == read_ads(pool[::-1])["queue"]["idle"] == idle


def test_a_user_has_an_ad_for_each_schedd_and_a_group_for_each_negotiator(read_ads):
    pool = [ads.submitter("a.u@x", idle=1, at=at) for at in "st"]
    pool += [ads.group("a", 7, NegotiatorName="y"), ads.group("a", 5, NegotiatorName="x")]
    (row,) = read_ads(pool_with(*pool))["queue"]["wait"]["groups"]
    assert (row["jobs"], row["quota_cores"]) == (2, 7)


def test_jobs_with_no_id_cannot_be_called_repeats(read_ads):
    assert read_ads([ads.job(1)] * 2, "--detail")["jobs"]["by_status"]["idle"] == 2


def snapshot(ago, *job_ids, schedd_ago=None, name="Submit1.example.org"):
    jobs = [ads.job(1, GlobalJobId=f"{name}#{n}.0#1", ServerTime=NOW - ago) for n in job_ids]
    daemons = ads.slot(), ads.schedd(name.lower(), idle=len(jobs))
    return [*heard(ago if schedd_ago is None else schedd_ago, *daemons), *jobs]


@FORMS
@pytest.mark.parametrize("order", [1, -1], ids=["newest last", "newest first"])
@pytest.mark.parametrize("later", [(), (4, 5)], ids=["none is left", "some are"])
def test_the_jobs_of_an_earlier_snapshot_are_left_out(read_ads, write, order, later):
    old, new = write(snapshot(60, 1, 2, 3, 4)), write(snapshot(0, *later))
    assert read_ads("".join([old, new][::order]), "--detail") == read_ads(new, "--detail")


def test_each_schedds_jobs_go_by_its_own_dates(read_ads):
    pool = snapshot(90, 1, 2, name="once") + snapshot(90, 1, name="a") + snapshot(90, 1, name="b")
    pool += snapshot(60, 2, 3, 4, name="a") + snapshot(0, 5, name="b")
    assert read_ads(pool, "--detail")["jobs"]["by_status"]["idle"] == 2 + 3 + 1


def test_jobs_that_were_saved_before_the_only_schedd_ad_count(read_ads):
    pool = snapshot(60, 1, 2, schedd_ago=0) + heard(9, ads.schedd(MyAddress="<127.0.0.1:10>"))
    assert read_ads(pool * 2, "--detail")["jobs"]["by_status"]["idle"] == 2


def idle_in(read_ads, pool):
    return read_ads(pool, "--detail").get("jobs", {"by_status": {}})["by_status"].get("idle", 0)


@pytest.mark.parametrize("skew", [-600, -60, 0, 60, 600])
@pytest.mark.parametrize("ad_ago", [0, 90], ids=["a new ad", "the same ad"])
def test_the_schedds_clock_and_its_ads_date_do_not_matter(read_ads, skew, ad_ago):
    pool = snapshot(90 - skew, 1, 2, 3, schedd_ago=90) + snapshot(-skew, 3, 4, schedd_ago=ad_ago)
    assert idle_in(read_ads, pool) == 2


@pytest.mark.parametrize(("gap", "idle"), [(10, 4), (11, 2)])
def test_a_list_that_took_long_is_one_snapshot_unless_it_has_a_gap(read_ads, gap, idle):
    agos = 0, 10, 10 + gap, 20 + gap
    jobs = [ads.job(1, GlobalJobId=f"a#{ago}.0#1", ServerTime=NOW - ago) for ago in agos]
    assert idle_in(read_ads, jobs) == idle


@pytest.mark.parametrize(
    ("counts", "idle"),
    [({"idle": 1}, 2), ({"running": 1}, 2), ({"held": 1}, 2), ({"TotalJobAds": 1}, 2), ({}, 0)],
)
def test_status_jobs_and_status_again_keeps_them_unless_none_is_left(read_ads, counts, idle):
    assert idle_in(read_ads, snapshot(60, 1, 2) + heard(0, ads.schedd(**counts))) == idle


def test_jobs_that_follow_an_ad_which_does_not_count_them_yet_stay(read_ads):
    _, _, *jobs = snapshot(0, 2, 3)
    assert idle_in(read_ads, [*snapshot(60, 1), *heard(9, ads.schedd()), *jobs]) == 2


def test_a_job_is_replaced_across_batches(read_ads, monkeypatch):
    monkeypatch.setattr(pool_reporter, "JOBS_PER_BATCH", 3)
    jobs = [ads.job(status, GlobalJobId=f"a#{n}.0#1") for status in (1, 5) for n in range(7)]
    jobs += [ads.job(2, GlobalJobId="a#0.0#1", ServerTime=NOW - 1)]
    by_status = read_ads(jobs, "--detail")["jobs"]["by_status"]
    assert {status: jobs for status, jobs in by_status.items() if jobs} == {"held": 7}
