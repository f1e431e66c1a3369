"""A private HTCondor pool on loopback, with no condor_master."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import pytest

from support import debian
from support.ads import NOWHERE, Expr, as_long
from support.host import FOREVER

BASE_CONFIG = Path(__file__).with_name("condor_config")
PROGRAMS = """
    collector negotiator schedd startd shadow starter history status q qedit submit rm drain
    userprio hold release procd job_router
""".split()
UPDATES = {
    "Machine": "UPDATE_STARTD_AD",
    "Scheduler": "UPDATE_SCHEDD_AD",
    "Submitter": "UPDATE_SUBMITTOR_AD",
    "Negotiator": "UPDATE_NEGOTIATOR_AD",
    "Accounting": "UPDATE_ACCOUNTING_AD",
    "Collector": "UPDATE_COLLECTOR_AD",
}
NODE, SCHEDD = "node1.test", "submit1.test"
IS_ROOT = os.getuid() == 0
DAEMON_ID, JOB_ID = 65534, 1  # under root; HTCondor takes no jobs from root
AS_USER = {"user": JOB_ID, "group": JOB_ID, "extra_groups": []} if IS_ROOT else {}
# Below the kernel's own range, so that no other socket gets one between the choice and the start.
# Each of pytest-xdist's processes has its own part of them.
PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = range(20_000 + PROCESS, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
UNUSED_PORTS = iter(random.sample(PORTS, len(PORTS)))  # shuffled, for suites that run at once


def find_condor():
    return debian.find_programs(["condor"], [f"condor_{name}" for name in PROGRAMS])


@cache
def major_version():
    banner = call(find_condor()["condor_status"], "-version", env={"CONDOR_CONFIG": os.devnull})
    return int(banner.split()[1].partition(".")[0])


@cache
def bindings():
    """Loaded with the pool's configuration, not this host's, and without leaving it set."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDOR_CONFIG", str(BASE_CONFIG))
        import classad2
        import htcondor2
    return htcondor2, classad2


