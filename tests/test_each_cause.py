"""Each row of Causes: every cell, as the record and the screen show it. A new cause gets a case."""

import pytest

import pool_reporter
from support import ads
from support.ads import NOW
from support.answers import ACCOUNT, CAUSES, GROUP, SCHEDD, kind, record_of
from support.waiting import claimed, free, pool_with

FLOW = ads.schedd(running=10, idle=50, **ads.recent(100, 3600))
FULL, ROOM = [claimed(10)], [claimed(10), free(8), free(8, "slot1@b.test")]
CLOSED = [claimed(10), free(99, Start=False)]
NEW = FLOW | {"CondorVersion": "$CondorVersion: 25.11.0 $"}
FAILED = ads.negotiator(NOW, LastNegotiationCycleSubmittersFailed0=f"{ACCOUNT}@x")
OLD = {"LastHeardFrom": NOW - 660}
SCARCE = {"pool_makes_room": False}
AT_OWN_LIMIT = {"at_concurrency_limit": True, "limit_holders": 5}


def ours(cores=1):
    return ads.submitter(f"{ACCOUNT}@x", 10, 50) | {"WeightedIdleJobs": 50 * cores}


TIMED = None
OLD_COUNTS, NO_MATCHES = "its counts are old", "it gets no matches"
NEEDS_MACHINES, NEEDS_OPENING = "it needs machines to open", "it needs a larger opening"
LITTLE_ROOM, NOT_IN_LINE = "few running jobs make room for its jobs", "none of its jobs is in line"


def case(reason, no_time, words, pool, kinds=None, obstacle=None, **more):
    return reason, no_time, words, pool, kinds, obstacle, more


def fits(jobs=50, **more):
    return [kind(jobs, "could_start", None, open_cores=16, **more)]


def never(obstacle, **more):
    return [kind(50, "no_machine", obstacle, **more)]


def unmatched(words, kinds, obstacle, pool=ROOM):
    return case("not_matched", NOT_IN_LINE, words, pool, kinds, obstacle)


