"""Submit jobs to a real schedd, and get their verdicts."""

from support.command import read_in_process
from support.daemons import SCHEDD, wait_for

OURS = {"accounting_group": "group_sphenix", "accounting_group_user": "someone"}
THEIRS = {"accounting_group": "group_atlas", "accounting_group_user": "someone"}


def wait_for_idle_jobs(pool, count):
    idle = "-submitters", "-constraint", f'ScheddName == "{SCHEDD}"', "-af", "IdleJobs"

    def advertised():
        return sum(int(jobs) for (jobs,) in pool.rows("status", *idle))

    wait_for(lambda: advertised() == count, f"{count} idle jobs in the Submitter ads")


def submit_cases(pool, cases, **usual):
    """Each case begins with its submit commands. Return the cluster of each."""
    clusters = {n: pool.submit(SCHEDD, **OURS | usual | case[0]) for n, case in cases.items()}
    wait_for_idle_jobs(pool, len(cases))
    return clusters


def analyze(pool, *flags, group="group_sphenix"):
    chosen = ("--group", group) if group else ()
    reading = read_in_process("--collector", pool.address, "--analyze", *chosen, *flags)
    assert "someone" not in str(reading)
    return reading


def verdicts(reading, clusters):
    assert "warnings" not in reading
    rows = {row["name"].partition(".")[0]: row for row in reading["queue"]["analysis"]["kinds"]}
    found = {name: rows[cluster] for name, cluster in clusters.items() if cluster in rows}
    return {name: (row["verdict"], row["obstacle"]) for name, row in found.items()}
