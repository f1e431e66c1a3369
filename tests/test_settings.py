"""Flags and the settings file."""

import os
import subprocess
import sys
import time

import pytest

import pool_reporter
from support.command import PROJECT, TOKEN
from support.daemons import BASE_CONFIG
from support.host import FOREVER
from support.ingest import Ingest

SETTINGS_FILE = ".swf-pool-reporter.env"


@pytest.fixture
def refused(reporter, ingest, silent_server, silent_address):
    """Run with a mistake, and return the message. Nobody may have been contacted."""

    def run(*arguments, env=None):
        result = reporter("--collector", silent_address, *arguments, env=env)
        silent_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent_server.accept()
        assert (result.status, result.stdout, ingest.requests) == (2, "", [])
        return result.stderr.splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--collector", f"127.0.0.1:{port}") for port in ("65536", "0", "96l8", "")),
        ("--collector", ""),
        ("--group", " "),
        *(("--pool", name) for name in ("a/b", "..", "")),
        *(("--timeout", seconds) for seconds in ("0", "nan", "inf", "soon")),
        ("--ads", "beside-a-collector"),
    ],
)
def test_a_bad_flag_is_named(refused, flag, value):
    assert flag in refused(flag, value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("SWF_MONITOR_URL", None),
        ("SWF_MONITOR_URL", "127.0.0.1/swf-monitor"),
        ("SWF_MONITOR_URL", "https://127.0.0.1:70000/swf-monitor"),
        ("SWF_MONITOR_URL", f"https://user:{TOKEN}@127.0.0.1/swf-monitor"),
        ("SWF_REPORT_TOKEN", ""),
        ("SWF_REPORT_TOKEN", f"{TOKEN}\nmore"),
        ("SWF_REPORT_TOKEN", f"{TOKEN}\N{EM DASH}"),
        ("SSL_CERT_FILE", "/no/such/bundle.pem"),
    ],
    ids=ascii,
)
def test_a_bad_setting_is_named(refused, key, value):
    assert key in refused(env={"SWF_MONITOR_URL": "https://127.0.0.1:9/x", key: value})


@pytest.mark.parametrize(
    "content",
    [f'SWF_REPORT_TOKEN="{TOKEN}\nA="b"\n', f"SWF_REPORT_TOKEN='{TOKEN}\n", b"\x1f\x8b\x08\0"],
    ids=["swallowing quote", "open quote", "compressed"],
)
def test_a_damaged_settings_file_is_named(reporter, refused, content):
    path = reporter.save(content, "damaged.env")
    assert str(path) in refused("--env", path)


def test_a_folder_is_no_settings_file(reporter, refused):
    assert "Is a directory" in refused("--env", reporter.home)


PLAIN = "SWF_MONITOR_URL={url}\nSWF_REPORT_TOKEN={token}\n"
AS_PEOPLE_SAVE_IT = {
    "BOM": (PLAIN, "utf-8-sig"),
    "CRLF": (PLAIN.replace("\n", "\r\n"), "ascii"),
    "UTF-16": (PLAIN.replace("\n", "\r\n"), "utf-16"),
    "Latin-1 comment": ("# Zürich's monitor\n" + PLAIN, "latin-1"),
    "export and quotes": (
        "export SWF_MONITOR_URL='{url}'\nexport SWF_REPORT_TOKEN=\"{token}\"",
        "ascii",
    ),
    "spaces": ("\n\n  SWF_MONITOR_URL = {url}  \n\nSWF_REPORT_TOKEN = {token} # new\n", "ascii"),
    "prompt": ("[ops@monitor ~]$ cat settings\n" + PLAIN, "ascii"),
    "trailing slash": (PLAIN.replace("{url}", "{url}/"), "ascii"),
}


