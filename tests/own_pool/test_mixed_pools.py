"""Unlike jobs on unlike machines, with the negotiator as the judge."""

import json

import pool_reporter
from support.analysis import OURS, THEIRS, analyze, rows_by_case, submit_cases, wait_for_idle_jobs
from support.daemons import SCHEDD, major_version, wait_for
from support.mixed import SCARCE_JOBS, start_three_parents, submit_mixed_jobs


def test_only_the_short_jobs_get_a_time(start_collector):
    pool = start_collector()
    start_three_parents(pool)
    clusters, readings = submit_mixed_jobs(pool, 3000, (4, 8)), []

    def has_three_times():
        reading = analyze(pool)
        if reading["queue"]["ours"]["reason"] == "pool_full":
            readings.append((rows_by_case(reading, clusters), reading["queue"]["ours"]))
        return sum(bool(ours["clear_seconds"]) for _, ours in readings) == 3

    pool.wait_for_slots('Activity == "Busy" && (GPUs > 0 || Memory > 32000)', 2)
    wait_for(has_three_times, "a time for the short jobs")
    rows, ours = readings[-1]
    assert rows.pop("short")["clear_seconds"] == ours["clear_seconds"]
    assert {name: row["obstacle"] for name, row in rows.items()} == {n: n for n in SCARCE_JOBS}
    assert not any(rows[name]["clear_seconds"] for rows, _ in readings for name in SCARCE_JOBS)
    assert len(ours["summary"].split()) < 60


NORTH = {"requirements": 'Site == "north"'}
CONFLICTS = {
    "a GPU": ({"request_gpus": 1, "request_memory": 48_000}, "memory", 32_000),
    "north": (NORTH | {"request_memory": 48_000}, "memory", 15_000),
    "north, as for a GPU": (NORTH | {"request_memory": 24_000}, "memory", 15_000),
    "an expression": ({"request_memory": "64000 + 200"}, "memory", 64_000),
    "GPUs": ({"request_gpus": 3}, "gpus", 2),
    "cores and memory": ({"request_cpus": 9, "request_memory": 48_000}, "cores", 4),
    "the negotiator's own": ({"requirements": 'NegotiatorMatchExprPool =?= "here"'}, None, None),
}
REQUESTS = {"memory": "RequestMemory", "gpus": "RequestGPUs", "cores": "RequestCpus"}


def test_a_job_that_follows_the_advice_starts(start_collector):
    def start(name, site, **knobs):
        pool.start("startd", name, Site=f'"{site}"', STARTD_ATTRS="Site", **knobs)

    pool, gpus = start_collector(), {"MACHINE_RESOURCE_GPUs": "a b", "START": "RequestGPUs > 0"}
    start("north.test", "north", NUM_CPUS=8, MEMORY=15_000)
    start("south.test", "south", NUM_CPUS=4, MEMORY=64_000)
    start("gpu.test", "north", NUM_CPUS=8, MEMORY=32_000, **gpus)
    pool.start_schedd()
    pool.wait_for_slots("PartitionableSlot", 3)
    clusters = submit_cases(pool, CONFLICTS, executable="/bin/true")
    rows = rows_by_case(analyze(pool), clusters)
    advice = {name: (row["obstacle"], row["most_on_offer"]) for name, row in rows.items()}
    assert advice == {name: case[1:] for name, case in CONFLICTS.items()}

    own = {"NEGOTIATOR_MATCH_EXPRS": "Pool", "Pool": '"here"'}
    pool.start("negotiator", "negotiator", **own)
    wait_for(lambda: len(pool.queued("ClusterId")) < len(CONFLICTS), "the job that is not blamed")
    pool.wait_for_cycles(2)
    assert pool.queued("JobStatus") == [[1]] * (len(CONFLICTS) - 1)
    for name, (obstacle, most) in advice.items():
        if obstacle:
            pool.edit(SCHEDD, clusters[name], {REQUESTS[obstacle]: most})
    pool.wait_for_jobs("true", 0)


QUICK = {"executable": "/bin/true"}
FIRST_TWENTY = {  # what they are, and what the two that follow are
    "cores": ({"request_cpus": 8}, {}),
    "gpus": ({"request_gpus": 2}, {}),
    "lesser": ({"request_cpus": 64}, {"+PostJobPrio1": -5}),
    "greater": ({"request_cpus": 8}, {"priority": 5}),
}


def start_node_with_one_job(start_node):
    pool = start_node(MACHINE_RESOURCE_GPUs="a b")
    pool.submit(SCHEDD, request_gpus=1, **THEIRS)
    pool.wait_for_slots("NumDynamicSlots == 1", 1)
    return pool


def is_behind(pool, group, cluster):
    rows = rows_by_case(analyze(pool, group=group), {"last": cluster})
    return "last" in rows and rows["last"]["obstacle"] == "behind"


