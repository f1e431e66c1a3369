"""What the manual shows is what the command does. `pytest --rewrite` brings it up to date."""

import json
import re
import shlex

import pytest

import pool_reporter
from support.command import PROJECT

README, RECORD = PROJECT / "README.md", PROJECT / "docs/record.md"
FIGURE_TABLES = r"(<!-- figures: (.*) -->\n)(?:\|.*\n)*"


def with_block(page, language, text):
    block = rf"(```{language}\n).*?(```)"
    return re.sub(block, lambda m: m[1] + text + "\n" + m[2], page.read_text(), count=1, flags=re.S)


@pytest.fixture
def sample(reporter):
    """The record behind the README's first command, less what differs from run to run."""
    command = re.search(r"bin/pool-reporter (--pool sample .*) text\n", README.read_text())[1]
    reporter.home = PROJECT
    record = reporter(*shlex.split(command), "--fullness", "cores").record
    record["collected_at"], record["reading"]["collect_seconds"] = "2026-12-25T12:00:00Z", 0.05
    return record


def test_the_sample_shows_several_reasons_a_quota_and_an_estimate(sample):
    wait = sample["reading"]["queue"]["wait"]
    assert sum(map(bool, wait["by_reason"].values())) >= 3 and wait["clear_seconds"]
    assert all(group["quota_cores"] for group in wait["groups"])
    assert "negotiator" in sample["reading"] and "warnings" not in sample["reading"]


def test_the_readme_shows_the_top_of_the_text_and_the_picture(sample, assert_file_holds):
    top = pool_reporter.as_text(sample).split("\n\n")[0]
    assert_file_holds(README, with_block(README, "text", top))
    assert_file_holds(PROJECT / "docs/sample-pool.svg", pool_reporter.as_svg(sample) + "\n")
    assert "(docs/sample-pool.svg)" in README.read_text()


def test_the_example_record_is_the_samples(sample, assert_file_holds):
    """Small objects are on one line, to keep the page short."""
    text = pool_reporter.as_json(sample)
    short = re.sub(r"\{[^{}]*\}", lambda flat: json.dumps(json.loads(flat[0])), text)
    assert_file_holds(RECORD, with_block(RECORD, "json", short))


def table_rows(part, path="", labels=(), keys=None):
    """Keys that are declared alike share a row, as do the rows below them."""
    figures = [figure for figure in pool_reporter.figures_in(part) if not keys or figure[0] in keys]
    alike = pool_reporter.grouped(figures, lambda f: (f[1], f[2].label) if f[2].label else f[0])
    for declared in alike.values():
        _, kind, figure = declared[0]
        names = ", ".join(key for key, _, _ in declared)
        key = path + (f"{{{names}}}" if len(declared) > 1 else names)
        all_labels = [*labels, *filter(None, [figure.label, figure.by])]
        metric = figure.metric + (f"{{{','.join(all_labels)}}}" if all_labels else "")
        if meaning := "; ".join(dict.fromkeys(f.meaning for _, _, f in declared)):
            shown = "" if part is pool_reporter.DerivedMetrics else f"`{key}`"
            yield f"| {shown} | {meaning} | {f'`{metric}`' if figure.metric else ''} |\n"
        if hasattr(kind, "__total__") and kind is not pool_reporter.Reading:
            yield from table_rows(kind, key + ("[]." if figure.by else "."), all_labels)


def test_the_tables_are_the_declared_figures(assert_file_holds):
    def table(match):
        part, *keys = match[2].split()
        rows = table_rows(getattr(pool_reporter, part), keys=keys)
        return match[1] + "| Key | Meaning | Metric |\n|---|---|---|\n" + "".join(rows)

    assert_file_holds(RECORD, re.sub(FIGURE_TABLES, table, RECORD.read_text()))
    tables = [words.split() for _, words in re.findall(FIGURE_TABLES, RECORD.read_text())]
    listed = [key for part, *keys in tables if part == "Reading" for key in keys]
    assert sorted(listed) == sorted(pool_reporter.Reading.__annotations__)


def test_every_flag_and_reason_is_explained(reporter, dump):
    flags = re.findall(r"--[a-z-]+", reporter(*dump, "--help").stdout)
    for page, names in ("operations", flags), ("waiting", pool_reporter.REASONS):
        text = (PROJECT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(f"`{name}[` ]", text)] == []
