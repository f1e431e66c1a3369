"""--ads: files as people save them, and files that must be refused."""

import bz2
import gzip
import lzma
import os
import re
import time
from itertools import chain, repeat

import pytest

import pool_reporter
from support import ads
from support.command import TOKEN, Reporter, figures_of
from support.host import on_this_host

LONG, JSON = ads.as_long(ads.small_pool()), ads.as_json(ads.small_pool())
XML = ads.as_xml(ads.small_pool())
FORMS = {"long": ads.as_long, "json": ads.as_json, "xml": ads.as_xml}
PROMPT = "[ops@monitor ~]$ "
BANNER = "\n\n-- Schedd: submit1.example.org : <127.0.0.1:9618?addrs=127.0.0.1-9618> @ 01/31/26\n"

SAVINGS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r", 9).replace("\r\n", "\r\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "Latin-1 comment": lambda text: f"# Zürich\n{text}".encode("latin-1"),
    "spaces": lambda text: "\n \n" + text.replace("\n", " \t\n  "),
    "prompts": lambda text: f"{PROMPT}condor_status -any\n{text}{PROMPT}",
    "banner": lambda text: BANNER + text + "All queues are empty\n",
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return figures_of(Reporter(tmp_path_factory.mktemp("clean")).read(LONG))


@pytest.mark.parametrize("text", [LONG, JSON, XML], ids=FORMS)
@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_a_dump_as_people_save_it(reporter, clean, text, save):
    assert figures_of(reporter.read(save(text))) == clean


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(reporter, clean, pack):
    reading = reporter("--ads", "-", "--print", stdin=pack(LONG.encode())).reading
    assert figures_of(reading) == clean and clean["slots"]["total"] == 5


def test_the_daemons_own_ads_are_not_slots(reporter, clean):
    others = [ads.slot("node1.example.org", MyType=kind) for kind in ("StartD", "DaemonMaster")]
    assert figures_of(reporter.read(ads.small_pool() + others)) == clean


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n"], ids=ascii)
@pytest.mark.parametrize("text", ["a{}b", "{}b", "a{}", "a{0}# b{0}c", 'a"b{}c'])
def test_a_line_break_in_a_string_of_the_long_form(reporter, clean, text, line_break):
    pool = [{"Note": text.format(line_break)} | ad for ad in ads.small_pool()]
    assert reporter.read(pool) == clean


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_a_tools_words_between_two_dumps(reporter, clean, write):
    def read(words):
        first, second = ads.small_pool()[:4], ads.small_pool()[4:]
        return figures_of(reporter.read(write(first) + words + write(second)))

    assert read("WARNING: GSI is enabled [sic] {really}!\nFor details, see the manual\n") == clean
    failed = read("\n-- Failed to fetch ads from: <127.0.0.1:9>\nCEDAR:6001:Failed to connect\n")
    assert failed == clean | {
        "warnings": ["the file says that a query failed, so it may lack some ads"]
    }


FAILURE = "\n-- Failed to fetch ads from: submit2\nCEDAR:6001:Failed to connect\n"


@pytest.mark.parametrize(
    "text",
    [
        *(FAILURE + text for text in (LONG, JSON, XML)),
        JSON.replace("},", "}," + FAILURE.lstrip(), 1),
        JSON.replace('Partitionable"', "Partition" + FAILURE + 'able"', 1),
        XML.replace("</c>", "</c>" + FAILURE, 1),
    ],
    ids=["above long", "above JSON", "above XML", "in JSON", "in a JSON string", "in XML"],
)
def test_a_tools_failure_is_noticed_anywhere(reporter, clean, text):
    warnings = ["the file says that a query failed, so it may lack some ads"]
    assert figures_of(reporter.read(text)) == clean | {"warnings": warnings}


def test_the_views_say_when_the_ads_are_from(reporter, dump):
    assert "not dated" in " ".join(reporter(*dump, "--print", "text").stdout.split())
    dated = [ad | {"LastHeardFrom": float(ads.NOW - n)} for n, ad in enumerate(ads.small_pool())]
    for view, when in {
        "json": '"ads_at": "2023-11-14T22:13:20Z"',
        "text": "ads from 2023-11-14T22:13:20Z",
        "svg": "ads from 2023-11-14T22:13:20Z",
        "prometheus": f'ads_timestamp_seconds{{pool="bnl-scdf"}} {ads.NOW}',
    }.items():
        shown = reporter("--ads", reporter.save(dated), "--print", view).stdout
        assert when in " ".join(shown.split())


def test_a_dump_needs_no_htcondor_configuration(reporter, dump):
    result = reporter(*dump, "--print", "--strict", env={"CONDOR_CONFIG": "absent"})
    assert (result.status, result.reading["slots"]["total"]) == (0, 5)


