"""docs/alerts.yml, tested by promtool on the metrics that the command gives for known pools."""

import json
import re
from pathlib import Path

from support import ads
from support.analysis import wait_for_idle_jobs
from support.command import PROJECT
from support.daemons import SCHEDD, call

RULES = PROJECT / "docs/alerts.yml"
KNOWN = Path(__file__).with_name("pools")


def test_each_rule_fires_for_its_fault_and_none_for_a_healthy_pool(
    reporter, prometheus, closed_address, start_collector, tmp_path
):
    def known(name):
        return "--ads", next(KNOWN.glob(f"*/{name}.ads"))

    def made_up(name, *pool):
        pool = [{"LastHeardFrom": ads.NOW} | ad for ad in pool]
        return "--ads", reporter.save(pool, f"{name}.ads")

    waiting = ads.submitter("user@x", running=2, idle=5)
    slot = ads.slot(Cpus=8, PartitionableSlot=True)
    standing = ads.schedd(running=2, idle=5)
    flowing = standing | ads.recent(90)
    out_of_memory = ads.machine("h.test", 16, [{"Memory": 16_000}] * 2, left={"Memory": 9})
    large = [ads.submitter(f"group_{n}.u@x", running=1, idle=9) for n in range(12)]
    small = ads.submitter("group_small.u@x", idle=1)
    full = ads.slot(**ads.busy())

    def analyzed(memory):
        pool = start_collector(ads.machine("h.test", 2, [{}, {}]))
        pool.start_schedd()
        pool.submit(SCHEDD, request_memory=memory, **{"MY.Requirements": True})
        wait_for_idle_jobs(pool, 1)
        pool.advertise([waiting])  # so that the group runs something
        return "--collector", pool.address, "--analyze"

    def with_silent(count):
        slots = (
            ads.slot(f"slot1@m{n}", LastHeardFrom=ads.NOW - 700 * (n < count)) for n in range(40)
        )
        return made_up(f"silent-{count}", *slots)

    cases = {
        "a-quarter-silent": (None, with_silent(10)),
        "more-silent": ("MachinesAreLost", with_silent(11)),
        "no-room": (None, analyzed(4000)),
        "no-machine": ("JobsFitNoMachine", analyzed(4001)),
        "full": (None, known("full-flowing")),
        "full-of-long-jobs": (None, known("full-standing")),
        "at-quota": (None, known("quota")),
        "new-jobs": (None, made_up("new", slot, flowing, waiting)),
        "full-of-memory": (None, known("memory-bound")),
        "no-memory-left": (None, made_up("memory", *out_of_memory, standing, waiting)),
        "stranded-but-flowing": (None, made_up("flow", slot | {"Memory": 9}, flowing, waiting)),
        "full-of-gpus": (None, known("gpus-all-claimed")),
        "shared": (None, known("shared-schedd")),
        "starving": ("GroupRunsNothing", known("starving")),
        "ours-starving": (
            "GroupRunsNothing",
            (*made_up("ours", full, flowing, *large, small), "--group", "group_small"),
        ),
        "refused": (
            "NegotiationFails",
            made_up(
                "refused",
                *(slot, standing, waiting),
                ads.negotiator(ads.NOW, LastNegotiationCycleSubmittersFailed0="user@x"),
            ),
        ),
        "stale": ("PoolReadingIsStale", known("full-flowing")),
        "old-dump": ("PoolReadingIsStale", known("full-flowing")),
        "unread": ("PoolCannotBeRead", ("--collector", closed_address)),
        "frozen": (
            "NegotiatorIsDown",
            made_up("frozen", slot, flowing, waiting, ads.negotiator(ads.NOW - 550)),
        ),
        "frozen-and-idle": (
            "NegotiatorIsDown",
            made_up("idle", slot, ads.negotiator(ads.NOW - 700)),
        ),
        "silent": (
            "ScheddIsSilent",
            made_up("silent", slot, *(ad | {"LastHeardFrom": 1} for ad in (flowing, waiting))),
        ),
        "limited": ("ScheddIsAtItsLimit", known("schedd-limit")),
        "unmatched": (
            "JobsStayUnmatchedWhileCoresAreFree",
            made_up("unmatched", slot, standing | ads.recent(9), waiting),
        ),
        "no-rate": (
            "JobsStayUnmatchedWhileCoresAreFree",
            made_up("rate", slot, ads.schedd(), waiting),
        ),
        "stranded": (
            "JobsWaitWhileCoresAreStranded",
            made_up("low", slot | {"Memory": 9}, standing, waiting),
        ),
    }
    series = []
    for pool, (_, source) in cases.items():
        text = reporter(*source, "--pool", pool, "--print", "prometheus").stdout
        for name, value in re.findall(r"(?m)^(htcondor.*) (\S+)$", text):
            if "timestamp" in name:
                is_old = (pool, "ads_timestamp" in name) in [("stale", False), ("old-dump", True)]
                value = "0" if is_old else "0+60"
            series.append({"series": name, "values": f"{value}x60"})
    machines = {  # in each minute
        "gone": ("MachinesAreLost", "400x20 290x40"),
        "all-gone": ("MachinesAreLost", "400x20 0x40"),
        "a-few-gone": (None, "400x20 380x40"),
        "restarted": (None, "400x30 20x14 400x14"),
    }
    for pool, (_, values) in machines.items():
        series.append({"series": f'htcondor_pool_machines{{pool="{pool}"}}', "values": values})
        series.append(
            {"series": f'htcondor_pool_silent_machines{{pool="{pool}"}}', "values": "0x60"}
        )
    cases |= machines
    expected = [
        {"labels": f'{{alertname="{alert}", pool="{pool}"}}', "value": 1}
        for pool, (alert, _) in cases.items()
        if alert
    ]
    expr = 'count by (alertname, pool) (ALERTS{alertstate="firing", severity=~"warning|critical"})'
    firing = {"expr": expr, "eval_time": "45m", "exp_samples": expected}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    assert "SUCCESS" in call(prometheus["promtool"], "check", "rules", RULES)
    assert "SUCCESS" in call(prometheus["promtool"], "test", "rules", tmp_path / "case.yml")
    assert {alert for alert, _ in cases.values()} == {
        None,
        *re.findall(r"alert: (\w+)", RULES.read_text()),
    }