CASES = {
    "schedd_stopped": case(
        "schedd_silent",
        OLD_COUNTS,
        f"{SCHEDD} is not advertised",
        [ads.schedd("another"), ours() | {"SubmitterTag": ""}],
    ),
    "schedd_silent": case(
        "schedd_silent",
        OLD_COUNTS,
        "sent no update for 11 minutes",
        [*FULL, FLOW | OLD, ours() | OLD],
    ),
    "negotiator_down": case(
        "negotiator_down",
        NO_MATCHES,
        "no cycle for 15 minutes",
        [*ROOM, ads.negotiator(NOW - 900)],
        fits(),
        "negotiator_down",
    ),
    "negotiation_failed": case(
        "negotiation_failed", NO_MATCHES, f"{SCHEDD} failed to negotiate", [FAILED, ads.schedd()]
    ),
    "schedd_limit": case(
        "schedd_limit", TIMED, "at its limit of running jobs", [FLOW | {"CurbMatchmaking": True}]
    ),
    "quota": case(
        "quota", TIMED, "holds 10 of its 10 cores", [*ROOM, ads.group(GROUP, 10)], fits(), "quota"
    ),
    "ceiling": case(
        "quota",
        "a user is at their ceiling",
        "reached their ceiling",
        [ads.user(f"{ACCOUNT}@x", 9, 10)],
        fits(),
        "ceiling",
    ),
    "concurrency_limit": case(
        "not_matched",
        TIMED,
        "are at a concurrency limit.",
        ROOM,
        fits(5, **AT_OWN_LIMIT),
        "concurrency_limit",
    ),
    "pool_full": case("pool_full", TIMED, "is full (100% of cores", FULL, [kind(50)], "cores"),
    "machines_closed": case(
        "machines_closed", NEEDS_MACHINES, "unavailable (99 of 109 cores)", CLOSED
    ),
    "wider_than_slots": case(
        "too_large", NEEDS_OPENING, "the largest slot has (10)", [*ROOM, ours(11)]
    ),
    "wider_than_opening": case(
        "too_large",
        NEEDS_OPENING,
        "want 9 cores on average, and the largest opening is 8",
        [*ROOM, ours(9)],
    ),
    "not_shown": case("not_matched", TIMED, "do not show (16 free cores)", ROOM),
    "schedd_unread": case("not_matched", TIMED, "could not be read", ROOM, [], unread=[SCHEDD]),
    "not_analyzed": case(
        "not_matched", TIMED, "They were not analyzed.", ROOM, [kind(50, "not_analyzed", None)]
    ),
    "unknown": case(
        "unknown",
        "its reason is unknown",
        "the free cores could not be read",
        ROOM,
        fits(),
        failures={"slots_in_full": "timed out"},
    ),
    "slots_full": case(
        "pool_full", TIMED, "the suitable slots are full", ROOM, [kind(50)], "cores"
    ),
    "in_line_for": case(
        "pool_full", TIMED, "in line for memory", FULL, [kind(50, obstacle="memory")], "memory"
    ),
    "in_line_for_cores": case(
        "too_large", TIMED, "line for 9 cores in", ROOM, [kind(50, cores=9, open_cores=16)], "cores"
    ),
    "fits": case("not_matched", TIMED, "fit a free slot, and have not been matched", ROOM, fits()),
    "retried": case(
        "not_matched",
        "its jobs return to the queue",
        "start and return to the queue",
        ROOM,
        fits(most_starts=2),
        "retried",
    ),
    "scarce": case(
        "pool_full",
        LITTLE_ROOM,
        "wait for a GPU",
        FULL,
        [kind(50, obstacle="gpus", **SCARCE)],
        "gpus",
    ),
    "scarce_cores": case(
        "too_large",
        LITTLE_ROOM,
        "wait for 9 cores in",
        FULL,
        [kind(50, cores=9, **SCARCE)],
        "cores",
    ),
    "slots_closed": case(
        "machines_closed",
        NEEDS_MACHINES,
        "wait for a closed slot to open",
        FULL,
        [kind(50, obstacle="policy", **SCARCE)],
        "policy",
    ),
    "too_early": unmatched(
        "cannot start yet (Requirements on QDate)",
        [kind(50, obstacle="requirements", attributes=("QDate",), is_too_early=True)],
        "requirements",
    ),
    "too_many_cores": case(
        "too_large",
        NOT_IN_LINE,
        "over 10 cores",
        FULL,
        never("cores", cores=11, most_on_offer=10),
        "cores",
    ),
    "too_much": unmatched(
        "over 2,000 MiB of memory; one with enough is ruled out by Site",
        never("memory", most_on_offer=2000, attributes=("Site",)),
        "memory",
    ),
    "requirements": unmatched(
        "meets their Requirements on Arch",
        never("requirements", attributes=("Arch",)),
        "requirements",
    ),
    "refused": unmatched(
        "refuses them, because of Project", never("policy", attributes=("Project",)), "policy"
    ),
    "all_closed": case(
        "machines_closed", NOT_IN_LINE, "now is closed", ROOM, never("policy"), "policy"
    ),
    "deferred": unmatched("are deferred", [kind(50, "not_analyzed", "deferred")], "deferred"),
    "not_offered": unmatched(
        "are not offered",
        [kind(50, "not_analyzed", "not_offered", is_offered=False)],
        "not_offered",
    ),
    "bad_request": unmatched(
        "no valid number for RequestDisk",
        [kind(50, "not_analyzed", "bad_request", attributes=("RequestDisk",))],
        "bad_request",
    ),
    "bad_expression": unmatched(
        "nested too deep", [kind(50, "not_analyzed", "bad_expression")], "bad_expression"
    ),
    "set_aside": unmatched(
        "not analyzed (no estimate)", [kind(50, "not_analyzed", None, is_offered=False)], None
    ),
    "others_limit": unmatched(
        "at a concurrency limit (no", fits(at_concurrency_limit=True), "concurrency_limit"
    ),
    "behind_stuck": unmatched(
        "50 are probably stuck behind jobs that cannot start now; hold or remove those",
        [*fits(cluster=2), kind(20, "not_analyzed", "deferred")],
        "behind",
        [*ROOM, NEW],
    ),
    "behind_waiting": unmatched(
        "50 are probably stuck behind jobs that lack room; give them a higher priority",
        [*fits(cluster=2), kind(20, obstacle="requirements", is_too_early=True)],
        "behind",
        [*ROOM, NEW],
    ),
}