def test_no_dtd_is_fetched(reporter, ingest, clean):
    assert figures_of(reporter.read(XML.replace("classads.dtd", ingest.url))) == clean
    assert not ingest.requests


def test_xml_may_hold_raw_bytes(reporter):
    reading = reporter.read(
        ads.as_xml([ads.slot(CloudSite="RAW")]).replace("RAW", "a\x1b&lt;\udcfc")
    )
    assert reading["sites"][0]["name"] == "a\\x1b<\\xfc"


REFUSED = {
    "empty": ("", "empty"),
    "blank": (" \r\n\n", "empty"),
    "empty list": ("[\n]\n", "no slot"),
    "cut in a number": (LONG[: LONG.rindex("Memory = 2000") + 11], "cut off"),
    "cut in a name": (LONG[: LONG.rindex("Memory") + 3], "cut off"),
    "cut JSON": (JSON[:-40], "cut off"),
    "JSON cut between ads": (JSON[: JSON.index("},") + 3], "cut off"),
    "cut gzip": (gzip.compress(LONG.encode())[:-20], "gzip data is cut off"),
    "JSON cut, then whole": (JSON[: JSON.index("},") + 3] + JSON, "cut off"),
    "cut XML": (XML[: XML.rindex("<c>")], "cut off"),
    "XML entity": (XML.replace('SYSTEM "classads.dtd"', '[<!ENTITY a "aaaa">]'), "entities"),
    "XML outside entity": (XML.replace("Claimed", "&state;"), "entities"),
    "error between ads": (LONG + "Error: lost connection\n" + LONG, "is not 'Name = value'"),
    "bzip2": (bz2.compress(LONG.encode()), "compressed"),
    "xz": (lzma.compress(LONG.encode()), "compressed"),
    "stray line": (LONG.replace("Cpus", "Error: lost connection\nCpus", 1), "line 7"),
    "no blank lines": (LONG.replace("\n\n", "\n"), "run together"),
    "double spaced": (LONG.replace("\n", "\n\n"), "no MyType"),
    "settings file": (f"SWF_REPORT_TOKEN={TOKEN}\n", "no MyType"),
    "deep JSON": ('[{"a": ' + "[" * 100_000, "recursion limit"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_dump_is_refused_with_the_command_for_a_right_one(reporter, ingest, content, cause):
    result = reporter("--ads", reporter.save(content))
    assert (result.status, result.stdout, ingest.requests) == (2, "", [])
    assert cause in result.stderr.partition("pool.ads: ")[2]
    assert "condor_status -any -long" in result.stderr


NESTED = {"long": ("{", "}"), "json": ("[", "]"), "xml": ("<l>", "</l>")}


@pytest.mark.parametrize("depth", [600, 100_000])
@pytest.mark.parametrize("name", ["Start", "ChildDisk", "Unread"])
@pytest.mark.parametrize("form", FORMS)
def test_lists_that_are_nested_deep_are_read_or_refused_in_words(reporter, form, name, depth):
    text = FORMS[form]([ads.machine("h.test", 8, [{}])[0] | {name: 7777}])
    opening, closing = NESTED[form]
    text = re.sub("<i>7777</i>|7777", opening * depth + closing * depth, text)
    result = reporter("--ads", reporter.save(text), "--print")
    if result.status == 2:
        assert "nested deeper than Python's recursion limit" in result.stderr
    else:
        assert result.reading["cores"]["total"] == 8


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_an_ad_over_the_limit_is_refused_with_the_limit_named(reporter, write):
    text = write([ads.slot(Note="HUGE", **{f"A{n}": n for n in range(5000)})])
    result = reporter("--ads", reporter.save(text.replace("HUGE", "x" * 2**25)), "--print")
    assert result.status == 2 and "over the limit of 16 MiB" in result.stderr
    assert "cut off" not in result.stderr


def dated(reporter, *ages):
    """The small pool, whose first ads are that old. The others have the last age."""
    ages = chain(ages, repeat(ages[-1]))
    pool = [ad | {"LastHeardFrom": int(time.time()) - next(ages)} for ad in ads.small_pool()]
    return "--ads", reporter.save(pool)


def test_an_old_dump_is_read_but_not_posted(reporter, ingest):
    result = reporter(*dated(reporter, 365 * 86_400))
    assert result.status == 2 and re.search("365 days old.* --print or --no-post", result.stderr)
    just_too_old = dated(reporter, 901)
    assert reporter(*just_too_old, "--textfile", "pool.prom").status == 2
    assert [reporter(*just_too_old, flag).status for flag in ("--print", "--no-post")] == [0, 0]
    assert not ingest.requests and not (reporter.home / "pool.prom").exists()


def test_a_dump_is_as_old_as_its_newest_ad(reporter, ingest):
    assert reporter(*dated(reporter, 9000, 600, 9000)).status == 0 and ingest.bodies


def jobs_from(age):
    return [ads.job(1, ServerTime=int(time.time()) - age)]


@pytest.mark.parametrize("beside", [[], [0], [0, 0]], ids=["alone", "fresh slots", "fresh jobs"])
def test_old_job_ads_are_not_posted(reporter, ingest, beside):
    fresh = [ads.slot(LastHeardFrom=int(time.time())), *jobs_from(0)][: len(beside)]
    old = "--ads", reporter.save([*fresh, *jobs_from(7 * 86_400)]), "--detail"
    result = reporter(*old)
    assert result.status == 2 and "a job ad in it is 7 days old" in result.stderr
    saved_at = pool_reporter.seconds_since_epoch(reporter(*old, "--print").record["ads_at"])
    assert saved_at <= time.time() - 7 * 86_400 and not ingest.requests
    assert reporter("--ads", reporter.save([*fresh, *jobs_from(9)]), "--detail").status == 0


def test_job_ads_that_are_not_read_do_not_date_a_dump(reporter, ingest):
    pool = [ads.slot(LastHeardFrom=int(time.time())), *jobs_from(9000)]
    assert reporter("--ads", reporter.save(pool)).status == 0 and ingest.bodies


@pytest.mark.parametrize(("age", "status"), [(9, 0), (901, 2)])
def test_an_ad_straight_from_its_daemon_has_a_date_too(reporter, ingest, age, status):
    pool = [ads.slot(MyCurrentTime=int(time.time()) - age)]
    assert reporter("--ads", reporter.save(pool)).status == status


@pytest.mark.parametrize("skew", [-5000, 5000])
def test_the_collectors_clock_dates_an_ad_and_not_its_daemons(reporter, skew):
    def heard(ago, idle, skew):
        dates = {"LastHeardFrom": ads.NOW - ago, "MyCurrentTime": ads.NOW - ago + skew}
        return [ads.slot(**dates), ads.schedd(idle=idle, **dates)]

    pool = heard(0, 2, skew) + heard(60, 9, -skew)
    record = reporter("--ads", reporter.save(pool), "--print").record
    assert record["ads_at"] == "2023-11-14T22:13:20Z"
    assert (record["reading"]["queue"]["idle"], record["reading"]["silent_machines"]) == (2, 0)


@pytest.mark.parametrize("user", ["www-data", "first.last", "a+b@c", "host$", "zoë"])
def test_an_attributes_name_may_hold_a_users(reporter, clean, user):
    pool = [{f"Owner_{user}_FileTransferUploadBytes": 0.0} | ad for ad in ads.small_pool()]
    assert reporter.read(pool) == clean


def many_lines(count):
    return [ads.slot(Note="a line of text\n" * count + "end")]


def namesakes(count):
    return [ads.slot(MyAddress=f"<127.0.0.1:{port}>", LastHeardFrom=9) for port in range(count)]


@pytest.mark.parametrize(("pool", "count"), [(many_lines, 5000), (namesakes, 500)])
def test_eight_times_as_much_takes_far_under_sixty_four_times_the_cpu(reporter, pool, count):
    def cpu_seconds(size):
        before = sum(os.times()[:4])
        assert reporter.read(pool(size))["slots"]["total"] == len(pool(size))
        return sum(os.times()[:4]) - before

    assert cpu_seconds(8 * count) < 24 * max(cpu_seconds(count), 0.02)


def test_a_missing_dump_is_named(reporter):
    result = reporter("--ads", "absent.ads", "--print")
    assert result.status == 2 and "absent.ads: it cannot be read (No such file" in result.stderr


def test_a_dump_over_the_limit_is_refused_unread(reporter):
    path = reporter.save(LONG)
    os.truncate(path, 2 * 2**30 + 1)
    result = reporter("--ads", path, "--print")
    assert result.status == 2 and "2 GiB" in result.stderr


def test_the_limit_is_on_the_unpacked_size(reporter):
    reporter.run_first("pool_reporter.MAX_DUMP_BYTES = 2**20")
    packed = gzip.compress(LONG.encode()) + gzip.compress(b"\n" * 2**20)
    result = reporter("--ads", reporter.save(packed), "--print")
    assert result.status == 2 and "GiB, unpacked" in result.stderr


def test_input_that_never_ends_is_given_up_on_time(reporter):
    reader, writer = os.pipe()
    with open(reader) as pipe, open(writer, "w"):
        limit = on_this_host(1)
        process = reporter.start("--ads", "-", "--print", "--timeout", limit, stdin=pipe)
        assert "timed out" in reporter.finish(process, seconds=2 * limit).reading["error"]
