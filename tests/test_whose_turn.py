"""In a full pool, one sentence says who goes first: by quota, or by user priority."""

import json
import re

import pytest

import pool_reporter
from support import ads
from support.ads import NOW
from support.relay import Relay, cut_after
from support.waiting import claimed, free, pool_with, waiting

NO_QUOTA, PRIORITY, OVER = "only what the groups leave", "user priority", "of its 8 cores, and"
FLOW = ads.schedd(running=24, **ads.recent(240, 3600))


def group(name, quota, own=None, surplus="byquota"):
    return ads.group(name, quota, surplus, EffectiveQuota=float(quota if own is None else own))


QUOTAS = [group("<none>", 24, own=0), group("big", 16), group("lab", 8), group("zero", 0)]


def turns_in(summary):
    return [words for words in (NO_QUOTA, PRIORITY, OVER) if words in summary]


@pytest.fixture
def ours(read_ads):
    def read(name, *pool, slot=None):
        reading = read_ads(pool_with(slot or claimed(24), FLOW, *pool), "--group", name)
        assert "warnings" not in reading and "rival" not in json.dumps(reading)
        return reading["queue"]["ours"]

    return read


@pytest.mark.parametrize("name", ["ann", "lba.ann", "group_lba.ann", "zero.ann", "zero"])
def test_jobs_in_no_group_with_a_quota_are_told_so(ours, name):
    jobs = waiting(5, "zero.ann" if name == "zero" else name), waiting(9, "big.rival", running=24)
    found = ours(name, *QUOTAS, *jobs)
    assert "The jobs are in no group with a quota, so they get only" in found["summary"]
    assert found["reason"] == "pool_full" and "keep a slot" not in found["summary"]


def test_the_pools_paragraph_says_how_many_they_are(read_ads):
    pool = pool_with(claimed(24), FLOW, *QUOTAS, waiting(1), waiting(9, "big.u", running=24))
    summary = read_ads(pool)["queue"]["wait"]["summary"]
    assert "Of those waiting, 1 is in no group with a quota, so it gets only" in summary


def test_a_parents_own_jobs_have_only_what_its_subgroups_leave(ours):
    groups = group("<none>", 24, own=0), group("lab", 24, own=0), group("lab.a", 24)
    summary = ours("lab.ann", *groups, waiting(5, "lab.ann"))["summary"]
    assert "in a group with no quota of its own" in summary


NOT_TOLD = {
    "no groups": ("ann", [group("<none>", 0)]),
    "no quotas": ("zero.ann", [group("<none>", 24), group("zero", 0), group("big", 0)]),
    "the quotas leave a core": ("ann", [group("<none>", 24, own=1), group("big", 23)]),
    "it has a quota": ("lab.ann", QUOTAS),
    "its ad does not say": ("ann", [ads.group("<none>", 24), group("big", 24)]),
}


@pytest.mark.parametrize(("name", "groups"), NOT_TOLD.values(), ids=NOT_TOLD)
def test_others_are_not(ours, name, groups):
    summary = ours(name, *groups, waiting(5, name))["summary"]
    assert not turns_in(summary) and "keep a slot" in summary


def test_nor_is_anyone_in_a_pool_with_room(ours):
    assert not turns_in(ours("ann", *QUOTAS, waiting(5, "ann"), slot=free(24))["summary"])


def account(name, priority, running, idle, **attributes):
    in_group = name.rpartition(".")[0] or "<none>"
    known = [ads.priority(f"{name}@x", priority, in_group, **attributes)] if priority else []
    return [waiting(idle, name, running=running), *known]


def test_what_each_account_is_due():
    wants, priorities = [300, 200, 200, 3], [10_000, 30_000, 400_000, 10_000]
    shares = pool_reporter.fair_shares(24, dict(zip("abcd", wants)), dict(zip("abcd", priorities)))
    assert {name: round(due, 1) for name, due in shares} == {"a": 15.5, "b": 5.2, "c": 0.4, "d": 3}


@pytest.mark.parametrize("prefix", ["", "lab."], ids=["no groups", "in a group"])
@pytest.mark.parametrize(("running", "has_time"), [(6, True), (7, False)])
def test_a_poor_priority_is_told_and_gives_no_time_far_above_its_due(
    ours, prefix, running, has_time
):
    pool = [group("lab", 24)] if prefix else []
    submitter, known = account(f"{prefix}rival", 500, 24 - running, 50)
    pool += [submitter | {"ScheddName": "another"}, known]
    found = ours(f"{prefix}ann", *pool, *account(f"{prefix}ann", 5500, running, 50))
    assert re.search(r"user priority .* due 2 of the 24 cores .*condor_userprio", found["summary"])
    assert bool(found["clear_seconds"]) == has_time
    assert has_time or "far more than it is due" in found["no_time_because"]