@pytest.mark.parametrize(("text", "encoding"), AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_a_settings_file_as_people_save_it(reporter, dump, text, encoding):
    with Ingest() as ingest:
        reporter.save(text.format(url=ingest.url, token=TOKEN).encode(encoding), SETTINGS_FILE)
        result = reporter(*dump)
    assert (result.status, result.stderr, len(ingest.bodies)) == (0, "", 1)


def test_the_environment_wins_over_the_file(reporter, ingest, dump):
    reporter.save("SWF_REPORT_TOKEN=stale\n", SETTINGS_FILE)
    assert reporter(*dump).status == 0


def test_the_first_of_a_repeated_key_counts_as_in_the_old_script(reporter, ingest, dump):
    reporter.save(f"SWF_REPORT_TOKEN={TOKEN}\nSWF_REPORT_TOKEN=second\n", SETTINGS_FILE)
    result = reporter(*dump, env={"SWF_REPORT_TOKEN": None})
    assert result.status == 0 and "more than once" in result.stderr


def test_nothing_is_expanded(reporter, ingest, dump):
    reporter.save("SWF_REPORT_TOKEN=${REAL}\n", SETTINGS_FILE)
    assert "401" in reporter(*dump, env={"SWF_REPORT_TOKEN": None, "REAL": TOKEN}).stderr


def test_the_file_can_configure_the_bindings(reporter, closed_address):
    reporter.save("CONDOR_CONFIG=/no/such/file\n", SETTINGS_FILE)
    result = reporter("--collector", closed_address, "--print", env={"CONDOR_CONFIG": None})
    assert "CONDOR_CONFIG" in result.reading["error"]


def test_a_key_that_is_repeated_with_one_value_is_no_fault(reporter, ingest, dump):
    reporter.save("A=b\nA=b\n", SETTINGS_FILE)
    assert reporter(*dump).stderr == ""


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620, 0o602], ids=oct)
def test_a_file_that_others_can_read_or_write_is_warned_about(reporter, ingest, dump, mode):
    reporter.save("A=b\n", SETTINGS_FILE).chmod(mode)
    result = reporter(*dump, "--strict")
    assert result.status == 0 and "chmod 600" in result.stderr


def test_the_example_file_lacks_only_the_token(reporter, dump):
    example = reporter.save((PROJECT / "pool_reporter.env.example").read_text(), "example.env")
    result = reporter(*dump, "--env", example, env={"SWF_MONITOR_URL": "http://127.0.0.1:9"})
    assert result.status == 2 and "set SWF_REPORT_TOKEN in" in result.stderr


@pytest.fixture
def monitor_at(monkeypatch):
    """By the settings check alone, so that nothing is sent to these hosts."""

    def check(url, *arguments):
        monkeypatch.setenv("SWF_MONITOR_URL", url)
        monkeypatch.setenv("SWF_REPORT_TOKEN", TOKEN)
        flags = pool_reporter.parse_flags(["--ads", "unread", "--env", os.devnull, *arguments])
        return pool_reporter.check_settings(flags, time.monotonic() + FOREVER).monitor

    return check


@pytest.mark.parametrize(
    "host",
    ["a.example.org", "127.0.0.1.example.org", "localhost.example.org", "192.0.2.1", "[::2]"],
)
def test_plain_http_beyond_loopback_is_refused_unless_insecure(monitor_at, host):
    for scheme in "http", "HTTP":
        with pytest.raises(pool_reporter.UsageError, match=r"in clear.*https://.*--insecure"):
            monitor_at(f"{scheme}://{host}:80/localhost")
    assert host in monitor_at(f"http://{host}", "--insecure").url
    assert host in monitor_at(f"HTTPS://{host}").url
    assert monitor_at(f"http://{host}", "--print") is None


@pytest.mark.parametrize("host", ["localhost", "LocalHost:8000", "127.9.8.7", "[::1]:8000"])
def test_plain_http_on_loopback_is_allowed(monitor_at, host):
    assert monitor_at(f"http://{host}/x").url.startswith(f"http://{host}/x/")


def test_a_command_of_the_htcondor_configuration_is_not_given_the_token(
    reporter, ingest, closed_address
):
    # It appends, since each worker runs it, and one can be stopped partway.
    script = reporter.save(f"env >> {reporter.home}/seen\n", "script")
    config = reporter.save(f"{BASE_CONFIG.read_text()}include command : /bin/sh {script}\n", "c")
    assert reporter("--collector", closed_address, env={"CONDOR_CONFIG": config}).status == 0
    seen = (reporter.home / "seen").read_text()
    assert "SWF_MONITOR_URL" in seen and TOKEN not in seen


def chosen_collectors(*arguments):
    """By parsing alone: the default collector is a real outside host."""
    flags = pool_reporter.parse_flags(arguments)
    return pool_reporter.choose_collectors(flags, time.monotonic() + 30)


def test_the_default_pool_has_a_default_collector():
    assert chosen_collectors() == ("condorspool01.sdcc.bnl.gov:9665",)


def test_any_other_pool_takes_the_configured_collector(reporter):
    script = "import test_settings; print(*test_settings.chosen_collectors('--pool', 'lab'))"

    def choose(config):
        paths = {"PYTHONPATH": f"{PROJECT}:{PROJECT / 'tests'}", "CONDOR_CONFIG": config}
        return subprocess.run(
            [sys.executable, "-c", script], env=paths, capture_output=True, text=True
        )

    listed = reporter.save("COLLECTOR_HOST = 127.0.0.1:1, 127.0.0.1:2\n", "config")
    assert choose(listed).stdout == "127.0.0.1:1 127.0.0.1:2\n"
    assert "give --collector" in choose("/dev/null").stderr


def test_help_shows_examples_and_exit_statuses(reporter, dump):
    text = reporter(*dump, "--help").stdout
    assert "examples:" in text and "exit status:" in text and "--quiet --strict" in text
