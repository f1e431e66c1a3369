"""The verdicts of --analyze, for a real schedd's jobs and made-up slots."""

import time

import pytest

from support import ads
from support.ads import Expr
from support.analysis import (
    COULD_START,
    UNJUDGED,
    analyze,
    causes,
    machine,
    on,
    ours,
    submit_cases,
    verdicts,
)
from support.daemons import SCHEDD


def test_only_what_the_negotiator_would_add_is_skipped(check):
    slots = machine("group", Start=Expr('SubmitterGroup == "group_sphenix"'))
    slots += machine("prio", Start=Expr("TARGET.SubmittorPrio < 600"))
    slots += machine("map", Start=Expr('userMap("allowed", Owner) == "yes"'))
    slots += machine("shut", Start=False) + machine("open")
    cases = {
        "the slot's group": (on("group"), *COULD_START),
        "the slot's priority": (on("prio"), *COULD_START),
        "the slot's map": (on("map"), *COULD_START),
        "the job is still judged": (on("group", "TARGET.Rare"), "no_machine", "requirements"),
        "the job's priority": (
            on("open", "SubmitterUserPrio < 600", request_memory=16000),
            *COULD_START,
        ),
        "the slot is still judged": (
            {"MY.Requirements": "SubmitterUserPrio < 600", "request_cpus": 9},
            *("no_machine", "cores"),
        ),
        "the negotiator's own": (on("open", 'NegotiatorMatchExprPool =?= "here"'), *COULD_START),
    }
    check([*slots, *machine("large", 9, Start=False)], cases)


def test_what_a_slots_own_jobs_change_is_not_held_against_the_job(check):
    slots = machine("few", 8, [{}], Start=Expr("NumDynamicSlots < 1"))
    slots += machine("empty", 8, Start=Expr("NumDynamicSlots > 5"))
    slots += machine("rest", 8, [{"Cpus": 6}], Start=Expr("Cpus < 8 || RequestCpus == 8"))
    slots += [ads.slot("slot1@matched.test", State="Matched", Requirements=False)]
    cases = {
        "a limit on jobs": (on("few"), "no_room", "policy"),
        "only the rest of a machine": (on("rest"), "could_start", "machines_closed"),
        "just matched": (on("matched"), "no_room", "cores"),
        "refused though empty": (on("empty"), "no_machine", "policy"),
    }
    check(slots, cases)


def test_a_job_that_wants_a_quiet_machine_may_get_one(check):
    job = on("a", "TARGET.TotalLoadAvg < 1")
    check(machine("a", 8, [{}], TotalLoadAvg=9.0), {"quiet": (job, "no_room", "requirements")})


def test_silent_offline_and_dynamic_slots_take_no_job(check):
    slots = machine("silent", LastHeardFrom=int(time.time()) - 700) + machine("off", Offline=True)
    slots += [ads.slot("slot1_1@child.test", DynamicSlot=True), *machine("open")]
    cases = {name: (on(name), "no_machine", "requirements") for name in ("silent", "off", "child")}
    check(slots, cases | {"open": (on("open"), *COULD_START)})


def test_sizes_at_their_edges_and_the_slots_that_are_counted(check):
    slots = machine("a", 8, [{"Cpus": 2, "Memory": 4000}]) + machine("b", 8)
    slots += [ads.slot(f"slot{n}@static.test", Cpus=6, Memory=12000) for n in range(3)]
    anywhere = {"MY.Requirements": "TARGET.Memory >= RequestMemory"}
    cases = {
        "just fits now": (anywhere | {"request_cpus": 6, "request_memory": 12000}, *COULD_START),
        "fits the empty one": (anywhere | {"request_memory": 12001}, *COULD_START),
        "just fits if empty": (on("a", request_cpus=8, request_memory=16000), "no_room", "cores"),
        "one more": (anywhere | {"request_memory": 16001}, "no_machine", "memory"),
        "all that is left": (on("a", request_memory="TARGET.Memory"), *COULD_START),
    }
    rows = check(slots, cases).values()
    counts = [(row["slots"], row["slots_with_room"]) for row in rows]
    assert counts == [(5, 5), (2, 1), (1, 0), (0, 0), (1, 1)]
    assert [row["memory_mib"] for row in rows] == [12000, 12001, 16000, 16001, None]