def change(monkeypatch, name, **cells):
    changed = CAUSES[name]._replace(**cells)
    monkeypatch.setattr(pool_reporter.Causes, name, changed)
    if changed.obstacle:
        monkeypatch.setitem(pool_reporter.CAUSE_OF_OBSTACLE, changed.obstacle, changed)


def queue_of(name, kinds=None):
    _, _, _, pool, usual_kinds, _, more = CASES[name]
    types = {ad["MyType"] for ad in pool}
    usual = [ad for ad in (FLOW, ours()) if ad["MyType"] not in types]
    return record_of(pool_with(*usual, *pool), kinds or usual_kinds, **more)["reading"]["queue"]


@pytest.mark.parametrize("name", CAUSES)
def test_a_cause(name, monkeypatch):
    reason, no_time, words, _, kinds, obstacle, _ = CASES[name]
    queue = queue_of(name)
    found = queue["ours"]
    assert (found["reason"], found["no_time_because"]) == (reason, no_time)
    assert words in found["summary"] and bool(found["clear_seconds"]) == (no_time is TIMED)
    if kinds:
        row = queue["analysis"]["causes"][0]
        assert (row["reason"], row["obstacle"]) == (reason, obstacle)
        assert row["clear_seconds"] == found["clear_seconds"]

    cause = CAUSES[name]
    change(monkeypatch, name, words=f"{cause.words} HERE")
    assert "HERE" in queue_of(name)["ours"]["summary"], "the case has another cause"


@pytest.mark.parametrize("name", CAUSES)
def test_only_the_table_says_whether_a_cause_allows_a_time(name, monkeypatch):
    def outcome():
        if name.startswith("behind"):  # those ahead have no time either, so put some in line
            in_line = kind(5, cluster=3, can_reuse_claim=True)
            queue = queue_of(name, [*CASES[name][4], in_line])
            return queue["analysis"]["causes"][0]["clear_seconds"]
        return queue_of(name)["ours"]["no_time_because"]

    before, cause = outcome(), CAUSES[name]
    can_be_timed = cause.no_time and not name.startswith("scarce")  # such jobs are in no line
    other = pool_reporter.TIMED if can_be_timed else pool_reporter.NoTime.old_counts
    change(monkeypatch, name, no_time=other)
    assert outcome() != before


def lacking(*obstacles, **more):
    return [kind(25, obstacle=obstacle, **more) for obstacle in obstacles]


def named(verdict, obstacle, **more):
    return [kind(25, verdict, obstacle, attributes=(name,), **more) for name in "AB"]


def sized(obstacle):
    return [kind(25, "no_machine", obstacle, cores=99, most_on_offer=most) for most in (4, 8)]


