import os
import socket
from contextlib import ExitStack

import hypothesis
import pytest
import trustme

pytest.register_assert_rewrite("support")

from support import ads, analysis, daemons, debian, install  # noqa: E402
from support.command import Reporter, figures_of, timeless  # noqa: E402
from support.ingest import Ingest  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite", action="store_true", help="run only the tests that write files, and let them"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rewrite"):
        items[:] = [item for item in items if "assert_file_holds" in item.fixturenames]


@pytest.fixture
def assert_file_holds(request):
    def check(path, text):
        if request.config.getoption("--rewrite"):
            path.write_text(text, encoding="utf-8")
        assert path.read_text(encoding="utf-8") == text, "if that is meant, run pytest --rewrite"

    return check


def found_or_skipped(what, find):
    try:
        return find()
    except debian.UnavailableError as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{what} is not on PATH, and Debian's package cannot be had: {error}")


@pytest.fixture(scope="session")
def condor():
    return found_or_skipped("HTCondor", daemons.find_condor)


@pytest.fixture(scope="session")
def prometheus():
    names = ["promtool", "prometheus-node-exporter"]
    return found_or_skipped("Prometheus", lambda: debian.find_programs(names, names))


@pytest.fixture(scope="session")
def installed_command(tmp_path_factory):
    return install.install_from_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def reporter(tmp_path):
    return Reporter(tmp_path)


@pytest.fixture
def dump(reporter):
    """The arguments that read a small, healthy pool from a file."""
    return "--ads", reporter.save(ads.small_pool())


@pytest.fixture
def read_ads(reporter):
    return reporter.read


@pytest.fixture
def start_collector(condor):
    with ExitStack() as stack:

        def start(advertised=(), **knobs):
            pool = stack.enter_context(daemons.Pool(condor, **knobs))
            pool.advertise(advertised)
            return pool

        yield start


@pytest.fixture
def start_node(start_collector):
    """A pool of one 8-core machine, a schedd and a negotiator, for a test that changes it."""

    def start(schedd=(), negotiator=(), **startd):
        pool = start_collector()
        pool.start("startd", daemons.NODE, **{"NUM_CPUS": 8, "MEMORY": 16000} | startd)
        pool.start_schedd(**dict(schedd))
        pool.start("negotiator", "negotiator", **dict(negotiator))
        return pool

    return start


@pytest.fixture
def queue(start_collector):
    """A real schedd in a pool of its own. `queue.ad` points a made-up pool to it."""
    pool = start_collector()
    location = pool.start_schedd()
    pool.ad = ads.schedd(daemons.SCHEDD, running=2, idle=1, **location, **ads.recent(100, 3600))

    def add(count, waited=5, **commands):
        usual = analysis.ANYWHERE | analysis.OURS
        cluster = pool.submit(daemons.SCHEDD, count, **usual | commands)
        pool.edit(daemons.SCHEDD, cluster, {"EnteredCurrentStatus": f"ServerTime - {waited}"})
        return cluster

    def run(count, account="group_sphenix.someone", **commands):
        """The schedd lists these as running, though they have no slot."""
        commands["+AccountingGroup"] = f'"{account}"'
        cluster = pool.submit(daemons.SCHEDD, count, **commands)
        pool.edit(daemons.SCHEDD, cluster, {"JobStatus": 2})
        return cluster

    pool.add, pool.run = add, run
    return pool


@pytest.fixture
def start_pool(start_collector, queue):
    """A made-up pool around `queue`, which is given the running jobs that the ads count there."""

    def start(advertised):
        for ad in advertised:
            if ad.get("ScheddName") == daemons.SCHEDD and ad["RunningJobs"]:
                weight = {"+MachineAttrSlotWeight0": ad["WeightedRunningJobs"] / ad["RunningJobs"]}
                queue.run(ad["RunningJobs"], ad["Name"].partition("@")[0], **weight)
        return start_collector(advertised)

    return start


@pytest.fixture
def fates_of(start_pool, queue):
    """Submit each case's jobs. Return the queue, and whether each case has a time, or else why."""

    def read(slots, cases, schedd=()):
        clusters = {name: queue.add(count, **job) for name, (count, job) in cases.items()}
        reading = analysis.analyze(
            start_pool([*slots, queue.ad | dict(schedd), analysis.ours(9, running=2)])
        )
        assert "warnings" not in reading
        return reading["queue"], {
            name: "timed" if row["clear_seconds"] else (row["obstacle"], *row["attributes"])
            for name, row in analysis.rows_by_case(reading, clusters).items()
        }

    return read


@pytest.fixture
def check(start_collector, queue):
    """Hold a real schedd's jobs to their verdicts on made-up slots, and return their rows."""

    def run(slots, cases):
        clusters = {name: queue.add(1, **case[0]) for name, case in cases.items()}
        reading = analysis.analyze(start_collector([*slots, queue.ad, analysis.ours(1)]))
        assert analysis.verdicts(reading, clusters) == {n: case[1:] for n, case in cases.items()}
        return analysis.rows_by_case(reading, clusters)

    return run


@pytest.fixture
def collector(start_collector):
    return start_collector(ads.small_pool())


@pytest.fixture
def read_both_ways(reporter, start_collector, read_ads):
    """A collector's reading of some ads. condor_status must give the same, in each form."""

    def read(pool, *arguments):
        collector = start_collector(pool)
        collector.wait_for_own_ad()
        live = reporter("--collector", collector.address, "--print", *arguments).reading
        for form in "-long", "-json", "-xml":
            dump = collector.tool("status", "-any", form)
            assert timeless(read_ads(dump, *arguments)) == timeless(figures_of(live)), form
        return live

    return read


@pytest.fixture
def closed_address():
    return f"127.0.0.1:{daemons.free_port()}"


@pytest.fixture
def silent_server():
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def silent_address(silent_server):
    return f"127.0.0.1:{silent_server.getsockname()[1]}"


@pytest.fixture
def ingest(reporter):
    """An ingest over plain HTTP, which `reporter` is set to post to."""
    with Ingest() as server:
        reporter.environment |= server.settings
        yield server


@pytest.fixture
def site_ca(tmp_path):
    authority = trustme.CA()
    authority.bundle = tmp_path / "site-ca.pem"
    authority.cert_pem.write_to_path(authority.bundle)
    return authority


@pytest.fixture
def tls_ingest(site_ca):
    with Ingest(site_ca.issue_cert("127.0.0.1")) as server:
        yield server