def test_it_is_told_under_a_hard_quota_too(ours):
    pool = group("lab", 8, surplus="no"), *account("lab.ann", 1e6, 0, 50)
    found = ours("lab.ann", *pool, *account("lab.rival", 500, 8, 50), slot=free(99))
    assert found["reason"] == "quota" and "due under 0.1 of the 8 cores" in found["summary"]


@pytest.mark.parametrize(("surplus", "used"), [("byquota", 24), ("no", 150)])
def test_what_the_group_holds_does_not_wait_for_a_rivals_ad(ours, surplus, used):
    """The rival has just started 20 jobs. A new match counts its whole slot for a cycle."""
    lab = group("lab", 24 if surplus == "byquota" else 4, surplus=surplus)
    pool = *account("lab.ann", 5500, 4, 50), *account("lab.rival", 500, 0, 50)
    summary = ours("lab.ann", lab | {"WeightedResourcesUsed": used}, *pool)["summary"]
    assert ("due 2 of the 24 cores" if surplus == "byquota" else "of the 4 cores") in summary
    assert ("about to fall" in summary) == (surplus == "no")


ANN, RIVAL = account("lab.ann", 9000, 12, 50), account("lab.rival", 500, 12, 50)
NO_WORD = {
    "equal": account("lab.ann", 500, 12, 50) + RIVAL,
    "better": account("lab.ann", 50, 12, 50) + RIVAL,
    "due just half": account("lab.ann", 1500, 12, 50) + RIVAL,
    "new": account("lab.ann", None, 0, 50) + RIVAL,
    "alone": ANN,
    "the rival is new": ANN + account("lab.rival", None, 0, 50),
    "the rival wants no more": ANN + account("lab.rival", 500, 12, 0),
    "it is in another group": ANN + account("big.rival", 500, 12, 50),
    "or in a subgroup": [group("lab.a", 1), *ANN, *account("lab.a.rival", 500, 12, 50)],
    "or another negotiator's": ANN + account("lab.rival", 500, 12, 50, NegotiatorName="b"),
    "or at its ceiling": ANN
    + account("lab.rival", 500, 12, 50, Ceiling=12, WeightedResourcesUsed=12),
    "or on a silent schedd": [
        *ANN,
        RIVAL[0] | {"ScheddName": "far", "LastHeardFrom": NOW - 700},
        RIVAL[1],
    ],
}


@pytest.mark.parametrize("pool", NO_WORD.values(), ids=NO_WORD)
def test_nothing_is_said_of_a_priority_that_is_not_the_cause(ours, pool):
    found = ours("lab.ann", group("lab", 99), group("big", 99), *pool)
    assert found["reason"] == "pool_full" and "priority" not in found["summary"]
    assert "due" not in (found["no_time_because"] or "")


def test_nor_to_a_whole_group(ours):
    found = ours("lab", group("lab", 99), *ANN, *RIVAL)
    assert found["clear_seconds"] and "priority" not in found["summary"]


@pytest.mark.parametrize(
    ("name", "priority", "told"),
    [("zero", 9000, NO_QUOTA), ("lab", 9000, PRIORITY), ("lab", 500, OVER)],
)
def test_only_the_sentence_that_explains_most_is_given(ours, name, priority, told):
    pool = account(f"{name}.ann", priority, 1, 50) + account(f"{name}.rival", 500, 3, 50)
    summary = ours(f"{name}.ann", *QUOTAS, *pool, waiting(9, "big.rival", running=20))["summary"]
    assert turns_in(summary) == [told] and len(summary.split()) < 70


@pytest.mark.parametrize(
    ("name", "slot", "is_asked"),
    [
        ("lab.ann", claimed(24), True),
        ("lab.ann", free(240), False),
        ("lab.gone", claimed(24), False),
        ("lab", claimed(24), False),
        (None, claimed(24), False),
    ],
)
def test_the_users_ads_are_asked_for_only_for_an_account_that_waits_its_turn(
    reporter, start_collector, name, slot, is_asked
):
    pool = start_collector([slot, FLOW, group("lab", 99), *ANN, *RIVAL])
    flags = "--collector", pool.address, "--print", *(["--group", name] if name else [])
    result = reporter(*flags, "--debug")
    counts = re.findall(r"the Accounting query .* gave (\d+)", result.stderr)
    assert counts == (["1", "2"] if is_asked else ["1"])
    assert ("user priority" in result.stdout) == is_asked and "rival" not in result.stdout


def test_a_failed_query_for_them_is_a_warning(reporter, start_collector):
    pool = start_collector([claimed(24), FLOW, group("lab", 99), *ANN, *RIVAL])
    with Relay(pool.address, cut_after(0, b"Priority")) as relay:
        reading = reporter("--collector", relay.address, "--print", "--group", "lab.ann").reading
    (warning,) = reading["warnings"]
    assert "user priorities failed" in warning and reading["queue"]["ours"]["idle"] == 50
