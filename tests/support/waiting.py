"""Short ways to make up a pool in which jobs wait."""

from support import ads
from support.ads import NOW


def free(cores, name="slot1@free.test", **attributes):
    return ads.slot(name, Cpus=cores, PartitionableSlot=True, **attributes)


def claimed(cores, name="slot1@busy.test", **attributes):
    return ads.slot(name, Cpus=cores, **ads.busy(**attributes))


def waiting(jobs=5, name="user", **attributes):
    return ads.submitter(f"{name}@x", idle=jobs, **attributes)


def own_schedd(name, running, idle, per_hour, cores=1, **attributes):
    """A schedd whose only submitter is a user in the group of the same name."""
    return [
        ads.schedd(name, running, idle, **ads.recent(per_hour, 3600) | attributes),
        waiting(idle, f"{name}.u", running=running, cores=cores, at=name),
    ]


def young_jobs(group, *ages):
    account = {"AccountingGroup": f"{group}.u@x"} if group else {}
    return [
        claimed(1, f"slot{n}@{group}.test", JobStart=NOW - age, **account)
        for n, age in enumerate(ages)
    ]


def pool_with(*changes):
    """Room for all and five waiting jobs, but for each type of ad that `changes` has."""
    usual = [free(8), ads.schedd(idle=5), waiting(), ads.negotiator(NOW - 30)]
    kept = [ad for ad in usual if ad["MyType"] not in {change["MyType"] for change in changes}]
    return [{"LastHeardFrom": NOW} | ad for ad in [*kept, *changes]]
