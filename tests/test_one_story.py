"""On generated pools and mixes of jobs, the paragraph, the reason and the rows agree."""

import json
import re
from collections import Counter
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

import pool_reporter
from support import ads
from support.ads import NOW
from support.answers import kind, record_of
from support.waiting import claimed, free

# Written out here, so that a wrong row of the module's table does not agree with itself.
REASON_OF_WORDS = {
    "sent no update|is not advertised, and may": "schedd_silent",
    "reported no cycle": "negotiator_down",
    "failed to negotiate": "negotiation_failed",
    "limit of running jobs": "schedd_limit",
    "its quota|their ceiling": "quota",
    "closed slot|now is closed|draining or unavailable": "machines_closed",
    r"cores in one slot|largest (slot|opening)|has over \d+ cores": "too_large",
    "(is|are) full|for (a GPU|memory|a slot|a core)": "pool_full",
    "": "not_matched",
}
OBSTACLE_OF_WORDS = {
    "fits? a free slot": {None},
    "for a GPU": {"gpus"},
    "for memory|MiB of memory": {"memory"},
    "the pool is full": {"cores", "pool_full", None},
    "Requirements": {"requirements"},
    "stuck behind": {"behind"},
    "concurrency limit": {"concurrency_limit"},
}
ROW_OF_WORDS = {  # how the screen's row begins, for the jobs that the paragraph says this of
    "sent no update|is not advertised, and may": "schedd silent",
    "reported no cycle": "negotiator down",
    "failed to negotiate": "negotiation failed",
    "limit of running jobs": "schedd limit",
    "its quota": "quota",
    "their ceiling": "ceiling",
    "now is closed": "cannot start: machines closed",
    "closed slot|draining or unavailable": "machines closed",
    "largest (slot|opening)": "too large",
    "cannot start yet": "cannot start yet",
    "cannot start:": "cannot start: (?!machines)",
    "stuck behind": "behind",
    "concurrency limit": "concurrency limit",
    "deferred": "deferred",
    "not offered": "not offered",
    "return": "retried",
    "no valid number": "bad request on",
    "nested too deep": "bad expression",
    "not analyzed": "not analyzed",
    "a free slot": "fit a free slot",
    "for a GPU": "wait for room: gpus",
    "for memory": "wait for room: memory",
    "the Requirements": "wait for room: requirements on",
    "a slot's policy": "wait for room: policy on",
    "cores in one slot|a core in": "wait for room: cores",
    "(is|are) full": r"wait for room(: cores)?(;| \()",
}
CAUSE = re.compile(
    r"(?:^|\. )(?:Another )?(It|They|[\d,]+)(?: more| jobs?| of them)?"
    r" ((?:waits? (?:for|because)|is|are|was|were|fits?|cannot|has|have|starts? and)"
    r" (?!held)(?:(?!\. ).)*)"
)


def made_up_match(pick, name):
    attributes = tuple(name(letter, 40) for letter in "ABC"[: pick([1, 3])])
    room = pick([{}, {}, {"pool_makes_room": None}, {"pool_makes_room": False}])
    room = pick([room, room, {"pool_makes_room": False, "group_makes_room": True}])
    room |= {"open_cores": pick([0, 2, 16])}
    named = pick([{"obstacle": o, "attributes": attributes} for o in ("requirements", "policy")])
    never = {"verdict": "no_machine"}
    return pick(
        [
            room,
            room | {"cores": 8},
            room | {"obstacle": pick(["gpus", "memory", "policy"])},
            room | named,
            room | {"verdict": "could_start", "obstacle": None},
            room | {"at_concurrency_limit": True, "limit_holders": pick([0, 6])},
            named | {"is_too_early": True},
            never | pick([named, {"obstacle": "policy"}]),
            never | {"cores": 99, "most_on_offer": 8},
            never | {"obstacle": "memory", "most_on_offer": 9, "attributes": attributes},
            {"verdict": "not_analyzed", "obstacle": pick([None, "deferred"])},
            {"verdict": "not_analyzed", "obstacle": pick(["bad_request", "bad_expression"])}
            | {"attributes": attributes},
            room | {"verdict": "could_start", "obstacle": None, "most_starts": 3},
            {"verdict": "not_analyzed", "obstacle": "not_offered", "is_offered": False},
        ]
    )


def made_up_case(random):
    pick, is_long = random.choice, random.random() < 0.4

    def name(start, length):
        return start.ljust(length, "x") if is_long else start

    def rarely(value, otherwise):
        return value if random.random() < 0.08 else otherwise

    top = name("lab", 200)
    groups, schedds = [top, f"{top}.a", name("sim", 200)], [name(s, 200) for s in ("s1", "s2")]
    accounts = [f"{group}.secret{n}" for group in groups for n in range(2)]
    failed = {"LastNegotiationCycleSubmittersFailed0": rarely(f"{accounts[0]}@x", "")}
    pool = [claimed(pick([1, 8]), f"slot{n}@busy.test") for n in range(20)]
    pool += [free(pick([0, 2, 16])), rarely(free(999, "a@b", Start=False), free(0, "a@b"))]
    pool += [ads.negotiator(NOW - rarely(900, 0), **failed)]
    pool += [ads.user(f"{accounts[0]}@x", rarely(0, -1), 5)]
    date = {"LastHeardFrom": pool[-2]["LastNegotiationCycleEnd0"]}
    pool += [ads.group(g, pick([5, 99]), pick(["no", "byquota"]), **date) for g in groups]
    kinds = []
    for schedd in schedds:
        heard = {"LastHeardFrom": NOW - rarely(700, 0)}
        knobs = {"CurbMatchmaking": rarely(True, False), "CondorVersion": pick(["24.0", "25.11"])}
        pool.append(ads.schedd(schedd, **ads.recent(pick([0, 5, 90, 90])), **knobs, **heard))
        for account in random.sample(accounts, pick([1, 1, 3])):
            sizes = [pick([1, 3, 25, 4000]) for _ in range(pick([0, 1, 1, 2, 9]))]
            for jobs in sizes:
                found = made_up_match(pick, name)
                kinds.append(
                    kind(jobs, cluster=len(kinds), schedd=schedd, account=account, **found)
                )
            counts = pick([0, 6, 6]), sum(sizes), pick([1, 1, 12]), schedd
            pool.append(ads.submitter(f"{account}@x", *counts) | heard | {"HeldJobs": pick([0, 7])})
            for n in range(min(counts[0], 4)):
                job = {"AccountingGroup": f"{account}@x", "JobStart": NOW - 300 * n}
                pool.append(claimed(1, f"slot{len(pool)}@young.test", **job))
    group = pick([None, top, top, accounts[0]])
    return pool, pick([None, kinds, kinds, kinds]), group, rarely(schedds[:1], [])