def test_a_static_slots_size_counts_only_where_an_expression_tests_it(check):
    limits = Expr("Cpus >= TARGET.RequestCpus")
    policies = {
        "open": {"Requirements": True},
        "limits": {"Requirements": Expr("WithinResourceLimits"), "WithinResourceLimits": limits},
        "start": {"Requirements": Expr("Start"), "Start": Expr("TARGET.RequestCpus <= MY.Cpus")},
    }
    slots = [ads.slot(f"slot1@{name}.test", **policy) for name, policy in policies.items()]
    too_wide = "no_machine", "cores"
    cases = {
        "neither": (on("open", request_cpus=4, request_gpus=1, request_disk=10**9), *COULD_START),
        "another size": (on("open", "TARGET.Disk >= RequestDisk", request_cpus=4), *COULD_START),
        "the job": (on("open", "TARGET.Cpus >= RequestCpus", request_cpus=4), *too_wide),
        "its limits": (on("limits", request_cpus=4), *too_wide),
        "its policy": (on("start", request_cpus=4), *too_wide),
    }
    check(slots, cases)


def test_an_odd_job_is_not_analyzed_and_costs_nothing_else(check):
    cases = {
        "an error": ({"MY.Requirements": '"a" + 1 > 0'}, *UNJUDGED),
        "a new function": ({"MY.Requirements": "notYetInvented(Cpus)"}, *UNJUDGED),
        "a circle": ({"MY.Requirements": "A", "+A": "B", "+B": "A"}, *UNJUDGED),
        "words for a size": (
            on("a", **{"MY.RequestMemory": '"lots"'}),
            "not_analyzed",
            "bad_request",
        ),
        "a negative size": (on("a", **{"MY.RequestDisk": -1}), "not_analyzed", "bad_request"),
        "odd names": (
            on("a", "('a b' ?: TARGET.No.Such ?: true)", **{"+Note": '"Zü\\\\"x"'}),
            *COULD_START,
        ),
        "plain": (on("a"), *COULD_START),
    }
    assert check(machine("a"), cases)["an error"]["slots"] is None


def test_an_odd_slot_costs_no_other_slot(start_collector):
    slots = machine("bytes", Requirements=b"Z\xfcrich") + machine("a")
    slots += [ads.slot("slot1@odd.test", Cpus=Expr("Cpus"), Memory="much", State=7)]
    cases = {name: (on(name),) for name in ("a", "odd", "bytes")}
    pool = start_collector(slots)
    pool.start_schedd()
    clusters = submit_cases(pool, cases)
    found = verdicts(ads.without(analyze(pool), "warnings"), clusters)
    assert found == {"a": COULD_START, "odd": ("no_room", "cores"), "bytes": UNJUDGED}


def test_a_parallel_job_is_not_analyzed(start_collector):
    pool = start_collector(machine("a"))
    pool.start_schedd()
    clusters = submit_cases(pool, {"plain": (on("a"),)})
    clusters["parallel"] = pool.submit(SCHEDD, universe="parallel", machine_count=99, **on("a"))
    found = verdicts(analyze(pool, group=None), clusters)
    assert found == {"plain": COULD_START, "parallel": UNJUDGED}


def test_with_no_current_slot_no_job_is_blamed_and_a_warning_says_why(start_collector, queue):
    queue.add(2, request_cpus=99)
    reading = analyze(start_collector([*machine("a", Offline=True), queue.ad, ours(2)]))
    assert causes(reading) == [(2, *UNJUDGED, None)]
    (warning,) = reading["warnings"]
    assert warning.startswith("cannot analyze 2 jobs") and "may have just restarted" in warning


def test_a_function_whose_value_is_another_here_is_excused(check):
    slots = machine("a") + machine("dice", Start=Expr("random(1000000) == 0"))
    cases = {
        "random": (on("a", "random(1000000) == 0"), *COULD_START),
        "the slot's random": (on("dice"), *COULD_START),
        "eval": (on("a", 'eval("TARGET.Flavour") == "x"'), *COULD_START),
        "not the other clauses": (on("a", 'eval("A") && HAS_X'), "no_machine", "requirements"),
    }
    check(slots, cases)


def test_an_attribute_that_is_read_by_subscript_or_quoted_is_excused(check):
    slots = machine("a", Flavour="x", Indirect=Expr('MY["Flavour"]'))
    slots += machine("b", Flavour="x", Start=Expr('MY[strcat("Fla", "vour")] == "x"'))
    limits = Expr('TARGET["Catalog"] =!= 1 && TARGET.RequestFpgas =?= undefined')  # as in 25.x
    slots += machine("c", Start=Expr("Banned =!= true"), WithinResourceLimits=limits)
    cases = {
        "the job's": (on("a", 'TARGET["Flavour"] == "x"'), *COULD_START),
        "the slot's": (on("b"), *COULD_START),
        "through the slot": (on("a", 'TARGET.Indirect == "x"'), *COULD_START),
        "through the job": (on("a", 'S["Flavour"] == "x"', **{"+S": "TARGET"}), *COULD_START),
        "not the rest of a policy": (on("c", **{"+Banned": True}), "no_machine", "policy"),
        "nor of its limits": (on("c", **{"+RequestFpgas": 1}), "no_machine", "policy"),
        "a list's": (on("a", 'split("p q")[0] == "x"'), "no_machine", "requirements"),
    }
    check(slots, cases)


