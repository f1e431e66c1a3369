"""--textfile."""

import http.client
import os
import resource
import stat
import subprocess

import pytest

from support.daemons import free_port, is_listening, wait_for
from support.ingest import answer

UP = 'htcondor_pool_up{pool="bnl-scdf"} 1\n'


@pytest.fixture
def textfile(tmp_path):
    (tmp_path / "metrics").mkdir()
    path = tmp_path / "metrics/pool.prom"
    path.write_text("old\n")
    return path


def test_the_file_is_replaced_whole_and_readable_by_all(reporter, dump, textfile):
    with open(textfile) as held_open:
        result = reporter(*dump, "--no-post", "--textfile", textfile, umask=0o077)
        assert held_open.read() == "old\n"
    assert (result.status, result.stdout) == (
        0,
        "read: 3 of 5 slots claimed, 7 jobs waiting ahead\n",
    )
    assert UP in textfile.read_text()
    assert stat.S_IMODE(textfile.stat().st_mode) == 0o644
    assert os.listdir(textfile.parent) == ["pool.prom"]


def test_a_symbolic_link_stays_and_its_target_is_replaced(reporter, dump, textfile):
    link = reporter.home / "link.prom"
    link.symlink_to(textfile)
    assert reporter(*dump, "--no-post", "--textfile", link).status == 0
    assert link.is_symlink() and UP in textfile.read_text()


def test_it_is_written_when_the_post_fails(reporter, ingest, dump, textfile):
    ingest.script = [answer(401)]
    assert reporter(*dump, "--textfile", textfile).status == 1
    assert UP in textfile.read_text()


@pytest.mark.parametrize(
    ("path", "cause"), [("absent/pool.prom", "No such file"), (".", "not a regular file")]
)
def test_the_post_is_tried_when_it_cannot_be_written(reporter, ingest, dump, path, cause):
    result = reporter(*dump, "--textfile", path)
    assert result.status == 1 and f"textfile {path}: " in result.stderr and cause in result.stderr
    assert ingest.bodies


def test_a_write_that_runs_out_of_room_keeps_the_old_file(reporter, ingest, dump, textfile):
    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    no_cache = {"PYTHONDONTWRITEBYTECODE": 1}
    result = reporter(*dump, "--textfile", textfile, preexec_fn=leave_little_room, env=no_cache)
    assert result.status == 1 and "has room" in result.stderr and ingest.bodies
    assert (textfile.read_text(), os.listdir(textfile.parent)) == ("old\n", ["pool.prom"])


def test_a_real_node_exporter_serves_it(reporter, dump, textfile, prometheus):
    reporter(*dump, "--no-post", "--textfile", textfile)
    port = free_port()
    flags = [
        f"--web.listen-address=127.0.0.1:{port}",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={textfile.parent}",
    ]
    with subprocess.Popen([prometheus["prometheus-node-exporter"], *flags]) as exporter:
        try:
            wait_for(lambda: is_listening(port), "node_exporter")
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            connection.request("GET", "/metrics")
            served = connection.getresponse().read().decode()
        finally:
            exporter.kill()
    assert "node_textfile_scrape_error 0\n" in served and UP in served
    assert served.count("\nhtcondor_pool_") == textfile.read_text().count("\nhtcondor_pool_")
