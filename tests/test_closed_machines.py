"""A slot is closed when its policy is false whatever the job."""

import time

from support import ads
from support.ads import Expr
from support.command import assert_figures
from support.relay import Relay
from support.waiting import free

CLOSED = [
    {"Requirements": False},
    {"Requirements": "Could not clean up"},
    {"Requirements": Expr("false && RunningCOD")},
    {"Start": 'Directly attached to schedd "submit1"'},
    {"Start": Expr("(false)")},
    {"Start": Expr("error")},
    {"Start": 0},
    {"Start": 0.0},
    {"Start": Expr("undefined")},
    {"Start": Expr("Well =?= true && StartJobs =?= true"), "Well": True, "StartJobs": False},
    {"Start": Expr("TARGET.Big && MY.On"), "On": Expr("Level > 1"), "Level": 1},
    {"Requirements": Expr("TARGET.Big && Switch"), "Switch": 0},
    {"Start": Expr('Mode =?= "on"'), "Mode": "ON"},
    {"Start": Expr('stringListMember("a", Roles)'), "Roles": "b,c"},
    {"Start": Expr("On && random(2) == 0"), "On": False},
    {"Start": Expr(f"time() < {int(time.time()) - 60} && TARGET.Big")},
    {"Start": Expr("On =?= true && TARGET.CurrentTime > 0"), "On": False},
    {"Start": Expr('Mode == "time()"'), "Mode": "CurrentTime"},
    {"Healthy": False},
    {"Healthy": Expr("min({ DiskIsWell, 1 })"), "DiskIsWell": Expr("Disk < 5")},
]


OPEN = [
    {"Start": Expr("false || TARGET.Big"), "Requirements": Expr("START && Limits")},
    {"Start": Expr('"a" == TARGET.Project || TARGET.Site == "b"')},
    {"Start": Expr("0 < TARGET.RequestGPUs")},
    {"Start": Expr(f"CurrentTime < {int(time.time()) + 86_400} && TARGET.Big =?= true")},
    {"Start": Expr("Well =?= true && TARGET.Big =?= true"), "Well": True},
    {"Start": Expr("WantsThisNode =?= true")},
    {"Start": Expr('Mode =?= "ON" && TARGET.Big =?= true'), "Mode": "ON"},
    {"Start": Expr(r'Folder == "a\\b" && Big =?= true'), "Folder": r"a\b"},
    {"Start": Expr('City == "Zürich" && Big =?= true'), "City": "Zürich"},
    {"Start": Expr('eval("TARGET.Big") =?= true')},
    {"Start": Expr('formatTime() == "" || random(9) == 10')},
    {"Start": Expr('regexp("^eval(uation)?$", Mode) && Big =?= true'), "Mode": "evaluation"},
    {"Start": Expr("size(Note) == 17 && Big =?= true"), "Note": 'a "time()" random'},
    {"Start": Expr('size("CurrentTime") == 11 && Big =?= true')},
    {"Start": Expr("Start")},
    {"Healthy": Expr("min({ true, 1 })")},
    {"Healthy": Expr("NotYetProbed")},
]


def test_a_slot_that_takes_no_job_is_unavailable(read_both_ways):
    """Each slot has its own power of two, so that the sum says which slots are in it."""
    pool = [ads.slot(f"slot{n}@h.test", Cpus=2**n, **ad) for n, ad in enumerate(CLOSED + OPEN)]
    reading = read_both_ways([*pool, ads.schedd()])
    assert reading["cores"]["unavailable"] == 2 ** len(CLOSED) - 1
    assert reading["cores"]["total"] == 2 ** len(pool) - 1 and "warnings" not in reading


def test_a_start_that_is_false_only_without_a_job_is_open(read_both_ways):
    pool = [ads.slot("a@h.test", Start=Expr("TARGET.Big =?= true")), ads.slot(Start=False, Cpus=2)]
    assert_figures(read_both_ways(pool), {"cores.available": 1, "cores.unavailable": 2})


def test_an_offline_slot_is_unavailable(reporter):
    assert reporter.read([ads.slot(Offline=True)])["cores"]["unavailable"] == 1


def test_a_long_start_expression_is_not_downloaded(reporter, start_collector):
    def bytes_for(start):
        pool = ads.machine("h.test", 4, [{}], Start=Expr(start), Requirements=Expr("START"))
        with Relay(start_collector(pool).address) as relay:
            assert (
                reporter("--collector", relay.address, "--print").reading["cores"]["available"] == 3
            )
        return relay.bytes_relayed

    assert bytes_for(" && ".join(["TARGET.Wanted"] * 200)) < bytes_for("true") + 500


def test_the_clock_is_that_of_the_ad(read_ads):
    def pilot(cores, start, **heard):
        return ads.slot(f"slot{cores}@h.test", Cpus=cores, Start=Expr(start), Retire=1000, **heard)

    pool = [
        pilot(1, "time() < Retire && TARGET.Fits", LastHeardFrom=999),
        pilot(2, "CurrentTime < Retire && TARGET.Fits", LastHeardFrom=999),
        pilot(4, "time() < Retire"),
        pilot(8, "time() < Retire && TARGET.Fits", LastHeardFrom=1000),
        pilot(16, "MY.CurrentTime < Retire", LastHeardFrom=1000),
    ]
    assert_figures(read_ads(pool), {"cores.available": 7, "cores.unavailable": 24})


def test_a_slot_is_open_if_its_warm_up_ends_before_its_next_ad_is_due(read_both_ways):
    def warming(cores, heard_ago, warm_up):
        heard = int(time.time()) - heard_ago
        start = Expr(f"time() >= {heard + warm_up}")
        return ads.slot(f"slot{cores}@h.test", Cpus=cores, Start=start, LastHeardFrom=heard)

    pool = [warming(1, 30, 20), warming(2, 0, 300), warming(4, 0, 301), warming(8, 500, 400)]
    assert_figures(read_both_ways(pool), {"cores.available": 3, "cores.unavailable": 12})


def test_a_slot_without_memory_is_stranded_and_not_closed(read_both_ways):
    limits = Expr("MY.Memory > 0 && TARGET.RequestMemory <= MY.Memory")
    policy = {"Start": True, "Requirements": Expr("START && WithinResourceLimits")}
    reading = read_both_ways([free(4, Memory=0, WithinResourceLimits=limits, **policy)])
    assert_figures(reading, {"cores.stranded": 4, "cores.unavailable": 0})


def test_static_slots_may_be_closed_by_their_names(read_both_ways):
    start = Expr('regexp("^slot[12]@", Name) && TARGET.Big =?= true')
    pool = [ads.slot(f"slot{n}@h.test", Start=start) for n in range(1, 6)]
    assert_figures(read_both_ways(pool), {"cores.available": 2, "cores.unavailable": 3})
