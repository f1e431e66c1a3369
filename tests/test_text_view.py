"""--print text."""

import re
from pathlib import Path

import pytest

import pool_reporter
from support import ads
from support.command import PROJECT
from support.waiting import pool_with, waiting

KNOWN = Path(__file__).with_name("pools") / "waiting"


@pytest.fixture
def show(reporter):
    def run(pool, *arguments, env=None):
        reporter.save(ads.as_json(pool) if isinstance(pool, list) else pool.read_text(), "pool")
        result = reporter("--ads", "pool", "--print", "text", *arguments, env=env)
        assert (result.status, result.stderr) == (0, "")
        assert re.fullmatch(r"([ -~]{0,80}\n)+", result.stdout)
        return result.stdout

    return run


def test_the_first_lines_are_the_answer(show):
    top = " ".join(show(KNOWN / "fragmented.ads").split("\n\n")[0].split())
    assert re.search(
        r"Waiting 1 job waits because .* In use 75.0% of 32 cores \(4 of 8 slots, 1 machine\)"
        r" Room 8 cores free; the largest opening is 2 cores, 3.8 GiB",
        top,
    )


def test_each_groups_row_has_its_reason_and_its_time_or_why_not(show):
    assert show(KNOWN / "../groups/starving.ads").split("\n\n")[1].splitlines()[1:] == [
        "  atlas  95 jobs  pool full  about 4 minutes",
        "  lsst    6 jobs  too large  no estimate: it needs a larger opening",
        "  dune    2 jobs  pool full  no estimate: too few of its jobs started lately",
    ]


@pytest.mark.parametrize(("idle", "age"), [(5, "2 minutes"), (0, "5 minutes")])
def test_the_queues_line_has_its_age(reporter, idle, age):
    counts = [
        ad | {"LastHeardFrom": ads.NOW - 130} for ad in (ads.schedd(idle=idle), waiting(idle))
    ]
    text = reporter("--ads", reporter.save(pool_with(*counts)), "--print", "text").stdout
    assert re.search(
        rf"Queue {idle} idle, [^.]* \(counts up to {age} old\)", " ".join(text.split())
    )


def test_one_group_has_no_row_to_repeat_the_answer(show):
    text = " ".join(show(KNOWN / "../groups/memory-bound.ads").split())
    assert text.count("about 1 minute") == text.count("full") == 1


def test_the_rows_do_not_repeat_a_reason_that_they_all_have(show):
    text = show(KNOWN / "../groups/own-schedds.ads")
    assert text.count("full") == 1 and len(re.findall(r"jobs  about", text)) > 1


def test_little_memory_is_not_shown_as_none(show):
    assert "the largest opening is 1 core, 40 MiB" in show([ads.slot(Memory=40)])


def test_the_age_of_the_counts_is_given(show):
    assert "up to 3 minutes old" in show(KNOWN / "../groups/own-schedds.ads")


def test_a_weight_that_is_not_cores_is_not_called_cores(show):
    pool = [ads.slot(SlotWeight=2000), ads.schedd(idle=1), ads.group("a", 4000)]
    pool += [ads.submitter("a.u@x", 2, 1, cores=2000), ads.submitter("u@x", 3, cores=2000)]
    text = " ".join(show(pool).split())
    assert "a holds 4,000 of its 4,000 in slot weight" in text and "want 2,000 in weight" in text
    assert "6,000 in weight" in text and "000 core" not in text


def test_bars_are_in_proportion_and_sites_are_by_cores(show):
    pool = [*ads.machine("n.a", 64, [{}] * 16), *ads.machine("n.b", 32, [{"Cpus": 32}])]
    text = show(pool)
    assert re.search(r"cores claimed +#{8}\.{8} +50\.0%", text)
    assert re.search(r"\n  a +#{4}\.{12} +25\.0%  16 of 64\n  b +#{8} +100\.0%", text)


def test_groups_are_drawn_against_their_quotas(show):
    pool = [ads.slot(), ads.schedd(), ads.group("a", 16), ads.group("b", 4, "byquota")]
    pool += [ads.submitter("a.u@x", 8, 3), ads.submitter("b.u@x", 6, 2), ads.submitter("u@x", 1)]
    text = show(pool)
    assert re.search(r"  a +#{8}\.{8} 8 of 16 cores, 3 waiting\n", text)
    assert re.search(r"  b +#{4}\+{2} +6 of 4 cores, 2 waiting\n  other +# +1 core,", text)


