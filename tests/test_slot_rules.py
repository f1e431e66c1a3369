"""From the ads of one startd to the slots that exist, where those are old, odd or incomplete."""

from support import ads
from support.command import assert_figures


def test_an_ad_from_before_a_restart_is_no_clone_unless_it_was_heard_since(read_ads):
    def cores_with(heard):
        old = ads.slot(Cpus=2, DaemonStartTime=100, LastHeardFrom=heard)
        return read_ads([old, ads.slot(DaemonStartTime=200, LastHeardFrom=210)])["cores"]["total"]

    assert (cores_with(200), cores_with(201)) == (1, 3)


def test_an_ad_with_no_start_time_outlives_a_restart(read_ads):
    pool = [
        ads.slot("slot1@h.test", DaemonStartTime=200),
        ads.slot("slot2@h.test", DaemonStartTime=100, Cpus=2),
        ads.slot("slot3@h.test", Cpus=4),
    ]
    assert read_ads(pool)["cores"]["total"] == 5


def test_slots_named_without_a_host_belong_to_their_machines(read_ads):
    pool = [ads.slot(f"n{n}.test", DaemonStartTime=100 * n) for n in (1, 2)]
    assert read_ads(pool)["slots"]["total"] == 2


def test_cloned_machines_put_their_jobs_at_the_first_site_by_name(read_ads):
    clones = [ads.machine("clone.test", 4, [{}], CloudSite=site)[0] for site in "ba"]
    assert_figures(read_ads(clones), {"sites.a.claimed_cores": 2, "sites.b.claimed_cores": 0})


def test_a_dynamic_slot_larger_than_its_parents_allocation_has_ended(read_ads):
    parent, child, _ = ads.machine("h.test", 8, [{}, {}])
    reading = read_ads([parent, child | {"Cpus": 3, "Activity": "Idle"}])
    assert_figures(reading, {"cores.total": 8, "sites.test.by_activity.busy": 2})


def test_of_two_ads_for_the_room_of_one_the_newer_counts(read_ads):
    parent, child = ads.machine("h.test", 8, [{}])
    old = child | {"Activity": "Idle", "LastHeardFrom": 100}
    new = child | {"Name": "slot1_2@h.test", "Activity": "Suspended", "LastHeardFrom": 200}
    assert read_ads([parent, old, new])["sites"][0]["by_activity"] == {"idle": 1, "suspended": 1}


def test_one_unreadable_value_of_a_parent_is_named_once(read_ads):
    parent = ads.machine("h.test", 8, [{}])[0] | {"Memory": "much"}
    warnings = read_ads([parent, ads.schedd()])["warnings"]
    assert [w.partition(";")[0] for w in warnings] == [
        "1 value in slot ads could not be read: Memory (1)"
    ]


def test_a_parent_that_cannot_count_its_slots_is_as_large_as_they_make_it(read_ads):
    parent, *children = ads.machine("h.test", 16, [{"Cpus": 8}] * 2, PslotRollupInformation=None)
    demand = [ads.schedd(running=2, idle=1), ads.submitter("u@x", running=1, idle=1, cores=12)]
    reading = read_ads([ads.without(parent, "NumDynamicSlots"), *children, *demand])
    assert_figures(reading, {"cores.claimed": 16, "queue.wait.reason": "pool_full"})


def test_a_slot_is_stranded_below_512_mib_or_with_no_disk(read_ads):
    sizes = [{"Memory": 511}, {"Memory": 512}, {"Disk": 0}, {"Disk": 1}]
    pool = [
        ads.slot(f"slot1@n{n}.test", Cpus=2**n, PartitionableSlot=True, **size)
        for n, size in enumerate(sizes)
    ]
    pool.append(ads.slot("static@h.test", Cpus=16, Memory=1))
    assert_figures(read_ads(pool), {"cores.stranded": 1 + 4, "cores.available": 2 + 8 + 16})
