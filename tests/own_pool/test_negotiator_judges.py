"""What --analyze says on an idle pool, held to what the negotiator then does."""

import random
import re

from support.analysis import OURS, analyze, each_its_own_kind, wait_for_idle_jobs
from support.daemons import NODE, SCHEDD, major_version, wait_for

START = (
    'Banned =!= true && (Site ?: "") != "Iowa-State" && (Patient =!= true || time() - QDate > 5)'
)
HABITS = [
    *({"request_cpus": cores} for cores in (2, 8, 9)),
    *({"request_memory": size} for size in (16000, 16001, "TARGET.TotalMemory / 4")),
    {"request_memory": "TARGET.TotalMemory * 2"},
    {"request_disk": 2**40},
    {"request_gpus": 1},
    {"requirements": 'OpSys == "LINUX" && HAS_TYPO'},
    {"requirements": 'TARGET["Flavour"] == "mild"'},
    {"requirements": 'regexp("^mi", Flavour) || Arch == "x && y"'},
    {"requirements": 'Flavour == "hot" ? true : Cpus > 8'},
    {"requirements": "time() - QDate > 5"},
    {"requirements": "SubmitterUserPrio =!= -1 && Cpus"},
    {"+Banned": True},
    {"+Site": '"Iowa-State"'},
    {"+Site": '"Iowa"'},
    {"+Patient": True},
    {"deferral_time": 2**31 - 1000},
]


def start_idle_pool(pool, **schedd):
    flavour = {"Flavour": '"mild"', "STARTD_ATTRS": "Flavour"}
    pool.start("startd", NODE, NUM_CPUS=8, MEMORY=16000, START=START, CLAIM_WORKLIFE=0, **flavour)
    pool.start_schedd(**schedd)
    pool.wait_for_slots('State == "Unclaimed"', 1)
    return pool


def test_a_seeded_mix_of_jobs(start_collector):
    """Each batch is one group, so that all its kinds have rows."""
    pool = start_idle_pool(start_collector(), MAX_CONCURRENT_UPLOADS_PER_USER=0)
    chance, rows = random.Random(7), {}
    mix = [chance.choice(HABITS) | habit for habit in HABITS] + chance.sample(HABITS, 16)
    for batch in range(3):
        group = {"accounting_group": f"group_{batch}", "executable": "/bin/true"}
        for commands in mix[12 * batch :][:12]:
            pool.submit(SCHEDD, **OURS | group | commands)
        wait_for_idle_jobs(pool, 12 * (batch + 1))
        for row in analyze(pool, group=f"group_{batch}")["queue"]["analysis"]["kinds"]:
            rows[row["name"].partition(".")[0]] = row["verdict"], row["obstacle"]
    never = {cluster for cluster, (verdict, _) in rows.items() if verdict == "no_machine"}
    now = {cluster for cluster, row in rows.items() if row == ("could_start", None)}
    assert len(rows) == 36 and min(len(never), len(now)) >= 10

    pool.start("negotiator", "negotiator")
    wait_for(lambda: not now & pool.clusters(), "the jobs that could start")
    pool.wait_for_slots("NumDynamicSlots > 0", 0)
    pool.wait_for_cycles(3)
    never_started = pool.queued(
        "ClusterId", "JobStatus == 1 && (NumShadowStarts ?: 0) == 0 ? 1 : 0"
    )
    assert all([int(cluster), 1] in never_started for cluster in never)


LARGE = {"request_memory": 64_000}
FIRST_JOBS = {  # how many, what they are, and what differs in the two that follow
    "large": (25, LARGE, {}),
    "sizes": (20, each_its_own_kind(64_000), {}),
    "deferred": (25, {"deferral_time": 2**31 - 1000}, {}),
    "limited": (25, {"concurrency_limits": "none"}, {}),
    "nineteen": (19, LARGE, {}),
    "priority": (25, LARGE, {"priority": 5}),
    "another": (25, LARGE, {"accounting_group_user": "another"}),
}


def test_jobs_behind_an_accounts_first_twenty(start_collector):
    pool, pairs = start_idle_pool(start_collector()), {}
    for name, (count, first, second) in FIRST_JOBS.items():
        account = OURS | {"accounting_group": f"group_{name}", "executable": "/bin/true"}
        pool.submit(SCHEDD, count, **account | first)
        pairs[name] = pool.submit(SCHEDD, 2, **account | second)
    wait_for_idle_jobs(pool, sum(count + 2 for count, *_ in FIRST_JOBS.values()))

    def called_behind():
        answers = {name: analyze(pool, group=f"group_{name}")["queue"]["ours"] for name in pairs}
        cure = "2 are probably stuck behind .* hold or remove"
        return {name for name, ours in answers.items() if re.search(cure, ours["summary"])}

    behind = {"large", "sizes", "deferred", "limited"} if major_version() >= 25 else set()
    assert called_behind() == behind - {"limited"}  # only the negotiator can tell of a limit

    def left():
        clusters = pool.clusters()
        return {name for name, cluster in pairs.items() if cluster in clusters}

    pool.start("negotiator", "negotiator", NONE_LIMIT=0)
    wait_for(lambda: left() <= behind, "the other jobs to run")
    pool.wait_for_cycles(3)
    assert left() == called_behind() == behind

    others = " && ".join(f"ClusterId != {cluster}" for cluster in pairs.values())
    pool.tool("hold", "-name", SCHEDD, "-constraint", others)
    wait_for(lambda: not left(), "the cure to work")