UNLIKE = lacking("memory", "gpus")
TWO_NEEDS = {  # two kinds with this cause that lack different things, and how many rows they make
    **dict.fromkeys(["schedd_stopped", "schedd_silent", "negotiator_down"], (UNLIKE, 1)),
    **dict.fromkeys(["negotiation_failed", "schedd_limit", "quota", "ceiling"], (UNLIKE, 1)),
    **dict.fromkeys(["machines_closed", "unknown"], (UNLIKE, 1)),
    **dict.fromkeys(["pool_full", "slots_full"], ([kind(25), kind(25, cores=2)], 1)),
    "concurrency_limit": (lacking("memory", "gpus", **AT_OWN_LIMIT), 1),
    "others_limit": (lacking("memory", "gpus", at_concurrency_limit=True), 1),
    "in_line_for": (UNLIKE, 2),
    "in_line_for_cores": ([kind(25, cores=cores, open_cores=16) for cores in (9, 10)], 2),
    "scarce": (lacking("memory", "gpus", **SCARCE), 2),
    "scarce_cores": ([kind(25, cores=cores, **SCARCE) for cores in (9, 10)], 2),
    "too_early": (named("no_room", "requirements", is_too_early=True), 2),
    "too_many_cores": (sized("cores"), 2),
    "too_much": (sized("memory"), 2),
    "requirements": (named("no_machine", "requirements"), 2),
    "refused": (named("no_machine", "policy"), 2),
    "bad_request": (named("not_analyzed", "bad_request"), 2),
}


@pytest.mark.parametrize("name", TWO_NEEDS)
def test_which_jobs_are_counted_together(name):
    kinds, rows = TWO_NEEDS[name]
    queue = queue_of(name, [k._replace(job_id=(number, 0)) for number, k in enumerate(kinds)])
    assert [row["jobs"] for row in queue["analysis"]["causes"]] == [50 // rows] * rows
    own = CASES[name][5] if CASES[name][5] in ("concurrency_limit", "ceiling") else None
    assert queue["analysis"]["causes"][0]["obstacle"] == (own or kinds[0].match.obstacle)
    assert queue["ours"]["summary"].count(". 25 ") == (2 if rows == 2 else 0)


@pytest.mark.parametrize("name", ["behind_stuck", "behind_waiting"])
def test_jobs_that_are_behind_are_one_row_with_no_time_though_others_have_one(name):
    behind, ahead = CASES[name][4]
    more = kind(9, obstacle="gpus", cluster=4), kind(5, cluster=3, can_reuse_claim=True)
    rows = queue_of(name, [behind, ahead, *more])["analysis"]["causes"]
    assert (rows[0]["obstacle"], rows[0]["clear_seconds"]) == ("behind", None)
    assert rows[0]["jobs"] == (59 if name == "behind_stuck" else 50)
    assert rows[-1]["clear_seconds"]


MISTAKES = "too_many_cores too_much requirements refused all_closed bad_request bad_expression"


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[4]])
def test_a_job_is_named_only_for_a_mistake(name):
    assert ("(job 1.0 on" in queue_of(name)["ours"]["summary"]) == (name in MISTAKES.split())


@pytest.mark.parametrize("name", ["bad_request", "behind_stuck", "behind_waiting"])
def test_a_cure_outlasts_the_causes_of_more_jobs(name):
    kinds = [few._replace(jobs=min(few.jobs, 20)) for few in CASES[name][4]]
    kinds.append(kind(5, cluster=3, can_reuse_claim=True))
    for number in range(4, 11):
        attributes = tuple(f"{letter}{number}".ljust(40, "x") for letter in "ABC")
        kinds.append(kind(99, "no_machine", "policy", cluster=number, attributes=attributes))
    summary = queue_of(name, kinds)["ours"]["summary"]
    assert CASES[name][2].removeprefix("50") in summary and "for other causes" in summary


def test_scarce_jobs_under_a_quota_have_no_time_beside_those_in_line():
    kinds = [kind(50), kind(5, obstacle="gpus", cluster=2, **SCARCE)]
    for order in kinds, kinds[::-1]:
        rows = queue_of("quota", order)["analysis"]["kinds"]
        assert [(r["reason"], r["clear_seconds"]) for r in rows] == [
            ("quota", 1800),
            ("quota", None),
        ]


def test_a_kind_that_was_not_judged_is_not_told_a_barrier_as_a_fact():
    behind, ahead = CASES["behind_stuck"][4]
    unjudged = kind(behind.jobs, "not_analyzed", None, cluster=2)
    summary = queue_of("behind_stuck", [unjudged, ahead])["ours"]["summary"]
    assert "50 were not analyzed (no estimate)" in summary and "stuck" not in summary


