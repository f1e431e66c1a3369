"""A query asks for the attributes that are read, and for every ad that matters."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool_reporter as module
from support import ads, shapes
from support.ads import NOW, Expr
from support.daemons import as_classad, bindings

SLOTS = module.SLOT_ATTRIBUTES + module.LOAD_ATTRIBUTES + module.COSTLY_ATTRIBUTES
QUEUE = module.USAGE_ATTRIBUTES + module.QUEUE_ATTRIBUTES
HISTORY = module.USAGE_ATTRIBUTES + module.HISTORY_ATTRIBUTES
LISTED = module.SCHEDDS_OWN_ATTRIBUTES + module.LISTED_ATTRIBUTES + module.GROUP_ATTRIBUTES
LISTED += module.REQUEST_ATTRIBUTES + module.PRIORITY_ATTRIBUTES
ONLY_IN_WHOLE_JOBS = {"DeferralPrepTime", "ScheddInterval"}
ONLY_IN_DUMPS = {"GlobalJobId", "MyType", "MyCurrentTime"}


def attributes_asked_for(read, pool):
    """Those that `read` looks for, in these ads and in each of them with one attribute left out."""
    asked = set()

    class WatchedAd(module.Ad):
        def as_written(self, name):
            asked.add(name)
            return super().as_written(name)

    for ad in pool:
        for left_out in None, *ad:
            (text,) = ads.as_long([ads.without(ad, left_out)]).split("\n\n")[:1]
            pairs = (line.split(" = ", 1) for line in text.split("\n"))
            read(WatchedAd({name.lower(): value for name, value in pairs}, module.long_value))
    return asked - ONLY_IN_DUMPS


def read_history_of_one(ad):
    (
        module.ended_at(ad),
        module.was_left_in_queue(ad),
        module.is_routed(ad),
        module.read_ended_job(ad),
    )


def read_listed_job(ad):
    """As if its cluster had one such job in each state."""
    ad.as_written("ProcId")  # it is taken out before the ad is read
    found = module.read_alike_jobs(ad, {""})._replace(processes=[0])
    cluster = [found._replace(state=state) for state in ("running", "waiting", "held")]
    module.add_up_account("s", cluster), list(module.idle_jobs_among(cluster))
    module.under_one_limit(found)


SOME_SLOTS = [
    *ads.machine("h.test", 4, [{}, {"Cpus": 0}], **shapes.PLAIN_POLICY),
    ads.slot(LastHeardFrom=NOW),
]
SOME_JOBS = [ads.idle_job(5), ads.running_job(9, 9, CumulativeSuspensionTime=1), ads.job(5)]
SOME_JOBS += [ads.job(2, JobMaterializeNextProcId=1, QDate=1)]
SOME_ENDED = [ads.job(3, LastJobStatus=4, RemoteWallClockTime=9.0, RemoteUserCpu=1.0)]


@pytest.mark.parametrize(
    ("read", "pool", "projection"),
    [
        (lambda ad: module.read_slot(ad, detail=True), SOME_SLOTS, SLOTS),
        (lambda ad: module.is_routed(ad) or module.read_job(ad), SOME_JOBS, QUEUE),
        (read_history_of_one, SOME_ENDED, HISTORY),
        (read_listed_job, SOME_JOBS, LISTED),
    ],
    ids=["slots", "queue", "history", "listed jobs"],
)
def test_a_projection_is_what_is_read(read, pool, projection):
    bindings()
    assert sorted(attributes_asked_for(read, pool)) == sorted(projection)


def test_no_attribute_is_read_on_a_path_that_those_ads_miss():
    """Every name that the source gives to a method of an ad is in some projection."""
    methods = {name for name, _ in inspect.getmembers(module.Ad, inspect.isfunction)}
    named = {
        argument.value
        for call in ast.walk(ast.parse(Path(module.__file__).read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "attr", None) in methods
        for argument in call.args
        if re.fullmatch(r"'[A-Z]\w+'", ast.unparse(argument))
    }
    readers = [query.read for query in module.QUERIES.values()]
    derived = ["JobStart", *(name for read in readers for name in module.attributes_read_by(read))]
    assert len(named) > 60
    assert (
        named - ONLY_IN_DUMPS - {*SLOTS, *QUEUE, *HISTORY, *LISTED, *ONLY_IN_WHOLE_JOBS, *derived}
        == set()
    )


def one_of(*values):
    return st.sampled_from(values)


POLICY = one_of(
    *(True, False, 0, 0.0, 1, "a reason"),
    *map(Expr, ["undefined", "(error)", "On", "On && TARGET.Big", "TARGET.Big =?= true || On"]),
)
SLOT = st.fixed_dictionaries(
    {
        "State": one_of("Unclaimed", "Claimed"),
        "Activity": one_of("Idle", "Busy"),
        "Cpus": one_of(0, 2),
        "LastHeardFrom": st.just(NOW),
    },
    optional={
        **dict.fromkeys(["DynamicSlot", "PslotRollupInformation", "BackfillSlot"], st.booleans()),
        **dict.fromkeys(["Start", "Requirements"], POLICY),
        **dict.fromkeys(["Healthy", "On"], one_of(True, False, 0)),
        "CondorLoadAvg": one_of(0.0, 0.99, 1.0),
        "EnteredCurrentActivity": one_of(NOW - 119, NOW - 120),
    },
).map(lambda attributes: ads.slot(**attributes))


def matches(constraint, ad):
    value = as_classad(ad | {"Constraint": Expr(constraint)}).eval("Constraint")
    return value is True


def read_slot(ad):
    return module.read_slot(module.downloaded_ad(as_classad(ad)), detail=True)


@settings(max_examples=600)
@given(SLOT)
def test_each_constraint_agrees_with_its_rule_in_python(ad):
    slot = read_slot(ad)
    assert matches(module.NOT_ROLLED_UP, ad) == (not slot.is_rolled_up)
    if ad["Activity"] == "Busy":
        assert matches(module.MAY_BE_UNDERUSED, ad) == (slot.underused is not False)
    elif not matches(module.NEEDS_COSTLY_ATTRIBUTES, ad):
        assert read_slot(ads.without(ad, *module.COSTLY_ATTRIBUTES)) == slot


@settings(max_examples=300)
@given(
    st.dictionaries(
        one_of("Cpus", "Memory", "GPUs", "TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs"),
        one_of(None, 1, 9000),
        max_size=2,
    )
)
def test_a_parent_whose_lists_are_not_fetched_does_not_need_them(changes):
    parent = ads.machine("h.test", 4, [{"GPUs": 1}, {}], lists=True)[0] | changes
    parent = {name: value for name, value in parent.items() if value is not None}
    if not matches(module.NEEDS_COSTLY_ATTRIBUTES, parent):
        short = read_slot(ads.without(parent, *module.COSTLY_ATTRIBUTES))
        assert short.allocation.in_use == read_slot(parent).allocation.in_use