def causes_in(summary, jobs):
    """Each sentence that gives a cause, as its number of jobs and its words."""
    found = CAUSE.findall(summary)
    return [(jobs if n in ("It", "They") else int(n.replace(",", "")), w) for n, w in found]


def first_match(table, words):
    return next((value for pattern, value in table.items() if re.search(pattern, words)), None)


def check_paragraph(summary, jobs, reason):
    assert len(json.dumps(summary)) <= 602
    causes = causes_in(summary, jobs)
    assert sum(count for count, _ in causes) == jobs, summary
    if jobs and reason:
        assert first_match(REASON_OF_WORDS, causes[0][1]) == reason, summary
    return causes


def check_rows(analysis, causes, has_time):
    rows, kinds = analysis["causes"], analysis["kinds"]
    if analysis["causes_other"]:
        return
    assert sum(row["jobs"] for row in rows) == analysis["jobs"]
    assert has_time == any(row["clear_seconds"] for row in rows)
    for count, words in causes:
        if obstacles := first_match(OBSTACLE_OF_WORDS, words):
            assert count <= sum(row["jobs"] for row in rows if row["obstacle"] in obstacles), words
    # A row says "fit a free slot" only if nothing else is said to hold those jobs back.
    unhindered = (r for r in rows if (r["verdict"], r["obstacle"]) == ("could_start", None))
    told = (count for count, words in causes if re.search("a free slot|other cause", words))
    assert sum(row["jobs"] for row in unhindered) <= sum(told)
    times = {(row["group"], row["clear_seconds"]) for row in rows}
    assert {(row["group"], row["clear_seconds"]) for row in kinds} <= times


def check_screen(analysis, causes):
    """The jobs that a sentence tells of are in rows that say the same, and have its reason."""
    lines = [text for _, text in pool_reporter.causes_panel(analysis).facts]
    told, shown = Counter(), Counter()
    for count, words in causes:
        if "other cause" not in words:
            told[first_match(ROW_OF_WORDS, words), first_match(REASON_OF_WORDS, words)] += count
    for pattern, reason in told:
        for row, line in zip(analysis["causes"], lines):
            if re.match(pattern, line) and row["reason"] == reason:
                shown[pattern, reason] += row["jobs"]
    assert all(shown[key] >= count for key, count in told.items()), (causes, lines)


def test_the_parts_of_the_answer_agree():
    seen = Counter()

    @settings(max_examples=1500)
    @given(st.integers().map(Random))
    def check(random):
        pool, kinds, group, unread = made_up_case(random)
        record = record_of(pool, kinds, group, unread)
        queue = record["reading"]["queue"]
        wait, ours, analysis = queue["wait"], queue.get("ours"), queue.get("analysis")
        assert "secret" not in json.dumps(record).replace("secret0", "" if group else "secret")
        check_paragraph(wait["summary"], wait["jobs"], None if analysis else wait["reason"])

        if ours:
            summary, jobs = ours["summary"].partition(": ")[2], ours["idle"]
        else:
            summary, jobs = (analysis or wait)["summary"], wait["jobs"]
        causes = check_paragraph(summary, jobs, ours and ours["reason"])
        times = re.findall(r"starts? in about ([\d.,]+ \w+)", summary)
        if ours and ours["clear_seconds"]:
            assert times == [pool_reporter.duration(ours["clear_seconds"])]
        if ours and jobs:
            assert bool(ours["clear_seconds"]) != bool(ours["no_time_because"])
        if ours and ours["reason"] != "nothing_waiting":
            seen[ours["reason"]] += 1
        if not ours:
            assert bool(times) == any(row["clear_seconds"] for row in queue["busiest"])
        if analysis and analysis.get("causes") and not unread:
            check_rows(analysis, causes, bool(times))
            if not analysis["causes_other"]:
                check_screen(analysis, causes)
            check_table(wait["groups"], analysis)
        seen["cut short"] += "for other causes" in summary
        seen["timed"] += bool(times)

    check()
    assert min(seen.values()) >= 3 and len(seen) == len(pool_reporter.REASONS) + 2, seen


def check_table(groups, analysis):
    """A group's time in the table is that of its rows."""
    for group in groups:
        rows = [
            r for r in analysis["causes"] if r["group"] == pool_reporter.short_name(group["name"])
        ]
        if rows and not analysis["causes_other"]:
            assert group["clear_seconds"] == max(row["clear_seconds"] or 0 for row in rows) or (
                group["clear_seconds"] is None and not any(row["clear_seconds"] for row in rows)
            )