def test_a_word_in_a_string_is_no_attribute(check):
    slots = machine("a", 8, [{}], Start=Expr('TARGET.Site =?= "Iowa-State"'))
    slots += machine("b", 8, [{}], Path="a\\1")
    cases = {
        "the slot's": (on("a"), "no_machine", "policy"),
        "the job's": (on("b", 'Name == "Iowa-State eval("'), "no_machine", "requirements"),
        "its && and brackets": (on("b", '") && (" != "\\" && ("'), *COULD_START),
        "its escapes": (on("b", r'regexp("^\w\W\d$", Path) && "ü" != "u"'), *COULD_START),
    }
    check(slots, cases)


def test_whatever_in_a_job_refers_to_the_slot_is_fetched(check):
    slots = machine("a", TotalMemory=16000) + machine("b", Tier=2, Start=Expr("TARGET.Fits"))
    cases = {
        "a request": (on("a", request_memory="TARGET.TotalMemory / 4"), *COULD_START),
        "one with a default": (on("a", request_memory="TotalMemory ?: 99999"), *COULD_START),
        "one by name": (
            on("a", request_memory="M", **{"+M": "TARGET.TotalMemory ?: 99999"}),
            *COULD_START,
        ),
        "what the policy asks": (on("b", **{"+Fits": "TARGET.Tier == 2"}), *COULD_START),
        "still too much": (
            on("a", "TARGET.Memory >= RequestMemory", request_memory="TARGET.TotalMemory * 2"),
            *("no_machine", "requirements"),
        ),
    }
    check(slots, cases)


def test_a_job_that_is_deferred_or_not_offered_is_not_blamed(check):
    def later(seconds):
        return int(time.time()) + seconds

    own = {"MY.Requirements": "false"}
    deferred, not_offered = ("not_analyzed", "deferred"), ("not_analyzed", "not_offered")
    cases = {
        "for years": (own | {"deferral_time": later(10**8)}, *deferred),
        "cron": (own | {"cron_day_of_month": 29, "cron_month": 2}, *deferred),
        "past its schedd's interval": (own | {"+DeferralTime": "ServerTime + 303"}, *deferred),
        "within it": ({"+DeferralTime": "ServerTime + 9", "MY.ScheddInterval": 9}, *COULD_START),
        "past a short one": (
            own | {"+DeferralTime": "ServerTime + 10", "MY.ScheddInterval": 9},
            *deferred,
        ),
        "being prepared": (
            {"deferral_time": later(9000), "deferral_prep_time": 9000},
            *COULD_START,
        ),
        "cooling down": ({"+JobCoolDownExpiration": later(9000)}, *deferred),
        "cooled down": ({"+JobCoolDownExpiration": later(-9)}, *COULD_START),
        "back from its route": ({"+Managed": '"Schedd"'}, *COULD_START),
        "for the dedicated scheduler": ({"+WantParallelScheduling": True}, *not_offered),
    }
    check(machine("a"), cases)


def test_a_cron_job_whose_next_run_is_not_yet_worked_out_is_deferred(start_collector):
    pool = start_collector(machine("a"))
    pool.start_schedd(SCHEDD_INTERVAL=3600)
    cluster = submit_cases(pool, {"cron": (on("a", "false", cron_day_of_month=29, cron_month=2),)})
    pool.edit(SCHEDD, cluster["cron"], {"DeferralTime": 1})
    assert verdicts(analyze(pool), cluster) == {"cron": ("not_analyzed", "deferred")}


def test_what_opens_with_time_is_only_a_wait(check):
    soon, waited = int(time.time()) + 9000, "time() - QDate > 9000"
    slots = machine("a", ToDie=soon) + machine(
        "patient", Start=Expr("Patience"), Patience=Expr(waited)
    )
    slots += machine("warming", Start=Expr(f"CurrentTime > {soon}"))
    slots += machine("desk", KeyboardIdle=0, Start=Expr("KeyboardIdle > 900"))
    slots += machine("young", 8, [{"Cpus": 8}], Start=Expr("time() - QDate < 9000"))
    slots += machine("pilot", Start=Expr(f"{waited} && time() + Runtime < {soon}"))
    cases = {
        "a policy": (on("patient"), "no_room", "policy"),
        "its own": (on("a", waited), "no_room", "requirements"),
        "a date": (on("a", f"time() > {soon}"), "no_room", "requirements"),
        "a warm-up": (on("warming"), "no_room", "policy"),
        "a keyboard": (on("desk"), "no_room", "policy"),
        "young jobs only": (on("young"), "no_room", "cores"),
        "in its pilot's life": (on("pilot", **{"+Runtime": 60}), "no_room", "policy"),
        "past its pilot's life": (on("pilot", **{"+Runtime": 10**4}), "no_machine", "policy"),
        "or by its own word": (on("a", "time() + 10000 < ToDie"), "no_machine", "requirements"),
    }
    assert check(slots, cases)["a policy"]["attributes"] == ["QDate"]


