"""What the manual shows is what the command does. `pytest --rewrite` brings it up to date."""

import re
import shlex
from typing import get_args

import pytest

import pool_reporter
from support import ads
from support.analysis import machine
from support.answers import CAUSES
from support.command import PROJECT
from support.daemons import SCHEDD
from support.manual import FIGURE_TABLES, with_figure_tables

README, RECORD = PROJECT / "README.md", PROJECT / "docs/record.md"
DESIGN = PROJECT / "docs/design.md"


@pytest.fixture
def sample(reporter):
    """The record behind the README's first command, less what differs from run to run."""
    command = re.search(r"bin/pool-reporter (--pool sample .*) text\n", README.read_text())[1]
    reporter.home = PROJECT
    record = reporter(*shlex.split(command)).record
    assert "warnings" not in record["reading"], "the manual must not be written from this"
    record["collected_at"], record["reading"]["collect_seconds"] = "2026-12-25T12:00:00Z", 0.05
    return record


def test_the_sample_shows_several_reasons_a_quota_and_an_estimate(sample):
    wait = sample["reading"]["queue"]["wait"]
    assert sum(map(bool, wait["by_reason"].values())) >= 3 and wait["clear_seconds"]
    assert all(group["quota_cores"] for group in wait["groups"])
    assert "negotiator" in sample["reading"]


def test_the_readme_shows_the_samples_picture(sample, assert_file_holds):
    assert_file_holds(PROJECT / "docs/sample-pool.svg", pool_reporter.as_svg(sample) + "\n")
    assert "(docs/sample-pool.svg)" in README.read_text()


def test_the_readmes_example_is_made_from_its_pool(reporter, start_pool, queue, assert_file_holds):
    """A real schedd's jobs, and a full pool that is made up so that its figures stand still."""
    eic = {"accounting_group": "eic"}
    queue.add(40, waited=1200, **eic)
    queue.add(12, request_cpus=32, **eic)
    queue.add(3, request_gpus=1, **eic)
    full = {"children": [{"Memory": 1500}] * 16, "left": {"Memory": 8000}, "lists": True}
    pool = machine("node1", 16, **full)
    pool += machine("node2", 16, **full | {"children": [{"GPUs": 1}, *full["children"][1:]]})
    pool += [ads.group("eic", 8, "byquota"), ads.group("atlas", 24, "byquota")]
    pool += [queue.ad | ads.recent(20) | {"TotalRunningJobs": 8, "TotalIdleJobs": 55}]
    pool += [ads.submitter("eic.prod@test", 8, 55, at=SCHEDD) | {"SubmitterTag": ""}]
    pool += [ads.schedd("submit2.test", 24, 300, **ads.recent(40))]
    pool += [ads.submitter("atlas.prod@test", 24, 300, at="submit2.test")]

    before, command, _, after = re.split(
        r"(?s)(\$ pool-reporter [^\n]*\n)(.*?)(?=```)", README.read_text()
    )
    flags = shlex.split(command.replace("cm.example.org", start_pool(pool).address))[2:]
    record = reporter(*flags, "--print", "json").record
    record["collected_at"] = "2026-12-25T12:00:00Z"
    record["reading"]["collector"] = "cm.example.org"
    record["reading"]["queue"]["wait"]["age_seconds"] = 120
    top = pool_reporter.as_text(record).partition("\nGroups and quotas")[0]
    assert_file_holds(README, before + command + top + after)


def test_the_tables_are_the_declared_figures(assert_file_holds):
    assert_file_holds(RECORD, with_figure_tables(RECORD))
    tables = [words.split() for _, words in re.findall(FIGURE_TABLES, RECORD.read_text())]
    listed = [key for part, *keys in tables if part == "Reading" for key in keys]
    assert sorted(listed) == sorted(pool_reporter.Reading.__annotations__)


def test_every_flag_and_reason_is_explained(reporter, dump):
    flags = re.findall(r"--[a-z-]+", reporter(*dump, "--help").stdout)
    for page, names in (
        ("operations", flags),
        ("rules", pool_reporter.REASONS + pool_reporter.VERDICTS),
    ):
        text = (PROJECT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(f"`{name}[` ]", text)] == []


def test_the_rules_have_the_table_of_causes_and_the_order_of_ties():
    text = (PROJECT / "docs/rules.md").read_text()
    rows = re.findall(r"(?m)^\| (\w+) \|.*\| `(\w+)` \| (Yes|No) \|$", text)
    assert rows == [
        (name, cause.reason, "No" if cause.no_time else "Yes") for name, cause in CAUSES.items()
    ]
    ties = re.search(r"(?s)A tie goes to the first of (.*?)\.", text)[1]
    assert re.findall(r"\w+(?=`)", ties) == pool_reporter.REASONS


def test_the_physicists_page_has_the_screens_words():
    obstacles = get_args(get_args(pool_reporter.Obstacle)[0])
    words = [name.replace("_", " ") for name in (*pool_reporter.REASONS, *obstacles)]
    text = (PROJECT / "docs/waiting.md").read_text()
    assert [w for w in (*words, *pool_reporter.VERDICT_WORDS.values()) if w not in text] == []


def test_the_released_names_are_listed():
    section = DESIGN.read_text().partition("Names that programs may use")[2].partition("\n#")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", section)))
    assert sorted(listed) == sorted(pool_reporter.__all__) and len(listed) >= 14
    assert all(hasattr(pool_reporter, name) for name in listed)


def test_every_link_leads_somewhere():
    for page in README, *PROJECT.glob("docs/*.md"):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text()
            titles = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (page.name, file, anchor)