def test_a_ceilings_row_has_the_paragraphs_word():
    (row,) = queue_of("ceiling")["analysis"]["causes"]
    assert pool_reporter.cause_text(row) == "ceiling"


def test_a_closed_slot_is_the_need_and_is_not_told_twice():
    assert "also" not in queue_of("slots_closed")["ours"]["summary"]


def test_jobs_that_lack_the_same_are_apart_if_their_causes_differ():
    limited = ads.schedd("b", running=2, CurbMatchmaking=True), ours() | {"ScheddName": "b"}
    kinds = [kind(50), kind(5, schedd="b")]
    record = record_of(pool_with(*FULL, FLOW, ours(), *limited), kinds)
    rows = record["reading"]["queue"]["analysis"]["causes"]
    assert [(row["jobs"], row["reason"]) for row in rows] == [
        (50, "pool_full"),
        (5, "schedd_limit"),
    ]
    assert "5  schedd limit (1.0 on b," in pool_reporter.as_text(record)


def test_a_ceiling_leaves_no_time_though_an_earlier_cause_is_named():
    pool = *FULL, FLOW | {"CurbMatchmaking": True}, ours(), ads.user(f"{ACCOUNT}@x", 9, 10)
    found = record_of(pool_with(*pool))["reading"]["queue"]["ours"]
    assert (found["reason"], found["no_time_because"]) == ("schedd_limit", CASES["ceiling"][1])


@pytest.mark.parametrize("kinds", [None, [kind(50)]], ids=["counted", "recounted"])
def test_what_is_read_from_a_submitters_ad_reaches_the_decision(kinds, monkeypatch):
    """As when a cause is added by the manual's recipe."""
    read = pool_reporter.Submitter.__init__

    def read_one_more(submitter, ad):
        read(submitter, ad)
        submitter.is_capped = ad.flag("Capped")

    def cause_beside_slots(waiting, _evidence):
        return pool_reporter.Causes.schedd_limit if waiting.submitter.is_capped else None

    monkeypatch.setattr(pool_reporter.Submitter, "__init__", read_one_more)
    monkeypatch.setattr(pool_reporter, "cause_beside_slots", cause_beside_slots)
    queue = record_of(pool_with(*FULL, FLOW, ours() | {"Capped": True}), kinds)["reading"]["queue"]
    assert queue["ours"]["reason"] == "schedd_limit"


NEAREST = {  # three jobs, and the reason that they give beside fifty others
    "in line": (kind(3), kind(50, "not_analyzed", None, cluster=2), "pool_full"),
    "not analyzed": (kind(3, "not_analyzed", None), kind(50, cluster=2, **SCARCE), "not_matched"),
    "scarce": (kind(3, **SCARCE), kind(50, "not_analyzed", "deferred", cluster=2), "pool_full"),
}


def answer(pool, kinds):
    return record_of(pool_with(*pool, FLOW, ours()), kinds)["reading"]["queue"]["ours"]


@pytest.mark.parametrize(("few", "many", "reason"), NEAREST.values(), ids=NEAREST)
def test_the_jobs_that_are_nearest_to_starting_lead(few, many, reason):
    found = answer(ROOM, [many, few])
    assert found["reason"] == reason and "1 minute. 3 " in found["summary"]


def test_a_group_with_slots_of_its_own_is_not_told_of_a_full_pool():
    own = kind(50, group_makes_room=True, **SCARCE)
    assert "because the suitable slots are full" in answer(FULL, [own])["summary"]


@pytest.mark.parametrize(("jobs", "reason"), [(1, "not_matched"), (2, "pool_full")])
def test_jobs_that_all_fit_the_few_open_cores_are_not_held_back(jobs, reason):
    others = ads.submitter("group_b.u@x", idle=500)
    kinds = [kind(jobs, "could_start", None, open_cores=1)]
    assert answer([claimed(99), free(99), others], kinds)["reason"] == reason
