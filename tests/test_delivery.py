"""The POST, against an ingest that behaves and one that does not."""

import datetime
import email.utils
import gzip
import re
import time

import pytest
import trustme

from support import ads
from support.command import TOKEN
from support.ingest import Ingest, answer, endless, hang_up


def assert_failed(result, *words):
    assert (result.status, result.stdout) == (1, "")
    assert result.stderr.startswith("post failed: ")
    for word in words:
        assert word in result.stderr


def test_a_delivery_is_announced_unless_quiet(reporter, ingest, dump):
    result = reporter(*dump)
    assert result.stdout == "reported: 3 of 5 slots claimed, 7 jobs waiting ahead\n"
    assert (result.status, result.stderr, ingest.reading["slots"]["total"]) == (0, "", 5)
    quiet = reporter(*dump, "--quiet", "--strict")
    assert (quiet.status, quiet.stdout, quiet.stderr, len(ingest.bodies)) == (0, "", "", 2)


def test_strict_exits_3_after_delivering_but_a_failed_post_comes_first(reporter, ingest):
    arguments = "--ads", reporter.save([ads.slot()]), "--strict", "--quiet"
    result = reporter(*arguments)
    assert result.status == 3 and "no schedds" in result.stderr and ingest.bodies
    ingest.script = [answer(401)]
    assert reporter(*arguments).status == 1


@pytest.mark.parametrize("flag", ["--print", "--no-post"])
def test_some_flags_post_nothing(reporter, ingest, dump, flag):
    assert (reporter(*dump, flag).status, ingest.requests) == (0, [])


def test_a_wrong_token_or_pool_names_the_cure(reporter, ingest, dump):
    assert_failed(reporter(*dump, env={"SWF_REPORT_TOKEN": "wrong"}), "401", "SWF_REPORT_TOKEN")
    assert_failed(reporter(*dump, "--pool", "unlisted"), "404", "--pool", "SWF_MONITOR_URL")
    assert len(ingest.requests) == 2


FINAL_REPLIES = {
    "302": (answer(302, Location=f"/sign-in?token={TOKEN}"), "redirect to /sign-in"),
    "307": (answer(307, Location="/swf-monitor/api/host-reports/lab/"), "redirect"),
    "400": (answer(400), "400"),
    "413": (answer(413), "too large"),
    "page": (answer(200, b"Sign in", Content_Type="text/html"), "HTML"),
    "mislabelled page": (answer(200, b"\n<!doctype html>"), "HTML"),
    "not stored": (answer(201, b'{"stored": false}'), "not stored"),
    "packed": (
        answer(201, gzip.compress(b'{"stored": false}'), Content_Encoding="gzip"),
        "not stored",
    ),
    "flood": (endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 9000, 0), "too long"),
    "endless redirect": (endless(b"HTTP/1.1 302 x\r\nLocation: /x\r\n\r\n", b"x", 0.1), "redirect"),
}


@pytest.mark.parametrize(("reply", "cause"), FINAL_REPLIES.values(), ids=FINAL_REPLIES)
def test_a_reply_that_cannot_pass_is_tried_once(reporter, ingest, dump, reply, cause):
    ingest.script = [reply]
    assert_failed(reporter(*dump), cause)
    assert [method for method, _ in ingest.requests] == ["POST"]


def cut_body(handler):
    handler.wfile.write(b"HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{")


MALFORMED = {
    "status line": b"%s\r\n",
    "version": b"HTTP/%s 200 OK\r\n\r\n",
    "chunk size": b"HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n%s\r\n",
    "length": b"HTTP/1.1 201 Created\r\nContent-Length: 1, %s\r\n\r\n<",
}