def call(*command, **options):
    """Run a program that must succeed, and return its output."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_port():
    """A port that nothing holds, and that this process has not been given before.

    The bindings keep a security session for each address, and a new collector on an
    old one's port would refuse it.
    """
    for port in UNUSED_PORTS:
        tcp, udp = socket.socket(), socket.socket(type=socket.SOCK_DGRAM)
        with tcp, udp, suppress(OSError):
            tcp.bind(("127.0.0.1", port))
            udp.bind(("127.0.0.1", port))
            return port
    raise OSError(f"no port is left in {PORTS}")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, what, seconds=FOREVER / 3):
    deadline, pause = time.monotonic() + seconds, 0.01
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.5)


def descendants(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"PPid:\t{pid}\n" in status.read_text():
                child = int(status.parent.name)
                found += [child, *descendants(child)]
    return found


def as_classad(ad):
    classad2 = bindings()[1]
    return classad2.ClassAd(
        {k: classad2.ExprTree(str(v)) if isinstance(v, Expr) else v for k, v in ad.items()}
    )


class Pool:
    """A collector, and whatever is then started around it. Use it in a `with`."""

    def __init__(self, programs, **knobs):
        self.programs = programs
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="pool-", dir=debian.public_temp()))
        self.folder.chmod(0o1777)
        self.daemons = {}
        self.knobs = knobs
        self.tool_environment = self.configure("tools", {})

    def __enter__(self):
        self.start("collector", "collector", "-p", str(self.port), **self.knobs)
        try:
            wait_for(lambda: is_listening(self.port), "the collector")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # SIGQUIT has a startd end its jobs, and a schedd its shadows, while the collector lives.
        working = [d for name, d in self.daemons.items() if name != "collector"]
        for daemon in working:
            daemon.send_signal(signal.SIGQUIT)
        for daemon in working:
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(20)
        for daemon in self.daemons.values():
            with suppress(ProcessLookupError):
                os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def configure(self, name, knobs):
        home = self.folder / name
        folders = {part.upper(): home / part for part in ("log", "spool", "execute", "lock")}
        for folder in (home, *folders.values()):
            folder.mkdir()
            folder.chmod(0o755)
            if IS_ROOT:
                os.chown(folder, DAEMON_ID, DAEMON_ID)
        settings = {
            **folders,
            "LOCAL_DIR": home,
            "RUN": "$(LOCK)",
            "RELEASE_DIR": Path(self.programs["condor_collector"]).parents[1],
            "STARTER": self.programs["condor_starter"],
            "STARTER_LOCAL": self.programs["condor_starter"],
            "SHADOW": self.programs["condor_shadow"],
            "PROCD": self.programs["condor_procd"],
            "HISTORY_HELPER": self.programs["condor_history"],
            "COLLECTOR_HOST": self.address,
            "CONDOR_IDS": f"{DAEMON_ID}.{DAEMON_ID}" if IS_ROOT else f"{os.getuid()}.{os.getgid()}",
            **knobs,
        }
        config = home / "condor_config"
        lines = [f"{knob} = {value}\n" for knob, value in settings.items()]
        config.write_text(BASE_CONFIG.read_text() + "".join(lines))
        config.chmod(0o644)
        return {"CONDOR_CONFIG": str(config), "PATH": os.defpath}

    def start(self, kind, name, *arguments, **knobs):
        """Start a daemon. A startd or schedd takes `name` as its host's name."""
        if kind in ("startd", "schedd"):
            knobs.setdefault("NETWORK_HOSTNAME", name)
        self.daemons[name] = subprocess.Popen(
            [self.programs[f"condor_{kind}"], "-f", *arguments],
            env=self.configure(name, knobs),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def start_schedd(self, name=SCHEDD, history=(), **knobs):
        """Return once it takes jobs, with the attributes that point a made-up ad to it."""
        self.start("schedd", name, **{"HISTORY": self.save_history(history)} | knobs)

        def addresses():
            return dict(self.rows("status", "-schedd", "-af", "Name", "MyAddress"))

        wait_for(lambda: name in addresses(), name)
        return {"MyAddress": addresses()[name]}

    def reconfigure(self, name, **knobs):
        """A startd then reconnects, and a slot that ends meanwhile can leave its ad behind."""
        with open(self.folder / name / "condor_config", "a") as config:
            config.writelines(f"{knob} = {value}\n" for knob, value in knobs.items())
        self.daemons[name].send_signal(signal.SIGHUP)

    def kill(self, name):
        """End a daemon and all that it started, with no word to the collector."""
        daemon = self.daemons.pop(name)
        daemon.send_signal(signal.SIGSTOP)
        for pid in [daemon.pid, *descendants(daemon.pid)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        daemon.wait()

    def restart_collector(self):
        self.kill("collector")
        shutil.rmtree(self.folder / "collector")
        self.__enter__()

    @contextmanager
    def frozen(self, name="collector"):
        self.daemons[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemons[name].send_signal(signal.SIGCONT)

    def tool(self, name, *arguments, **options):
        options.setdefault("errors", "surrogateescape")
        program, environment = self.programs[f"condor_{name}"], self.tool_environment
        return call(
            program, *arguments, env=environment, cwd=self.folder, timeout=FOREVER, **options
        )

    def rows(self, tool, *arguments):
        return [line.split() for line in self.tool(tool, *arguments).splitlines()]

    def queued(self, *expressions):
        """What condor_q gives for each job of each schedd, as numbers."""
        return [
            [float(value) for value in row]
            for (name,) in self.rows("status", "-schedd", "-af", "Name")
            for row in self.rows("q", "-name", name, "-allusers", "-af", *expressions)
        ]

    def clusters(self):
        """Those that still have a job in a queue, as `submit` names them."""
        return {str(int(cluster)) for (cluster,) in self.queued("ClusterId")}

    def submit(self, schedd, count=1, **commands):
        """Queue jobs, which sleep unless told otherwise, and return their cluster."""
        usual = {"executable": "/bin/sleep", "arguments": 3600, "transfer_executable": False}
        sizes = {"request_cpus": 1, "request_memory": 1024, "request_disk": 1024}
        lines = [f"{key} = {value}\n" for key, value in {**usual, **sizes, **commands}.items()]
        description = "".join(lines) + f"queue {count}\n"
        answer = self.tool("submit", "-terse", "-name", schedd, "-", input=description, **AS_USER)
        return answer.partition(".")[0]

    def wait_for_jobs(self, constraint, count):
        def found():
            return self.queued(f"({constraint}) =?= true ? 1 : 0").count([1])

        wait_for(lambda: found() == count, f"{count} jobs with {constraint}")

    def edit(self, schedd, cluster, attributes):
        pairs = [str(word) for pair in attributes.items() for word in pair]
        self.tool("qedit", "-name", schedd, cluster, *pairs, **AS_USER)

    def save_history(self, jobs):
        """Write a file for a schedd's HISTORY, where a banner ends each ad."""
        descriptor, path = tempfile.mkstemp(prefix="history-", dir=self.folder)
        with open(descriptor, "w") as file:
            file.write(as_long(jobs).replace("\n\n", "\n*** ClusterId = 1 ProcId = 0\n"))
        os.chmod(path, 0o666)
        return path

    def wait_for_slots(self, constraint, count):
        def found():
            return len(self.rows("status", "-constraint", constraint, "-af", "Name"))

        wait_for(lambda: found() == count, f"{count} slots with {constraint}")

    def wait_for_cycles(self, count):
        """Return once the negotiator has begun and finished that many more cycles."""
        log = self.folder / "negotiator/log/NegotiatorLog"

        def finished():
            return log.read_text(errors="replace").count("Finished Negotiation Cycle")

        before = finished()
        wait_for(lambda: finished() > before + count, f"{count} cycles")

    def set_priority_factors(self, factors):
        wait_for(lambda: self.rows("status", "-negotiator", "-af", "Name"), "the negotiator")
        for account, factor in factors.items():
            self.tool("userprio", "-setfactor", f"{account}@test", str(factor))

    def wait_for_own_ad(self):
        """Return what names the collector's own ad, so that a made-up one can replace it."""

        def own():
            return self.rows("status", "-collector", "-af:t", "MyAddress", "Name")

        wait_for(own, "the collector's own ad")
        address, *name = own()[0]
        return {"MyType": "Collector", "MyAddress": address, "Name": " ".join(name)}

    def advertise(self, ads):
        """Send made-up ads, and return once the collector has them."""
        htcondor = bindings()[0]
        collector = htcondor.Collector(self.address)
        for my_type, command in UPDATES.items():
            if batch := [as_classad(ad) for ad in ads if ad["MyType"] == my_type]:
                for ad in batch:
                    ad.setdefault("MyAddress", NOWHERE)
                mark = batch[-1]["LastOfBatch"] = time.monotonic_ns()
                collector.advertise(batch, command)
                arrived = partial(collector.query, htcondor.AdType.Any, f"LastOfBatch == {mark}")
                wait_for(arrived, f"the {my_type} ads")
