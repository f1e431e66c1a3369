"""The installed command, run as cron runs it, against what HTCondor's own tools say."""

from collections import Counter

import pytest

from support.ads import without
from support.command import figures_of, timeless

pytestmark = pytest.mark.xdist_group("steady")


def test_the_ingest_receives_what_the_tools_show(
    pool, reporter, installed_command, tls_ingest, site_ca
):
    settings = tls_ingest.settings | {"SSL_CERT_FILE": site_ca.bundle}
    reporter.save("".join(f"{k}={v}\n" for k, v in settings.items()), ".swf-pool-reporter.env")
    reporter.command = [installed_command]
    reporter.environment = {"HOME": reporter.home, "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}

    result = reporter("--collector", pool.address, "--quiet", "--strict")

    assert (result.status, result.stdout, result.stderr) == (0, "", "")
    reading = tls_ingest.reading
    slots = pool.rows("status", "-af", "State", "Cpus", "BackfillSlot =?= true")
    assert reading["slots"]["by_state"] == Counter(state.lower() for state, _, _ in slots)
    owned = [(state, int(cores)) for state, cores, backfill in slots if backfill == "false"]
    assert reading["cores"]["total"] == sum(cores for _, cores in owned)
    assert reading["cores"]["claimed"] == sum(n for state, n in owned if state == "Claimed")
    assert reading["machine_domains"] == {"test": len(slots)}
    statuses = Counter(status for (status,) in pool.queued("JobStatus"))
    queue = reading["queue"]
    assert [queue["idle"], queue["running"], queue["held"]] == [statuses[n] for n in (1, 2, 5)]


def test_every_form_of_a_real_dump_gives_the_collectors_figures(pool, reporter):
    # A running schedd's start rate changes at every update, as its window grows.
    with pool.frozen("submit1.test"), pool.frozen("submit2.test"):
        live = figures_of(reporter("--collector", pool.address, "--print").reading)
        dumps = [pool.tool("status", "-any", form) for form in ("-long", "-json", "-xml")]
    for dump in dumps:
        saved = figures_of(reporter.read(dump))
        # Free disk is measured anew at every update, and the negotiator cycles on.
        assert timeless(without(saved, "disk_kib", "negotiator")) == timeless(
            without(live, "disk_kib", "negotiator")
        )


def test_the_forms_that_are_not_read_are_refused(pool, reporter):
    for form in (["-long:new"], []):
        result = reporter("--ads", reporter.save(pool.tool("status", "-any", *form)), "--print")
        assert (result.status, result.stdout) == (2, "")
        assert "condor_status -any -long" in result.stderr