@pytest.mark.parametrize("reply", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_reply_that_echoes_the_token_is_not_quoted(reporter, ingest, dump, reply):
    """Python cuts what it quotes at 200 characters, which here is within the token."""
    ingest.script = [lambda h: h.wfile.write(reply % (b"z" * 186 + TOKEN.encode()))] * 3
    result = reporter(*dump)
    assert_failed(result)
    assert TOKEN[:6] not in result.stderr and "zzz" not in result.stderr


def test_someone_who_forgot_print_is_offered_it(reporter, dump):
    result = reporter(*dump)
    assert result.status == 2 and re.search("SWF_REPORT_TOKEN.*add --print", result.stderr)


def test_the_crontab_line_mails_a_dead_collector_once(reporter, ingest, closed_address):
    for flags, status in (["--strict"], 3), ([], 0):
        result = reporter("--collector", closed_address, "--quiet", *flags)
        assert (result.status, (result.stdout + result.stderr).count("refused")) == (status, 1)


@pytest.mark.parametrize(
    "faults",
    [
        [answer(429), answer(503)],
        [hang_up, answer(408)],
        [
            answer(503, Retry_After="soon"),
            answer(503, Retry_After="Fri, 31 Dec 99999 23:59:59 GMT"),
        ],
        [cut_body, cut_body],
    ],
)
def test_faults_that_pass_are_retried(reporter, ingest, dump, faults):
    ingest.script = list(faults)
    assert reporter(*dump).status == 0
    assert (len(ingest.requests), len(ingest.bodies)) == (3, 1)
    first, second, third = (when for _, when in ingest.requests)
    assert second - first >= 0.5 and third - second >= 1


@pytest.mark.parametrize("status", [429, 503])
def test_there_are_at_most_three_attempts(reporter, ingest, dump, status):
    ingest.script = [answer(status)] * 4
    assert_failed(reporter(*dump), str(status), "3 attempts")
    assert len(ingest.requests) == 3


def test_retry_after_is_respected(reporter, ingest, dump):
    ingest.script = [answer(429, Retry_After=1)]
    assert reporter(*dump).status == 0
    (_, first), (_, second) = ingest.requests
    assert second - first >= 1


@pytest.mark.parametrize(
    "later",
    ["3600", "9" * 400, email.utils.formatdate(time.time() + 9000, usegmt=True)],
    ids=["seconds", "huge", "date"],
)
def test_retry_after_past_the_deadline_ends_the_run(reporter, ingest, dump, later):
    ingest.script = [answer(503, Retry_After=later)]
    result = reporter(*dump)
    assert_failed(result, "503", "no time left")
    assert re.search(r"again in [\d.,]+ (hours?|days)\)", result.stderr)
    assert len(ingest.requests) == 1


SLOW_REPLIES = {
    "silence": endless(b"", b"", 0.1),
    "dripping headers": endless(b"HTTP/1.1 201 Created\r\nX: ", b"x", 0.1),
    "dripping body": endless(b"HTTP/1.1 201 Created\r\n\r\n", b" ", 0.1),
}


@pytest.mark.parametrize("reply", SLOW_REPLIES.values(), ids=SLOW_REPLIES)
def test_a_reply_that_never_ends_is_given_up_on_time(reporter, ingest, dump, reply):
    ingest.script = [reply] * 3
    assert_failed(reporter(*dump, timeout=2), "timed out")


def test_a_monitor_that_is_down(reporter, ingest, dump, closed_address):
    result = reporter(*dump, env={"SWF_MONITOR_URL": f"http://{closed_address}/swf-monitor"})
    assert_failed(result, "Connection refused", "3 attempts")


def test_netrc_does_not_replace_the_token(reporter, ingest, dump):
    reporter.save("machine 127.0.0.1 login someone password secret\n", ".netrc")
    assert reporter(*dump).status == 0 and ingest.bodies


@pytest.mark.parametrize("key", ["https_proxy", "ALL_PROXY"])
def test_https_goes_through_a_proxy_and_a_dead_one_is_named(
    reporter, dump, tls_ingest, site_ca, closed_address, key
):
    env = {key: f"http://someone:hunter2@{closed_address}", "SSL_CERT_FILE": site_ca.bundle}
    result = reporter(*dump, env=tls_ingest.settings | env)
    assert_failed(result, "proxy", "NO_PROXY", "no_proxy")
    assert "hunter2" not in result.stderr
    reporter.save("NO_PROXY=127.0.0.1\n", ".swf-pool-reporter.env")
    assert reporter(*dump, env=tls_ingest.settings | env).status == 0


@pytest.mark.parametrize("flags", [[], ["--insecure"]])
@pytest.mark.parametrize("key", ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"])
def test_plain_http_never_goes_through_a_proxy(reporter, ingest, dump, key, flags):
    with Ingest() as proxy:
        result = reporter(*dump, *flags, env={key: f"http://127.0.0.1:{proxy.server_port}"})
    assert (result.status, proxy.requests, len(ingest.bodies)) == (0, [], 1)


def test_a_proxy_is_not_blamed_for_plain_http(reporter, ingest, dump, closed_address):
    nowhere = dict.fromkeys(["SWF_MONITOR_URL", "ALL_PROXY"], f"http://{closed_address}")
    assert_failed(reporter(*dump, env=nowhere), "no answer from the monitor")


@pytest.mark.parametrize("key", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_the_site_ca_may_be_in_either_bundle(reporter, dump, tls_ingest, site_ca, key):
    unrelated = reporter.save(trustme.CA().cert_pem.bytes(), "unrelated.pem")
    for others in ({}, {"SSL_CERT_FILE": unrelated, "REQUESTS_CA_BUNDLE": unrelated}):
        result = reporter(*dump, env=tls_ingest.settings | others | {key: site_ca.bundle})
        assert (result.status, result.stderr) == (0, "")
    assert len(tls_ingest.bodies) == 2


def test_an_unknown_ca_is_refused_unless_insecure(reporter, dump, tls_ingest):
    assert_failed(reporter(*dump, env=tls_ingest.settings), "certificate", "SSL_CERT_FILE")
    assert not tls_ingest.requests
    result = reporter(*dump, "--insecure", "--quiet", env=tls_ingest.settings)
    assert (result.status, result.stderr, len(tls_ingest.bodies)) == (0, "", 1)


def test_insecure_needs_no_bundle(reporter, dump, tls_ingest):
    result = reporter(
        *dump, "--insecure", env=tls_ingest.settings | {"SSL_CERT_FILE": "absent.pem"}
    )
    assert (result.status, len(tls_ingest.bodies)) == (0, 1)


def test_a_certificate_error_names_each_bundle_and_its_setting(reporter, dump, tls_ingest, site_ca):
    def run(**environment):
        return reporter(*dump, "--env", "site.env", env=tls_ingest.settings | environment)

    assert_failed(run(), "against the system's store")
    for name in "shell.pem", "old.pem":
        reporter.save(trustme.CA().cert_pem.bytes(), name)
    reporter.save(f"SSL_CERT_FILE={site_ca.bundle}\nREQUESTS_CA_BUNDLE=old.pem\n", "site.env")
    assert_failed(
        run(SSL_CERT_FILE="shell.pem"),
        "against shell.pem (from SSL_CERT_FILE in the environment, which wins over site.env)",
        "or old.pem (from REQUESTS_CA_BUNDLE in site.env)",
    )


def test_an_expired_or_wrongly_named_certificate_is_refused(reporter, dump, site_ca):
    past = {"not_before": datetime.datetime(2001, 1, 1), "not_after": datetime.datetime(2002, 1, 1)}
    for cause, certificate in (
        ("expired", site_ca.issue_cert("127.0.0.1", **past)),
        ("match", site_ca.issue_cert("elsewhere.test")),
    ):
        with Ingest(certificate) as ingest:
            result = reporter(*dump, env=ingest.settings | {"SSL_CERT_FILE": site_ca.bundle})
        assert_failed(result, "certificate", cause)
        assert not ingest.requests


def test_https_to_a_plain_port_is_a_failure(reporter, ingest, dump):
    result = reporter(*dump, env={"SWF_MONITOR_URL": ingest.url.replace("http", "https")})
    assert_failed(result, "SWF_MONITOR_URL")
