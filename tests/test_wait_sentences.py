"""The summary says what the ads show, and no more."""

import json
from pathlib import Path

import pytest

from support import ads
from support.waiting import claimed, free, own_schedd, pool_with, waiting

KNOWN = Path(__file__).with_name("pools") / "groups"
ODDITIES = {
    "gpus-all-claimed": "All GPUs are claimed.",
    "claimed-idle": "Claimed cores are idle (4 of 4).",
    "flapping": "Jobs start only to return to the queue (30 times lately).",
    "never-fits": "The largest slot in the pool has 4 cores, too few for 2 jobs.",
    "ceiling": "the group has a user at a ceiling",
    "memory-bound": "(38% of cores claimed, 96% of memory claimed)",
    "shared-schedd-no-ages": "shares a schedd, and the ages of its running jobs are not known",
}


@pytest.fixture
def summary(read_ads):
    return lambda pool: read_ads(pool)["queue"]["wait"]["summary"]


def test_groups_that_differ_each_get_their_own_answer(summary):
    assert summary((KNOWN / "starving.ads").read_text()) == (
        "103 jobs wait, 97 of them because the pool is full (96% of cores claimed)."
        " At the recent rate, atlas's 95 jobs would clear in about 4 minutes."
        " lsst's 6 jobs wait because a job wants 8 cores, and the largest opening is 2."
        " There is no estimate for those jobs: the group runs nothing."
    )


@pytest.mark.parametrize(("name", "words"), ODDITIES.items(), ids=ODDITIES)
def test_what_else_the_ads_show_is_mentioned(summary, name, words):
    assert words in summary((KNOWN / f"{name}.ads").read_text())


def test_a_pool_that_is_only_full_has_nothing_else_to_mention(summary):
    slots = claimed(3, GPUs=1), claimed(1, "slot2@h.test", Activity="Idle"), free(0, GPUs=1)
    flow = own_schedd("group_a", 3, 50, 100, RecentJobsShouldRequeue=50)
    assert summary(pool_with(*slots, *flow)) == (
        "50 jobs wait because the pool is full (100% of cores claimed)."
        " At the recent rate, those jobs would clear in about 1 hour."
    )


def test_long_names_cost_whole_sentences(summary):
    pool = [free(8, GPUs=0), claimed(1, GPUs=1, Activity="Idle")]
    for name in ("group_" + letter * 300 for letter in "ab"):
        pool += [ads.group(name, 0), waiting(name=f"{name}.u", at=name, cores=99)]
    text = summary(pool_with(*pool))
    assert text.endswith(".") and 400 < len(json.dumps(text)) <= 602
