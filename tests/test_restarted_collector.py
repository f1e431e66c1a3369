"""A collector that has just restarted knows only a part of the pool."""

import time
from pathlib import Path

import pytest

import pool_reporter
from support import ads
from support.ads import NOW
from support.command import read_in_process
from support.daemons import wait_for
from support.waiting import pool_with, waiting

MIXED = Path(__file__).with_name("pools") / "mixed"


def collector_ad(age, name="cm"):
    return {"MyType": "Collector", "Name": name, "DaemonStartTime": NOW - age}


@pytest.mark.parametrize(("name", "status"), [("just-restarted", 3), ("all-just-started", 0)])
def test_it_does_not_pass_strict_unless_the_whole_pool_is_new(reporter, name, status):
    result = reporter("--ads", MIXED / f"{name}.ads", "--print", "--strict")
    assert (result.status, "may be incomplete" in result.stderr) == (status, bool(status))


@pytest.mark.parametrize(
    ("collector", "schedd", "is_warned"),
    [(659, 690, True), (660, 9999, False), (659, 689, False)],
)
def test_the_ages_that_give_a_warning(read_ads, collector, schedd, is_warned):
    schedds = ads.schedd(DaemonStartTime=NOW - schedd), ads.schedd("new", DaemonStartTime=NOW)
    reading = read_ads(pool_with(collector_ad(collector), *schedds, ads.schedd("undated")))
    assert ("warnings" in reading) == is_warned


@pytest.mark.parametrize("path", sorted(MIXED.parent.glob("*/restarted-*")), ids=lambda p: p.stem)
def test_the_saved_restarts_give_the_warning(read_ads, path):
    (warning,) = read_ads(path.read_text())["warnings"]
    assert "has just restarted" in warning and "within 11 minutes" in warning


@pytest.mark.parametrize(("age", "reason"), [(659, "not_matched"), (660, "schedd_silent")])
def test_a_schedd_whose_ad_may_be_yet_to_come_has_not_stopped(read_ads, age, reason):
    ads_of_both = ads.schedd("another", DaemonStartTime=1), waiting() | {"SubmitterTag": ""}
    assert read_ads(pool_with(collector_ad(age), *ads_of_both))["queue"]["wait"]["reason"] == reason


@pytest.mark.parametrize("old", [ads.slot(), ads.negotiator(NOW)], ids=["slot", "negotiator"])
def test_any_older_daemon_shows_it_though_no_schedd_has_been_heard(read_ads, old):
    pool = [ads.slot("slot1@new.test", DaemonStartTime=NOW - 9), old | {"DaemonStartTime": 1}]
    reading = read_ads([ad | {"LastHeardFrom": NOW} for ad in (*pool, collector_ad(50))])
    assert "has just restarted" in reading["warnings"][0]


@pytest.mark.parametrize(("own", "peer", "is_warned"), [(50, 9999, True), (9999, 50, False)])
def test_only_the_ad_of_the_collector_that_was_read_counts(read_ads, own, peer, is_warned):
    collectors = collector_ad(own), collector_ad(peer, "peer") | {"UpdatesHistory": "00"}
    schedd = ads.schedd(DaemonStartTime=1, LastHeardFrom=NOW - 200 * is_warned)
    assert ("warnings" in read_ads(pool_with(*collectors, schedd))) == is_warned


def test_a_saved_healthy_collector_with_a_new_peer_gives_none(read_ads):
    pool = MIXED.with_name("snapshots") / "healthy-with-a-new-peer.ads"
    assert "warnings" not in read_ads(pool.read_text())


def test_a_real_collector_is_not_passed_over_for_its_restarted_peer(start_collector):
    """The pool starts just after the healthy one, and the peer over 30 s after the pool."""
    healthy = start_collector()
    healthy.wait_for_own_ad()
    started = {"DaemonStartTime": int(time.time())}
    time.sleep(pool_reporter.POOL_START_SECONDS + 3)
    peer = start_collector(COLLECTOR_NAME="peer", COLLECTOR_HOST=healthy.address)
    peer.wait_for_own_ad()
    wait_for(lambda: len(healthy.rows("status", "-collector", "-af", "Name")) == 2, "its ad")
    pool = [ad | started for ad in (ads.schedd(), ads.slot(Cpus=12), ads.slot("a@b", Cpus=24))]
    healthy.advertise(pool)
    peer.advertise(pool[:2])
    for first, second in (healthy, peer), (peer, healthy):
        reading = read_in_process("--collector", f"{first.address},{second.address}")
        assert reading["cores"]["total"] == 36 and ("warnings" in reading) == (first is peer)


def test_a_real_collector_is_warned_about_and_passed_over_for_a_better_one(
    reporter, start_collector, collector
):
    restarted = start_collector([ads.slot(), ads.schedd(DaemonStartTime=int(time.time()) - 9999)])
    restarted.wait_for_own_ad()
    (warning,) = reporter("--collector", restarted.address, "--print").reading["warnings"]
    assert "may be incomplete" in warning
    reading = reporter("--collector", f"{restarted.address},{collector.address}", "--print").reading
    assert reading["slots"]["total"] == 5
    assert "passed over: it has just restarted" in reading["warnings"][0]


@pytest.mark.parametrize(("age", "is_passed_over"), [(540, True), (700, False)])
def test_a_list_goes_back_to_it_only_once_it_has_filled(
    start_collector, collector, age, is_passed_over
):
    pool = [ads.slot(), ads.schedd(DaemonStartTime=1)]
    first = start_collector(pool, COLLECTOR_DAEMON_STATS=False)  # or the next ad is a peer's
    first.advertise([first.wait_for_own_ad() | {"DaemonStartTime": int(time.time()) - age}])
    reading = read_in_process("--collector", f"{first.address},{collector.address}")
    assert reading["slots"]["total"] == (5 if is_passed_over else 1)


@pytest.mark.parametrize("order", [1, -1])
def test_it_is_still_chosen_over_an_empty_one(reporter, start_collector, order):
    restarted = start_collector([ads.slot(), ads.schedd(DaemonStartTime=int(time.time()) - 9999)])
    restarted.wait_for_own_ad()
    addresses = [restarted.address, start_collector().address][::order]
    reading = reporter("--collector", ",".join(addresses), "--print").reading
    assert reading["collector"] == restarted.address and "it is empty" in reading["warnings"][-1]
