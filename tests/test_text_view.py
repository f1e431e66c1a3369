"""--print text."""

import re

import pytest

from support import ads


@pytest.fixture
def show(reporter):
    def run(pool, *arguments, env=None):
        reporter.save(ads.as_json(pool), "pool.json")
        result = reporter("--ads", "pool.json", "--print", "text", *arguments, env=env)
        assert (result.status, result.stderr) == (0, "")
        assert re.fullmatch(r"([ -~]{0,80}\n)+", result.stdout)
        return result.stdout

    return run


def test_the_first_lines_say_how_full_what_can_start_and_how_deep(show):
    assert show(ads.small_pool()).splitlines()[1:4] == [
        "Full       40.0% of 10 cores (3 of 5 slots, 2 machines)",
        "Can start  jobs for up to 6 cores now",
        "Queue      7 jobs waiting for 7 cores; 3 running, 1 held",
    ]


def test_bars_are_in_proportion(show):
    text = show(ads.small_pool())
    assert re.search(r"cores claimed +#{8}\.{12} +40\.0%", text)
    assert re.search(r"group_atlas +#{6}\.{14} 3 running, 7 waiting", text)


def test_warnings_come_first_and_empty_sections_are_left_out(show):
    text = show([ads.slot()])
    assert text.startswith("warning: no schedds are advertised\n")
    assert not re.search("GPUs|group|Queue|stranded|efficiency", text)


def test_an_unread_pool_shows_no_figures(reporter, closed_address):
    text = reporter("--collector", closed_address, "--print", "text").stdout
    assert text.startswith("error: startd query failed") and "Full" not in text


def test_a_huge_pool_fits_a_screen_and_says_how_many_more(show):
    pool = [ads.slot(f"s@node.site{n}", **ads.busy(Cpus=10**7, GPUs=9)) for n in range(100)]
    pool += [ads.schedd(f"submit{n}", running=10**8, idle=10**12) for n in range(60)]
    pool += [ads.submitter(f"group_{n}.user@x", idle=10**6) for n in range(30)]
    text = show(pool)
    assert re.findall(r"and (\d+) more", text) == ["95", "25", "55"]
    assert len(text.splitlines()) <= 40
    assert "10 of 10 TiB" in show([ads.slot(**ads.busy(Memory=10 * 2**20))])


def test_names_stay_text_in_any_locale(show):
    name = "\x1b[2J\x07\r\n\x9b\u202eZürich\U0001f600" * 20
    pool = [ads.slot(CloudSite=name), ads.schedd(name, idle=1)]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "\\x1b[2" in show(pool, env=locale)


def test_the_load_says_how_many_slots_it_leaves_out(show):
    parent, *_ = ads.machine("h.test", 4, [{}, {}], TotalCondorLoadAvg=1.5)
    text = show([parent], "--detail")
    assert re.search(r"Load +0\.75 .*underused: \?\n +and 2 busy slots not measured", text)


def test_detail_adds_the_waits_and_the_efficiency(show):
    jobs = [ads.idle_job(5400), ads.running_job(7200, 360), ads.running_job(60, 180, cores=4)]
    text = show(ads.small_pool() + jobs, "--detail")
    assert re.search(r"waited \(longest 1h 30m\)\n  under 4h +#{20} 1\n", text)
    assert re.search(r"single-core.*\n  under 4h +#\.{19} +5\.0%  1 job\n", text)
    assert re.search(r"multi-core.*\n  under 10m +#{15}\.{5} +75\.0%  1 job\n", text)
    assert "Stalled    1 job " in text
