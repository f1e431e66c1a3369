"""Made-up ads as dictionaries, shaped as real daemons send them, and written as dumps."""

import json
import time
from xml.sax.saxutils import escape

NOW = 1_700_000_000  # in the past, so that no test changes its result as time goes on
NOWHERE = "<127.0.0.1:9>"


class Expr(str):
    """A ClassAd expression, as against a string."""


def without(ad, *names):
    return {name: value for name, value in ad.items() if name not in names}


def slot(name="slot1@node1.example.org", **attributes):
    return {
        "MyType": "Machine",
        "Name": name,
        "Machine": name.rpartition("@")[2],
        "MyAddress": NOWHERE,
        "State": "Unclaimed",
        "Activity": "Idle",
        "Cpus": 1,
        "Memory": 2000,
        "Disk": 1_000_000,
        **attributes,
    }


def busy(**attributes):
    return {"State": "Claimed", "Activity": "Busy", **attributes}


def machine(host, cores, children=(), prefix="slot1", left=None, lists=False, **shared):
    """A partitionable slot and its children. `left` overrides what the parent has left."""
    shared = {"PslotRollupInformation": True, **shared}
    shared = {name: value for name, value in shared.items() if value is not None}
    dynamic = [
        slot(f"{prefix}_{n}@{host}", **busy(DynamicSlot=True, SlotType="Dynamic") | shared | child)
        for n, child in enumerate(children, 1)
    ]
    allocated = {
        name: sum(child.get(name, 0) for child in dynamic)
        for name in ("Cpus", "Memory", "Disk", "GPUs")
    }
    spare = cores - allocated["Cpus"]
    parent = slot(f"{prefix}@{host}", Cpus=spare, Memory=2000 * spare, GPUs=0, **shared)
    parent |= {"PartitionableSlot": True, "SlotType": "Partitionable", **(left or {})}
    parent |= {f"TotalSlot{name}": parent[name] + amount for name, amount in allocated.items()}
    if lists:
        parent |= {f"Child{name}": [child.get(name, 0) for child in dynamic] for name in allocated}
        for name in "AccountingGroup", "RemoteUser":
            if any(name in child for child in dynamic):
                parent[f"Child{name}"] = [child.get(name, "") for child in dynamic]
    return [parent | {"NumDynamicSlots": len(dynamic)}, *dynamic]


def schedd(name="submit1.example.org", running=0, idle=0, held=0, **attributes):
    return {
        "MyType": "Scheduler",
        "Name": name,
        "MyAddress": NOWHERE,
        "TotalRunningJobs": running,
        "TotalIdleJobs": idle,
        "TotalHeldJobs": held,
        **attributes,
    }


def submitter(name, running=0, idle=0, cores=1, at="submit1.example.org"):
    return {
        "MyType": "Submitter",
        "Name": name,
        "ScheddName": at,
        "MyAddress": NOWHERE,
        "RunningJobs": running,
        "IdleJobs": idle,
        "HeldJobs": 0,
        "WeightedRunningJobs": float(running * cores),
        "WeightedIdleJobs": float(idle * cores),
    }


def group(name, quota=0, surplus="no", **attributes):
    return {
        "MyType": "Accounting",
        "Name": name,
        "IsAccountingGroup": True,
        "NegotiatorName": "cm1.example.org",
        "SubtreeQuota": float(quota),
        "SurplusPolicy": surplus,
        **attributes,
    }


def user(name, ceiling, used):
    sizes = {"Ceiling": ceiling, "WeightedResourcesUsed": float(used)}
    return {"MyType": "Accounting", "Name": name, "IsAccountingGroup": False, **sizes}


def priority(name, value, group="<none>", **attributes):
    """A user's Accounting ad, with no ceiling."""
    given = {"Priority": float(value), "AccountingGroup": group}
    return user(name, -1, 0) | {"NegotiatorName": "cm1.example.org", **given, **attributes}


def recent(jobs, seconds=1200):
    """What a schedd advertises when that many jobs have started, and as many have ended."""
    return {"RecentJobsStarted": jobs, "RecentJobsExited": jobs, "RecentStatsLifetime": seconds}


def ended(jobs, seconds_each, prefix=""):
    """What a schedd advertises of the jobs that have ended, in all or with "Recent"."""
    return {f"{prefix}JobsExited": jobs, f"{prefix}JobsAccumRunningTime": jobs * seconds_each}


