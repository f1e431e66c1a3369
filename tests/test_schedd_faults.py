"""--detail with schedds that are dead, refusing, silent or slow."""

import select
import socket
import time
from contextlib import ExitStack

from support import ads
from support.command import impatient_config
from support.host import on_this_host
from support.relay import Relay, cut_after, silent_to, silent_until, slow_to_answer

NAME = "submit2.test"


def test_a_refusing_schedd_is_named_and_gives_no_zeros(reporter, start_collector):
    pool = start_collector([ads.slot()])
    pool.start_schedd(NAME, DENY_READ="127.0.0.1")
    reading = reporter("--collector", pool.address, "--detail", "--print").reading
    assert reading["jobs"] == {"schedds_asked": 1, "schedds_answered": 0}
    assert "denied" in reading["warnings"][0] and NAME in reading["warnings"][0]


def test_dead_and_silent_schedds_do_not_starve_a_healthy_one(
    reporter, start_collector, closed_address, silent_address
):
    faulty = [ads.schedd(f"frozen{n}.test", MyAddress=f"<{silent_address}>") for n in range(4)]
    faulty += [ads.schedd(f"dead{n}.test", MyAddress=f"<{closed_address}>") for n in range(3)]
    pool = start_collector([ads.slot(), *faulty])
    pool.start_schedd(NAME)
    reading = reporter("--collector", pool.address, "--detail", "--print", timeout=5).reading
    assert (reading["jobs"]["schedds_asked"], reading["jobs"]["schedds_answered"]) == (8, 1)
    dead, frozen = reading["warnings"]
    assert "3 schedds (dead0.test, dead1.test, dead2.test): connection refused" in dead
    assert "4 schedds (frozen0.test, " in frozen and "timed out" in frozen


def test_a_slow_schedd_gets_the_time_that_the_others_leave(reporter, start_collector):
    """Its answers take over twice an equal share, and each longer than HTCondor's own time-out."""
    location, whole = start_collector().start_schedd(), on_this_host(12)
    with Relay(location["MyAddress"], slow_to_answer(max(whole / 12, 1.5))) as relay:
        schedds = [ads.schedd(f"quick{n}.test", idle=1, **location) for n in range(23)]
        schedds.append(ads.schedd("slow.test", MyAddress=f"<{relay.address}>"))
        arguments = "--collector", start_collector([ads.slot(), *schedds]).address, "--detail"
        arguments += "--print", "--strict", "--timeout", whole
        result = reporter(*arguments, env=impatient_config())
    assert (result.status, result.reading["jobs"]["ended"]["schedds_answered"]) == (0, 24)


def test_a_slow_schedd_after_many_silent_ones_is_read_by_few_workers(reporter, start_collector):
    location = start_collector().start_schedd()
    firewall = socket.create_server(("127.0.0.1", 0), backlog=200)
    with firewall, Relay(location["MyAddress"], slow_to_answer(1.5)) as relay:
        nowhere = f"<127.0.0.1:{firewall.getsockname()[1]}>"
        schedds = [ads.schedd(f"silent{n}.test", MyAddress=nowhere) for n in range(80)]
        schedds.append(ads.schedd("slow.test", idle=1, MyAddress=f"<{relay.address}>"))
        address = start_collector([ads.slot(), *schedds]).address
        arguments = "--collector", address, "--detail", "--print", "--timeout", on_this_host(15)
        process, counts = reporter.start(*arguments), []
        while not select.select([process.stdout], [], [], 0.5)[0]:
            counts.append(len(reporter.processes()))
        reading = reporter.finish(process).reading
    assert reading["jobs"]["ended"]["schedds_answered"] == 1 and 20 < max(counts) <= 24
    (warning,) = reading["warnings"]
    assert "80 schedds" in warning and "timed out" in warning


def test_many_slow_but_healthy_schedds_are_all_read(reporter, start_collector):
    """None answers until 20 are waiting, so the slow ones must run on beside the next."""
    location = start_collector().start_schedd()
    with Relay(location["MyAddress"], silent_until(20)) as relay:
        schedds = [ads.schedd(f"slow{n}.test", MyAddress=f"<{relay.address}>") for n in range(40)]
        address = start_collector([ads.slot(), *schedds]).address
        jobs = reporter("--collector", address, "--detail", "--print", timeout=18).reading["jobs"]
    assert (jobs["schedds_answered"], jobs["ended"]["schedds_answered"]) == (40, 40)


def test_schedds_that_hang_on_their_history_give_way_and_keep_their_jobs(reporter, start_collector):
    """With room for 8 workers, so that it takes few schedds to fill it."""
    reporter.run_first("pool_reporter.MAX_WORKERS = 8")
    location = start_collector().start_schedd()
    with Relay(location["MyAddress"], silent_to(b"ExitCode")) as relay:
        schedds = [ads.schedd(f"hung{n}.test", MyAddress=f"<{relay.address}>") for n in range(12)]
        schedds.append(ads.schedd("healthy.test", idle=1, **location))
        address = start_collector([ads.slot(), *schedds]).address
        jobs = reporter("--collector", address, "--detail", "--print", timeout=8).reading["jobs"]
    assert (jobs["schedds_answered"], jobs["ended"]["schedds_answered"]) == (13, 1)


def test_a_reply_that_is_cut_at_any_point_has_a_cause(reporter, start_collector):
    pool = start_collector()
    ended = ads.job(4, EnteredCurrentStatus=int(time.time()), RemoteWallClockTime=0.0)
    location = pool.start_schedd(NAME, [ended] * 20)
    pool.submit(NAME, 20)
    with ExitStack() as stack:
        relays = [
            stack.enter_context(Relay(location["MyAddress"], cut_after(size, word)))
            for word in (b"SummaryOnly", b"RequestMemory", b"ExitCode")
            for size in range(0, 6000, 200)
        ]
        relays.append(stack.enter_context(Relay(location["MyAddress"], cut_after(0))))
        schedds = [ads.schedd(f"s{n}", MyAddress=f"<{r.address}>") for n, r in enumerate(relays)]
        address = start_collector([ads.slot(), *schedds]).address
        reading = reporter("--collector", address, "--detail", "--print").reading
    jobs, warnings = reading["jobs"], reading["warnings"]
    assert jobs["by_status"]["idle"] == 20 * jobs["schedds_answered"]
    assert jobs["ended"]["completed"]["jobs"] == 20 * jobs["ended"]["schedds_answered"]
    assert [warning.rpartition("): ")[2] for warning in warnings] == [
        "the connection was closed before the reply was complete; see the daemon's log"
    ] * 2
