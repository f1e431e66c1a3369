"""What --analyze blames for jobs that no slot would take: a size, a clause or a policy."""

import json
import platform
from xml.etree import ElementTree

import pytest

import pool_reporter
from support import ads
from support.ads import Expr
from support.analysis import OURS, analyze, causes, each_its_own_kind, machine, on, ours, running
from support.daemons import AS_USER, SCHEDD

REQUIREMENTS, POLICY = ("no_machine", "requirements"), ("no_machine", "policy")


def test_the_most_on_offer_is_among_the_slots_that_pass_the_earlier_tests(check):
    slots = machine("wide", 16, left={"Memory": 8000, "Disk": 5 * 1024 + 1023})
    slots += machine("deep", 4, [{"Memory": 50_000, "GPUs": 2}]) + machine("small", 2)
    cases = {
        "cores": ({"request_cpus": 17}, "no_machine", "cores"),
        "memory": ({"request_memory": 99_000}, "no_machine", "memory"),
        "memory with 5 cores": (
            {"request_cpus": 5, "request_memory": 9000},
            "no_machine",
            "memory",
        ),
        "gpus": ({"request_gpus": 3}, "no_machine", "gpus"),
        "disk": ({"request_cpus": 5, "request_disk": 9999}, "no_machine", "disk"),
        "only a wait": ({"request_memory": 50_000}, "no_room", "memory"),
    }
    rows = check(slots, cases).values()
    assert [row["most_on_offer"] for row in rows] == [16, 56_000, 8000, 2, 5, None]
    assert not any(row["attributes"] for row in rows)


def blamed(rows):
    return {n: (row["most_on_offer"], *row["attributes"]) for n, row in rows.items()}


def test_of_two_requests_that_conflict_the_one_to_lower_is_blamed(check):
    def sized(requirements="true", **commands):
        tests = "TARGET.Memory >= RequestMemory && (false || (TARGET.Disk >= RequestDisk))"
        return {"MY.Requirements": f"{requirements} && {tests}", **commands}

    slots = machine("north", 8, Site="north") + machine("south", 4, left={"Memory": 64_000})
    gpus = {"Memory": 32_000, "GPUs": 2}
    slots += machine("gpu", 8, left=gpus, Site="north", Start=Expr("TARGET.RequestGPUs > 0"))
    north, memory = 'Site == "north"', ("no_machine", "memory")
    cases = {
        "a GPU": (sized(request_gpus=1, request_memory=48_000), *memory),
        "north": (sized(north, request_memory=48_000), *memory),
        "north, as for a GPU": (sized(north, request_memory=24_000), *memory),
        "an expression": (sized(request_memory="64000 + 200"), *memory),
        "disk": (sized(request_disk=10**9), "no_machine", "disk"),
        "GPUs come first": (sized(request_gpus=1, request_cpus=9), "no_machine", "cores"),
        "so few that it fits": (
            sized(request_cpus=9, request_memory=48_000),
            "no_machine",
            "cores",
        ),
        "a typo comes first": (sized("HAS_TYPO", request_memory="64000 + 200"), *REQUIREMENTS),
        "and not the clock": (sized("time() - QDate > 9000 && HAS_TYPO"), *REQUIREMENTS),
    }
    assert list(blamed(check(slots, cases)).values()) == [
        *((32_000,), (16_000, "Site"), (16_000, "Site"), (64_000,), (976,), (8,), (4,)),
        *[(None, "HAS_TYPO")] * 2,
    ]


def test_a_size_is_blamed_though_the_policy_or_require_gpus_repeats_it(check):
    def gpus(count, capability):
        matching = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"
        kind = {"require_gpus": f"Capability >= {capability}", "MY.Requirements": matching}
        return {"request_gpus": count, **kind}

    left = {"GPUs": 1, "AvailableGPUs": Expr("{[Capability = 8]}")}
    slots = machine("a", left=left, Start=Expr("TARGET.RequestMemory <= MY.Memory"))
    cases = {
        "the policy": ({"request_memory": 16_001}, "no_machine", "memory"),
        "too many": (gpus(2, 8), "no_machine", "gpus"),
        "of no such kind": (gpus(1, 9), *REQUIREMENTS),
    }
    rows = check(slots + machine("plain", 1), cases)
    assert [row["most_on_offer"] for row in rows.values()] == [16_000, 1, None]


def test_require_gpus_tests_the_size_of_a_static_slot_too(check):
    matching = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"
    job = {"request_gpus": 2, "require_gpus": "Capability >= 8", "MY.Requirements": matching}
    slot = ads.slot(GPUs=1, AvailableGPUs=Expr("{[Capability = 8]}"), Requirements=True)
    assert check([slot], {"job": (job, "no_machine", "gpus")})["job"]["most_on_offer"] == 1