def test_a_groups_bar_says_that_it_includes_a_subgroups(show):
    pool = [ads.slot(), ads.schedd(), ads.group("a", 16), ads.group("a.b", 4)]
    text = show([*pool, ads.submitter("a.u@x", 8, 3), ads.submitter("a.b.u@x", 2, 2)])
    assert "10 of 16 cores, 5 waiting, with subgroups a.b" in " ".join(text.split())


def test_warnings_come_first_and_charts_of_one_row_are_left_out(show):
    text = show([ads.slot()])
    assert text.startswith("warning: no schedds are advertised\n") and "Queue    unknown" in text
    assert not re.search("GPUs|Groups|site|reason|stranded|efficiency", text)


def test_this_pools_demand_comes_before_a_flocking_schedds_totals(show):
    text = show(KNOWN / "flocked-in.ads")
    assert re.search(r"Queue +10 waiting here, for 10 cores. The schedds, .*20,000 idle", text)
    assert text.count("20,000") == 1


def test_an_unread_pool_shows_no_figures(reporter, closed_address):
    text = reporter("--collector", closed_address, "--print", "text").stdout
    assert text.startswith("error: startd query failed") and "In use" not in text


def test_a_huge_pool_fits_a_screen_and_says_how_many_more(show):
    pool = [ads.slot(f"s@node.site{n}", **ads.busy(Cpus=10**5, GPUs=9)) for n in range(100)]
    pool += [ads.slot(f"{state}@node.site1", State=state) for state in ("Owner", "Drained")]
    pool += [ads.schedd(f"s{n}", 10**8, 10**12, CurbMatchmaking=n == 1) for n in range(60)]
    pool += [ads.submitter(f"group_{n}.user@x", idle=10**6, at=f"s{n}") for n in range(30)]
    text = show(pool)
    assert re.findall(r"and (\d+) more", text) == ["18"] and "--print svg" in text
    assert len(text.splitlines()) <= 40
    assert "10 TiB of 10 TiB" in show([ads.slot(**ads.busy(Memory=10 * 2**20))])


def test_names_stay_text_in_any_locale(show):
    name = "\x1b[2J\x07\r\n\x9b\u202eZürich\U0001f600" * 20
    pool = [ads.slot(CloudSite=name), ads.slot("slot1@b.test"), ads.schedd(name, idle=1)]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "\\x1b[2" in show(pool, env=locale)


def test_the_load_says_how_many_slots_it_leaves_out(show):
    parent, *_ = ads.machine("h.test", 4, [{}, {}], TotalCondorLoadAvg=1.5)
    assert re.search(r"Load +0\.75 .*\? underused, 2 not measured", show([parent], "--detail"))


def test_a_dump_of_jobs_alone_shows_their_figures(show):
    jobs = [ads.idle_job(5400), ads.idle_job(5), ads.running_job(7200, 360)]
    text = show([*jobs, ads.running_job(60, 180, cores=4)], "--detail")
    assert "Jobs     2 idle, 2 running\n" in text and "Waited   1.5 hours at most" in text
    assert re.search(r"under 4h +#{16} 1 job\n", text) and "1 job below 10%" in text
    assert re.search(r"single-core, under 4h +#\.{15} +5\.0%  1 job\n", text)
    assert re.search(r"multi-core, under 10m +#{12}\.{4} +75\.0%  1 job\n", text)


SAVED = [*sorted(KNOWN.parent.glob("*/*.ads")), PROJECT / "docs/sample-pool.ads"]


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_no_line_holds_one_word_and_none_stands_for_one_row(read_ads, path):
    reading = read_ads(path.read_bytes(), *["--detail"] * ("JobStatus" in path.read_text()))
    reading["collector"] = "cm.test"
    record = {"pool": "lab", "collected_at": "2026-12-25T12:00:00Z", "reading": reading}
    text = pool_reporter.as_text(record)
    assert not re.search(r"(?m)^ +\S+$|^  and 1 more", text), text
    assert not re.search(r"(second|minute|hour)s? to [\d.]+ \1", " ".join(text.split()))


def test_a_row_that_is_too_long_goes_on_under_its_last_cell(show):
    pool = [ads.slot(), ads.schedd(), ads.submitter("group_of_a_long_name.u@x", 1, 3, cores=9)]
    pool += [ads.submitter("group_b.u@x", 0, 1)]
    first, second = show(pool).split("\n\n")[1].splitlines()[1:3]
    assert first.index("no estimate") == len(second) - len(second.lstrip())


def test_schedds_with_no_jobs_are_not_counted_as_left_out(show):
    assert "more" not in show([ads.slot(), *(ads.schedd(f"s{n}", running=n) for n in range(3))])