def test_jobs_behind_twenty_that_wait_for_room(start_node):
    pool, pairs = start_node_with_one_job(start_node), {}
    for name, (first, last) in FIRST_TWENTY.items():
        account = OURS | QUICK | {"accounting_group": f"group_{name}"}
        pool.submit(SCHEDD, 20, **account | first)
        pairs[name] = pool.submit(SCHEDD, 2, **account | last)

    def left():
        clusters = pool.clusters()
        return {name for name, cluster in pairs.items() if cluster in clusters}

    behind = {"cores", "gpus", "lesser"} if major_version() >= 25 else set()
    wait_for(lambda: left() <= behind, "the other jobs to run")
    pool.wait_for_slots("NumDynamicSlots == 1", 1)
    pool.wait_for_cycles(3)
    assert left() == {n for n in pairs if is_behind(pool, f"group_{n}", pairs[n])} == behind
    for name in behind:
        pool.edit(SCHEDD, pairs[name], {"JobPrio": 1})
    wait_for(lambda: not left(), "the higher priority to work")


def test_jobs_that_run_on_reused_claims_are_not_behind(start_node):
    pool = start_node_with_one_job(start_node)
    pool.submit(SCHEDD, 7, **OURS)
    pool.wait_for_slots("NumDynamicSlots == 8", 1)
    pool.submit(SCHEDD, 20, request_cpus=64, **OURS)
    last = pool.submit(SCHEDD, 30, **OURS | QUICK)
    wait_for(lambda: analyze(pool)["queue"]["analysis"]["jobs"] == 50, "the submitter's ad")
    assert not is_behind(pool, "group_sphenix", last)
    pool.tool("rm", "-name", SCHEDD, "2.0")
    wait_for(lambda: [int(last)] not in pool.queued("ClusterId"), "them to run")


def wait_for_upload_limit(pool):
    """A new schedd advertises 0."""
    is_set = "-schedd", "-constraint", "TransferQueueMaxUploading > 0", "-af", "Name"
    wait_for(lambda: pool.rows("status", *is_set), "the schedd's limit")


def test_the_schedds_own_number_of_offers_decides(start_node):
    pool, last = start_node(schedd={"MAX_CONCURRENT_UPLOADS": 15}), {}
    wait_for_upload_limit(pool)
    for stuck in 2, 3:
        account = OURS | QUICK | {"accounting_group": f"group_{stuck}"}
        pool.submit(SCHEDD, stuck, request_cpus=64, **account)
        last[stuck] = pool.submit(SCHEDD, 2, **account)

    def left():
        return {stuck for stuck, cluster in last.items() if cluster in pool.clusters()}

    behind = {3} if major_version() >= 25 else set()
    wait_for(lambda: left() <= behind, "the other jobs to run")
    pool.wait_for_cycles(3)
    assert left() == {n for n in last if is_behind(pool, f"group_{n}", last[n])} == behind


def test_a_claim_of_another_schedd_does_not_pass(start_node):
    pool = start_node()
    pool.start_schedd("other.test")
    pool.submit("other.test", **OURS)
    pool.wait_for_slots("NumDynamicSlots == 1", 1)
    pool.submit(SCHEDD, 20, request_cpus=64, **OURS)
    last = pool.submit(SCHEDD, 2, **OURS | QUICK)
    if major_version() >= 25:
        wait_for(lambda: is_behind(pool, "group_sphenix", last), "the submitter's ad")
        pool.wait_for_cycles(3)
        assert last in pool.clusters()
        pool.tool("rm", "-name", SCHEDD, "1")
    wait_for(lambda: last not in pool.clusters(), "the jobs to run")
    assert not is_behind(pool, "group_sphenix", last)


def test_the_negotiator_matches_no_more_than_the_offers_in_a_cycle(start_collector):
    pool, static = start_collector(), {"SLOT_TYPE_1": "cpus=1", "SLOT_TYPE_1_PARTITIONABLE": False}
    pool.start("startd", "node1.test", NUM_CPUS=8, MEMORY=16000, NUM_SLOTS_TYPE_1=8, **static)
    pool.start_schedd(MAX_CONCURRENT_UPLOADS=19)
    pool.submit(SCHEDD, 8, **OURS)
    pool.wait_for_slots("true", 8)
    wait_for_upload_limit(pool)
    wait_for_idle_jobs(pool, 8)
    pool.start("negotiator", "negotiator")
    pool.wait_for_slots('Activity == "Busy"', 8)
    log = (pool.folder / "negotiator/log/NegotiatorLog").read_text(errors="replace")
    most = max(cycle.count("Successfully matched") for cycle in log.split("Finished Negotiation"))
    (ad,) = json.loads(pool.tool("status", "-schedd", "-json"))
    offers = pool_reporter.count_offers(pool_reporter.json_ad(ad))
    assert (offers, most) == ((3, 3) if major_version() >= 25 else (None, 8))
