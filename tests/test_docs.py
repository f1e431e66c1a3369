"""What the manual shows is what the command does."""

import json
import re
import shlex

from support.command import PROJECT
from support.daemons import call

README = (PROJECT / "README.md").read_text()
OPERATIONS = (PROJECT / "docs/operations.md").read_text()


def block_in(page, language):
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_readme_shows_the_real_output(reporter):
    arguments = shlex.split(block_in(README, "sh").rpartition("pool-reporter")[2])
    reporter.home = PROJECT
    printed, shown = reporter(*arguments).stdout, block_in(README, "text")
    assert re.sub(r"at \S+Z", "", printed) == re.sub(r"at \S+Z", "", shown)


def test_every_flag_and_metric_is_listed(reporter, dump):
    flags = re.findall(r"--[a-z-]+", reporter(*dump, "--help").stdout)
    metrics = re.findall(
        r"HELP htcondor_pool_(\w+)", (PROJECT / "tests/golden/metrics.txt").read_text()
    )
    assert [name for name in flags + metrics if not re.search(f"`{name}[` ]", OPERATIONS)] == []


def test_the_alert_rules_are_valid_and_fire(prometheus, tmp_path):
    (tmp_path / "rules.yml").write_text(block_in(OPERATIONS, "yaml"))
    readings = {  # of a pool that has every fault, and of one that has none
        "reading_timestamp_seconds{%s}": ("0x60", "0+60x60"),
        "up{%s}": ("0x60", "1x60"),
        'cores{%s,use="stranded"}': ("10x60", "1x60"),
        'cores{%s,use="claimed"}': ("90x60", "99x60"),
        'queue_jobs{%s,status="idle"}': ("5x60", "5x60"),
    }
    series = [
        {"series": "htcondor_pool_" + name % f'pool="{pool}"', "values": values}
        for name, pair in readings.items()
        for pool, values in zip(("sick", "well"), pair)
    ]
    firing = {
        "expr": 'count by (pool) (ALERTS{alertstate="firing"})',
        "eval_time": "45m",
        "exp_samples": [{"labels": '{pool="sick"}', "value": 3}],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [case]}))
    for arguments in (["check", "rules", "rules.yml"], ["test", "rules", "case.yml"]):
        assert "SUCCESS" in call(prometheus["promtool"], *arguments, cwd=tmp_path)
