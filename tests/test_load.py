"""--detail: how hard the claimed cores work."""

from support import ads


def test_load_counts_settled_slots_and_each_startd_once(reporter, start_collector):
    def child(load, busy_for, cores=1):
        return {"Cpus": cores, "CondorLoadAvg": load, "EnteredCurrentActivity": ads.NOW - busy_for}

    children = [child(1.0, 900), child(1.9, 900, cores=4), child(0.1, 120), child(-1, 5, cores=2)]
    pool = ads.machine("h.test", 16, children, LastHeardFrom=ads.NOW, TotalCondorLoadAvg=3.0)
    live = reporter("--collector", start_collector(pool).address, "--detail", "--print").reading
    expected = {"underused_slots": 2, "unmeasured_slots": 0, "mean_per_claimed_core": 0.375}
    assert live["load"] == reporter.read(pool, "--detail")["load"] == expected


def test_the_load_of_children_that_a_dump_lacks_is_unknown(reporter):
    load = reporter.read(ads.machine("h.test", 4, [{}, {}])[:1], "--detail")["load"]
    assert load == {"underused_slots": None, "unmeasured_slots": 2, "mean_per_claimed_core": None}
