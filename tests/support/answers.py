"""The record for made-up ads and made-up results of the matching, with no daemon or worker."""

import os
from collections import Counter
from itertools import chain

import pool_reporter as module
from support import ads
from support.analysis import OURS
from support.daemons import bindings

SCHEDD = ads.schedd()["Name"]
GROUP = OURS["accounting_group"]
ACCOUNT = f"{GROUP}.someone"
CAUSES = {name: row for name, row in vars(module.Causes).items() if type(row) is module.Cause}


def kind(jobs, verdict="no_room", obstacle="cores", cores=1, cluster=1, **more):
    """Jobs that the pool's running jobs make room for, unless `more` says otherwise."""
    own = {name: more.pop(name) for name in module.IdleKind._fields if name in more}
    is_matched = verdict in ("no_room", "could_start") and not more.get("is_too_early")
    found = {"pool_makes_room": True if is_matched else None, **more}
    request = {"cores": cores, "memory": 1024, "gpus": int(obstacle == "gpus"), "disk": 1}
    usual = {
        **{"job_id": (cluster, 0), "schedd": SCHEDD, "account": ACCOUNT, "jobs": jobs},
        **{"longest_wait": 60, "most_starts": 0},
        **{"at_concurrency_limit": False, "limit_holders": 0},
        "first_turns": [(cluster, process) for process in range(min(jobs, 20))],
        "match": module.Match(verdict, obstacle, request, **found),
    }
    return module.IdleKind(**usual | own)


def listed(schedd, account, **fields):
    """The sums of an account's jobs. What `fields` does not give is empty."""
    counts = {name: Counter(fields.pop(name, {})) for name in ("by_state", "slots", "hold_codes")}
    empty = {"ages": [], "submissions": [], "to_come": 0, "may_have_more": False}
    return module.JobSums(schedd, account, **counts, **empty | fields)


def as_listed(ad):
    """The running and held jobs that a Submitter ad counts."""
    slots = {(ad.running_weight / (ad.running or 1), 1): ad.running}
    states, holds = {"running": ad.running, "held": ad.held}, +Counter({1: ad.held})
    return listed(ad.schedd, ad.name, by_state=states, slots=slots, hold_codes=holds)


def record_of(pool, kinds=None, group=GROUP, unread=(), **changes):
    """With `kinds`, it is as if --analyze had found those, and could not read some schedds."""
    bindings()
    contents = module.DumpContents(detail=False)
    for number, ad in enumerate(pool):
        contents.add(module.json_ad({"LastHeardFrom": ads.NOW} | ad), number)
    survey = module.Survey("made up", {}, **contents.parts())._replace(**changes)
    if kinds is not None:
        scope = module.analysis_scope(survey, group)
        asked = scope.by_schedd.keys()
        read = asked - set(unread)
        kinds = [k for k in kinds if k.schedd.lower() in read and scope.includes(k.account)]
        failures = dict.fromkeys(asked - read, "connection refused")
        counted = chain.from_iterable(scope.by_schedd[name] for name in read if group)
        accounts = [as_listed(ad) for ad in counted if ad.running or ad.held]
        accounts += [listed(k.schedd, k.account, by_state={"waiting": k.jobs}) for k in kinds]
        survey = survey._replace(analysis=module.Analysis(scope, kinds, accounts, failures))
    flags = ["--ads", os.devnull, *(["--group", group] if group else [])]
    flags = vars(module.parse_flags(flags)) | {"collectors": (), "monitor": None, "cautions": ()}
    settings = module.Settings(**{name: flags[name] for name in module.Settings._fields})
    reading = module.summarise(survey, settings)
    return {"pool": "lab", "collected_at": "2026-12-25T12:00:00Z", "reading": reading}
