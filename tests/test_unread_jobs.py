"""A job is blamed only if its own ad fails while others can be read. The rest is a warning."""

import pytest

from support import ads
from support.analysis import causes, each_its_own_kind, machine, ours
from support.command import assert_figures
from support.daemons import SCHEDD, bindings, major_version
from support.relay import Relay

WHOLE_ADS, LIST, QUEUE = b"strcat", b"WantParallelScheduling", b"NetworkInputMb"
DEEP = "(" * 260 + "1" + ")" * 260


def dropping(word, times):
    """Close the first connections whose request holds this word, as their replies begin."""
    dropped = []

    def spoil(request, _sent, piece):
        if word in request and len(dropped) < times:
            dropped.append(request)
            raise ConnectionAbortedError
        return piece

    return spoil, dropped


@pytest.fixture
def read(reporter, start_collector, queue):
    def through(spoil, *flags):
        with Relay(queue.ad["MyAddress"], spoil) as relay:
            schedd = queue.ad | {"MyAddress": f"<{relay.address}>"}
            pool = start_collector([*machine("a"), schedd, ours(9)])
            return reporter("--collector", pool.address, "--print", "--strict", *flags)

    return through


@pytest.mark.parametrize("word", [WHOLE_ADS, LIST, QUEUE])
@pytest.mark.parametrize("clusters", [1, 2])
def test_one_dropped_connection_costs_nothing(queue, read, word, clusters):
    for number in range(clusters):
        queue.add(20, request_memory=128 << number)
    spoil, dropped = dropping(word, 1)
    result = read(spoil, "--analyze", "--detail")
    assert (result.status, len(dropped)) == (0, 1)
    assert causes(result.reading) == [(20 * clusters, "could_start", None, None)]
    assert_figures(result.reading, {"jobs.unsized": 0, "jobs.requested.idle.cores": 20 * clusters})


@pytest.mark.parametrize("kinds", [1, 3, 80])
def test_replies_that_go_on_failing_are_the_schedds_fault(queue, read, kinds):
    queue.add(kinds, **each_its_own_kind(128))
    result = read(dropping(WHOLE_ADS, 999)[0], "--analyze")
    assert result.status == 3 and f"cannot analyze {kinds} job" in result.stderr
    assert causes(result.reading) == [(kinds, "not_analyzed", None, None)]


def test_so_it_is_if_only_the_replies_with_an_ad_fail(queue, read):
    def drop_ads(request, _sent, piece):
        if WHOLE_ADS in request and b"MyType" not in request and b"sleep" in piece:
            raise ConnectionAbortedError
        return piece

    queue.add(20, arguments=" ".join(["sleep"] * 3))
    result = read(drop_ads, "--analyze")
    assert result.status == 3 and causes(result.reading) == [(20, "not_analyzed", None, None)]


@pytest.mark.parametrize(("bad", "is_read"), [(2, True), (10, False)])
def test_what_the_halving_cannot_reach_is_unknown(reporter, start_collector, queue, bad, is_read):
    if major_version() >= 25 or bindings()[0].version().split()[1].startswith("24.0"):
        pytest.skip("this schedd refuses such a job, or these bindings can read it")
    cluster = queue.submit(SCHEDD, 4943)
    for number in range(bad):
        queue.edit(SCHEDD, f"{cluster}.{7 + 490 * number}", {"RequestMemory": DEEP})
    pool = start_collector([ads.slot(), queue.ad])
    result = reporter("--collector", pool.address, "--print", "--strict", "--detail")
    known = {"unsized": bad, "requested.idle.cores": 4943 - bad, "by_status.idle": 4943}
    assert_figures(result.reading["jobs"], known if is_read else dict.fromkeys(known))
    assert (result.status, "nested too deep" in result.stderr) == (0 if is_read else 3, not is_read)