def test_a_slot_that_is_large_enough_is_blamed_before_one_that_would_need_two_changes(check):
    slots = machine("large", 16) + machine("small", 2, Site="north", Start=False)
    job = {"request_cpus": 9, "MY.Requirements": 'Site == "north"'}
    assert blamed(check(slots, {"job": (job, *REQUIREMENTS)})) == {"job": (None, "Site")}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"request_memory": 32_000}, "16,000 MiB of memory; one with enough is ruled out by Site"),
        ({"request_gpus": 1}, "has a GPU; one with enough is ruled out by Site"),
        ({"request_cpus": 9}, "8 cores; one with enough is ruled out by Project"),
    ],
    ids=["memory", "GPU", "policy"],
)
def test_what_rules_out_the_larger_slots_is_named_too(reporter, start_collector, queue, job, words):
    queue.add(1, **job, **{"MY.Requirements": 'Site == "north"'})
    slots = machine("a", Site="north") + machine("c", 9, Site="north", Start=Expr("Project"))
    slots += machine("b", 2, left={"Memory": 64_000, "GPUs": 1}, Site="south")
    address = start_collector([*slots, queue.ad, ours(1)]).address
    text = reporter("--collector", address, "--analyze", "--print", "text").stdout
    assert " ".join(text.split()).count(words) == 2  # the paragraph and the row


def test_so_is_the_clause_that_condor_submit_adds(start_collector, queue):
    queue.submit(SCHEDD, request_memory=32_000, should_transfer_files="NO", **OURS)
    usual = {"Arch": platform.machine(), "OpSys": "LINUX"}
    slots = machine("a", FileSystemDomain="test", **usual)
    slots += machine("b", 32, FileSystemDomain="elsewhere", **usual)
    found = causes(analyze(start_collector([*slots, queue.ad, ours(1)])))
    assert found == [(1, "no_machine", "memory", 16_000, "FileSystemDomain")]


def test_no_job_is_told_to_ask_for_no_gpus(reporter, start_collector, queue):
    queue.add(1, request_gpus=1)
    address = start_collector([*machine("a"), queue.ad, ours(1)]).address
    text = " ".join(reporter("--collector", address, "--analyze", "--print", "text").stdout.split())
    assert "no suitable slot here now has a GPU" in text and "0 GPUs" not in text


def test_a_request_that_is_rounded_up_is_no_closure(check):
    limits = "ifThenElse(TARGET._cp_orig_RequestMemory =!= undefined, true, Rounded <= MY.Memory)"
    rounding = {
        "WithinResourceLimits": Expr(f"TARGET.RequestCpus <= MY.Cpus && {limits}"),
        "Rounded": Expr("quantize(TARGET.RequestMemory, {10000})"),
    }
    slots = machine("a", 8, [{"Memory": 10_000}], left={"Memory": 6000}, **rounding)
    cases = {"now": ({}, "no_room", "policy"), "ever": ({"request_memory": 10_001}, *POLICY)}
    assert set(blamed(check(slots, cases)).values()) == {(None, "RequestMemory")}


def test_requirements_name_the_clause_that_stops_the_furthest_slot(check):
    def needs(text, **more):
        return {"MY.Requirements": text, **more}, *REQUIREMENTS

    slots = [ad for n in range(60) for ad in machine(f"a{n}", OpSys="WINDOWS")]
    cases = {
        "the last": needs('OpSys == "LINUX" && HAS_TYPO'),
        "the first": needs('OpSys == "VMS" && HAS_TYPO'),
        "in brackets": needs("(Cpus > 0 && (Memory > 0 && TARGET.HasA))"),
        "by name": needs("Cpus > 0 && MY.Mine", **{"+Mine": "Memory > 0 && HasB"}),
        "under ||": needs("Cpus > 0 && HasA || HasB"),
        "under ?": needs("Cpus > 0 && Memory > 0 ? HasA : false"),
        "not its own": needs("HasA == Own || MY.Lacking", **{"+Own": 1}),
        "three at most": needs("D || C || B || A"),
        "none": needs("false"),
        "only its own": needs("Cpus > 0 && NumJobStarts == 1 && true"),
        "its own, by scope": needs('MY.Stage =?= "late" || isError(Owner)'),
        "in both ads": needs("TARGET.Domain == MY.Domain", **{"+Domain": 1}),
    }
    rows = check(slots + machine("z", OpSys="LINUX"), cases).values()
    assert [row["attributes"] for row in rows] == [
        names.split()
        for names in (
            *("HAS_TYPO", "OpSys", "HasA", "HasB", "Cpus HasA HasB", "Cpus HasA Memory"),
            *("HasA", "A B C", "", "NumJobStarts", "Owner Stage", "Domain"),
        )
    ]


