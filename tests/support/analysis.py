"""Submit jobs to a real schedd, and get their verdicts."""

from support import ads, shapes
from support.command import read_in_process
from support.daemons import SCHEDD, wait_for

OURS = {"accounting_group": "group_sphenix", "accounting_group_user": "someone"}
THEIRS = {"accounting_group": "group_atlas", "accounting_group_user": "someone"}
ANYWHERE = {"MY.Requirements": True}
COULD_START, UNJUDGED = ("could_start", None), ("not_analyzed", None)


def machine(name, cores=8, children=(), **attributes):
    """A parent and its children, which only a job that names the machine can match."""
    return ads.machine(f"{name}.test", cores, children, **shapes.PLAIN_POLICY | attributes)


def running(name, cores, children, **attributes):
    """A parent that lists its children, as a real one does. They are ours unless they say not."""
    children = [{"AccountingGroup": "group_sphenix.someone@test"} | child for child in children]
    return machine(name, cores, children, lists=True, **attributes)


def static(name, count, cores, owner, policy="TARGET.RequestCpus <= MY.Cpus"):
    busy = ads.busy(Cpus=cores, Requirements=ads.Expr(policy), **owner)
    return [ads.slot(f"slot{n}@{name}.test", **busy) for n in range(count)]


def on(name, also="true", **commands):
    return {"MY.Requirements": f'TARGET.Machine == "{name}.test" && ({also})', **commands}


def ours(idle, at=SCHEDD, name="group_sphenix", **counts):
    return ads.submitter(f"{name}.someone@test", idle=idle, at=at, **counts) | {"SubmitterTag": ""}


def each_its_own_kind(first_mebibytes):
    return {"request_memory": "$INT(size)", "size": f"{first_mebibytes} + 128 * $(Process)"}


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


def rows_by_case(reading, clusters):
    rows = {row["name"].partition(".")[0]: row for row in reading["queue"]["analysis"]["kinds"]}
    return {name: rows[cluster] for name, cluster in clusters.items() if cluster in rows}


def verdicts(reading, clusters):
    assert "warnings" not in reading
    rows = rows_by_case(reading, clusters)
    return {name: (row["verdict"], row["obstacle"]) for name, row in rows.items()}


def causes(reading):
    """Each row's jobs, verdict and obstacle, with what it names."""
    return [
        (row["jobs"], row["verdict"], row["obstacle"], row["most_on_offer"], *row["attributes"])
        for row in reading["queue"]["analysis"]["causes"]
    ]