def negotiator(cycle_end, period=60, **attributes):
    return {
        "MyType": "Negotiator",
        "Name": "cm1.example.org",
        "LastNegotiationCycleEnd0": cycle_end,
        "LastNegotiationCyclePeriod0": period,
        "LastNegotiationCycleDuration0": 9,
        **attributes,
    }


def job(status, **attributes):
    return {
        "MyType": "Job",
        "JobStatus": status,
        "JobUniverse": 5,
        "RequestCpus": 1,
        "RequestMemory": 2000,
        "RequestDisk": 1000,
        "ServerTime": NOW,
        "EnteredCurrentStatus": NOW,
        **attributes,
    }


def idle_job(waited, **attributes):
    return job(1, EnteredCurrentStatus=NOW - waited, **attributes)


def running_job(wall, cpu, cores=1, **attributes):
    usage = {"RemoteUserCpu": cpu * 0.75, "RemoteSysCpu": cpu * 0.25, "RequestCpus": cores}
    began = attributes.get("ServerTime", NOW) - wall
    return job(2, JobCurrentStartExecutingDate=began, **usage | attributes)


def small_pool():
    """Five slots, of which three are claimed; 10 cores, 4 claimed; 7 jobs waiting."""
    return [
        *machine("node1.example.org", 8, [{}, {"Cpus": 2}]),
        slot("slot1@node2.example.org", **busy()),
        slot("slot2@node2.example.org"),
        schedd(running=3, idle=7, held=1),
        submitter("group_atlas.prod@example.org", running=3, idle=7),
    ]


def hostile_pool(letter, count):
    """Long names and huge numbers in every row, to make the largest record."""

    def name(n):
        return str(n) + (letter * (2**20 if n == 0 else 300))[: 2**20]

    huge, to_post = 2**53 - 1, {"ServerTime": int(time.time())}  # old job ads are not posted
    sizes = dict.fromkeys(("Cpus", "Memory", "Disk", "GPUs"), huge)
    for n in range(count):
        # Thirty large sites, each with more activities than it can list; then the small ones.
        words = {"CloudSite": name(n % 30 + 1), "State": name(n), "Activity": name(n)}
        yield slot(f"s{n}", Machine=f"node.{name(n)}", **words, **sizes)
        yield slot(f"t{n}", CloudSite=name(n))
        yield schedd(name(n), huge, huge, huge, **recent(huge, 7), CurbMatchmaking=True)
        yield submitter(f"group_{name(n)}.user@x", huge, huge, at=name(n)) | {"HeldJobs": huge}
        yield group(f"group_{name(n)}", huge / 3)
        yield job(5, HoldReasonCode=huge - n, **to_post)
        yield running_job(n * 200, huge, huge, MachineAttrScalingFactorHEPSPEC060=huge, **to_post)


def as_long(ads):
    def spell(value):
        if isinstance(value, str) and not isinstance(value, Expr):
            return '"' + value.replace('"', '\\"') + '"'
        if isinstance(value, list):
            return "{ " + ",".join(str(spell(item)) for item in value) + " }"
        return str(value).lower() if isinstance(value, bool) else value

    return "".join("".join(f"{k} = {spell(v)}\n" for k, v in ad.items()) + "\n" for ad in ads)


def as_json(ads, indent=2):
    def spell(value):
        return f"/Expr({value})/" if isinstance(value, Expr) else value

    return json.dumps([{k: spell(v) for k, v in ad.items()} for ad in ads], indent=indent) + "\n"


def c_escape(byte):
    return chr(byte).replace("\\", "\\\\") if 32 <= byte < 127 else f"\\{byte:03o}"


def as_xml(ads):
    def spell(value):
        if isinstance(value, bool):
            return f'<b v="{"ft"[value]}"/>'
        if isinstance(value, list):
            return f"<l>{''.join(map(spell, value))}</l>"
        if type(value) is str:
            value = "".join(map(c_escape, value.encode(errors="surrogateescape")))
        tag = {int: "i", float: "r", str: "s", Expr: "e"}[type(value)]
        return f"<{tag}>{escape(str(value))}</{tag}>"

    def attributes(ad):
        return "".join(f'    <a n="{name}">{spell(value)}</a>\n' for name, value in ad.items())

    head = '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
    return head + "".join(f"<c>\n{attributes(ad)}</c>\n" for ad in ads) + "</classads>\n"