def test_a_policy_names_the_clause_that_most_slots_fail(check):
    def some(count, start):
        return [ad for n in range(count) for ad in machine(f"{count}-{n}", Start=start, N=n)]

    slots = some(5, False) + some(2, Expr("TARGET.Rare")) + some(3, Expr("N >= 0 && Project > 0"))
    slots += machine("list", Start=Expr("[alice = true; bob = true][Nick]"))
    cases = {
        "most": ({}, *POLICY),
        "closed": (on("5-0"), *POLICY),
        "no user": (on("list"), *POLICY),
    }
    assert [row["attributes"] for row in check(slots, cases).values()] == [
        ["Project"],
        [],
        ["Nick"],
    ]


@pytest.mark.parametrize("common", "AB")
def test_slots_that_are_alike_each_count_for_their_clause(check, common):
    rare = "B" if common == "A" else "A"
    slots = [ad for n in range(3) for ad in machine(f"alike{n}", Start=Expr(f"TARGET.{common}"))]
    slots += machine("c", 4, Start=Expr(f"TARGET.{rare}")) + machine(
        "d", 9, Start=Expr(f"TARGET.{rare}")
    )
    assert check(slots, {"a": ({}, *POLICY)})["a"]["attributes"] == [common]


def test_among_many_faults_the_time_and_the_jobs_not_analyzed_are_told(start_collector, queue):
    for n in range(9):
        queue.add(9, **{"MY.Requirements": f"HasWhatThisSoftwareNeeds{n}"})
    queue.add(2, **{"MY.Requirements": "error"})
    queue.add(1)
    queue.run(2)
    for length in range(1, 90, 20):  # the name moves where the limit falls
        name = "group_" + "x" * length
        queue.tool(
            "qedit",
            "-name",
            SCHEDD,
            "-constraint",
            "true",
            "AccountingGroup",
            f'"{name}.u"',
            **AS_USER,
        )
        submitter = ads.submitter(f"{name}.u@test", 2, 84, at=SCHEDD)
        pool = start_collector([*running("a", 2, [{}, {}]), queue.ad, submitter])
        summary = analyze(pool, group=name)["queue"]["ours"]["summary"]
        assert "3 start in about" in summary and "2 jobs were not analyzed" in summary
        assert "Needs0" in summary and "Needs8" not in summary


def test_kinds_with_one_cause_are_one_row(start_collector, queue):
    queue.add(20, waited=50, **each_its_own_kind(64_000))
    queue.add(2, waited=9, request_memory=99_000)
    queue.add(3, request_memory=99_000, accounting_group="group_sphenix.sim")
    queue.add(4, request_cpus=9)
    pool = start_collector([*machine("a"), ads.group("group_sphenix.sim"), queue.ad, ours(29)])
    reading = analyze(pool)
    memory, cores = ("no_machine", "memory", 16_000), ("no_machine", "cores", 8)
    assert causes(reading) == [(22, *memory), (4, *cores), (3, *memory)]
    analysis = reading["queue"]["analysis"]
    first = analysis["causes"][0]
    assert (first["name"], first["longest_wait_seconds"]) == ("2.0 on submit1.test", 50)
    assert (len(analysis["kinds"]), analysis["kinds_other"], analysis["causes_other"]) == (
        12,
        11,
        0,
    )
    assert analysis["summary"] == (
        "29 jobs wait, the oldest for 50 seconds. 25 cannot start: no suitable slot here"
        " now has over 16,000 MiB of memory (job 3.0 on submit1.test). 4 cannot start: no suitable"
        " slot here now has over 8 cores."
    )


def test_names_are_bounded_and_the_time_stays(reporter, start_pool, queue):
    schedd = "s" * 70 + ".example.org"
    for n in range(14):
        either = " || ".join(f'{letter}{n}{"x" * 300} =?= "secret"' for letter in "abcd")
        queue.add(2, **{"MY.Requirements": either})
    queue.add(1)
    demand = queue.ad | {"Name": schedd}, ours(29, schedd, running=2)
    pool = start_pool([*running("a", 2, [{}, {}]), *demand])
    record = reporter("--collector", pool.address, "--analyze", "--print").record
    analysis = record["reading"]["queue"]["analysis"]
    assert (len(analysis["causes"]), analysis["causes_other"]) == (12, 3)
    assert {len(name) for row in analysis["causes"] for name in row["attributes"]} == {40}
    assert len(json.dumps(analysis["summary"])) <= 602 and "secret" not in json.dumps(record)
    assert "in about 1 minute" in analysis["summary"] and "a0xxx" in analysis["summary"]
    picture = " ".join(ElementTree.fromstring(pool_reporter.as_svg(record)).itertext())
    for view in pool_reporter.as_text(record), picture:
        assert f"12.0on{schedd}," in "".join(view.split())