def test_a_slot_that_hides_its_policy_is_closed_or_busy(check):
    slots = machine("draining", 8, [{}], Draining=True, Requirements=False)
    slots += machine("drained", State="Drained", Requirements=False) + machine(
        "full", 8, [{"Cpus": 8}]
    )
    slots += machine("owner", State="Owner")
    slots += [ads.slot("slot1@preempting.test", State="Preempting", Requirements=False)]
    cases = {
        "draining": (on("draining"), "no_room", "policy"),
        "drained": (on("drained"), "no_room", "policy"),
        "its owner's": (on("owner"), "no_room", "policy"),
        "preempting": (on("preempting"), "no_room", "cores"),
        "a busy one counts first": ({}, "no_room", "cores"),
    }
    check(slots, cases)


def test_gpus_in_use_are_judged_by_their_properties_if_those_are_there(check):
    def busy_gpu(name, **properties):
        gpu = {"AssignedGPUs": "GPU-1", "AvailableGPUs": Expr("{}"), **properties}
        return machine(name, 8, [{"GPUs": 1}], **gpu)

    def wants(name, capability):
        count = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= 1"
        return on(name, count, request_gpus=1, require_gpus=f"Capability >= {capability}")

    slots = busy_gpu("known", GPUs_GPU_1=Expr("[Capability = 8.0]")) + busy_gpu("unknown")
    cases = {
        "of that kind": (wants("known", 8), "no_room", "gpus"),
        "of another": (wants("known", 9), "no_machine", "requirements"),
        "of no known kind": (wants("unknown", 9), "no_room", "gpus"),
    }
    check(slots, cases)


def test_a_number_counts_as_true_unless_it_is_zero(check):
    cases = {
        "1": ({"MY.Requirements": "TARGET.Cpus"}, *COULD_START),
        "0.5": ({"MY.Requirements": "TARGET.Cpus / 16.0"}, *COULD_START),
        "0": ({"MY.Requirements": "TARGET.Cpus - 8"}, "no_machine", "requirements"),
    }
    check(machine("a"), cases)


def test_the_obstacle_is_that_of_the_slot_which_gets_furthest(check):
    slots = machine("a", 8, [{"Cpus": 8}]) + machine("b", 8, [{"Memory": 9000}], left={"Memory": 9})
    check(slots, {"no room": ({}, "no_room", "memory")})


def test_the_same_words_in_both_ads_are_two_questions(check):
    slots = machine("a", Level=1, Start=Expr("TARGET.Level < 2"))
    job = {"MY.Requirements": "TARGET.Level < 2", "+Level": 5}
    check(slots, {"accepts, but is refused": (job, "no_machine", "policy")})


def test_an_answer_is_remembered_only_for_jobs_with_the_same_values(check):
    slots = machine("a", Start=Expr("TARGET.Level < 2"), Likes=Expr("TARGET.Colour == 1"))
    cases = {
        "low": (on("a", "Likes", **{"+Level": 1, "+Colour": 1}), *COULD_START),
        "high": (on("a", "Likes", **{"+Level": 2, "+Colour": 1}), "no_machine", "policy"),
        "disliked": (on("a", "Likes", **{"+Level": 1, "+Colour": 2}), "no_machine", "requirements"),
    }
    check(slots, cases)


def test_a_policy_that_refers_to_itself_is_no_bug(check):
    policy = {"Start": Expr("A"), "A": Expr("KeyboardIdle > 9 && B"), "B": Expr("a && Cpus > 0")}
    check(machine("a", 1, [{}], **policy), {"job": ({}, "no_machine", "policy")})


def test_free_slots_keep_the_date_of_their_state_where_it_is_read(check):
    now, policy = int(time.time()), Expr("EnteredCurrentState < 5")
    slots = [
        ads.slot(f"slot{n}@a.test", EnteredCurrentState=n, Requirements=policy) for n in (1, 9)
    ]
    slots += [ads.slot("slot1@b.test", EnteredCurrentState=now, Requirements=False)]
    assert check(slots, {"job": ({}, *COULD_START)})["job"]["slots_with_room"] == 1


@pytest.mark.parametrize("size", ["Disk", "Memory"])
def test_a_parent_below_zero_has_no_room(check, size):
    slots = machine("a", 4, [{}], left={size: -423})
    check(slots, {"job": ({"request_memory": 128, "request_disk": 1}, "no_room", size.lower())})
