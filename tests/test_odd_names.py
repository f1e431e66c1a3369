"""One pool has one record, from a collector and from the real condor_status in each form."""

import pytest

from support import ads
from support.ads import Expr

NAMES = ["Zürich", "東京", r"a\b\\c\303", 'say "hi"', "<a&b>'", "a\tb\x1b", "İstanbul", " x = 1 "]


@pytest.mark.parametrize("name", NAMES)
def test_an_odd_name_in_every_place(read_both_ways, name):
    pool = [
        *ads.machine(f"node.{name}", 4, [{}, {"Activity": "Idle"}], GLIDEIN_Site=name),
        ads.slot("slot1@b.test", CloudSite=Expr('strcat(Place, "-2")'), Place=name),
        ads.schedd(name, running=2, idle=3),
        ads.submitter(f"{name}.u@x", running=2, idle=3, at=name),
        ads.group(name, 2),
    ]
    reading = read_both_ways(pool)
    printable = name.replace("\t", r"\t").replace("\x1b", r"\x1b")
    sites = [site["name"] for site in reading["sites"]]
    assert sites == [printable.lower(), f"{printable.lower()}-2"]
    assert reading["queue"]["busiest"][0]["name"] == reading["groups"][0]["name"] == printable
    assert reading["queue"]["wait"]["reason"] == "quota" and "warnings" not in reading


def test_an_expression_sees_strings_in_their_own_case(read_both_ways):
    sizes = {
        "Cpus": Expr('Kind =?= "Big" ? 8 : 1'),
        "Memory": Expr('Limits.Names[0] =?= "É" ? 9 : 1'),
    }
    reading = read_both_ways([ads.slot(Kind="Big", Limits={"Names": ["É"]}, **sizes)])
    assert (reading["cores"]["total"], reading["memory_mib"]["total"]) == (8, 9)


def test_text_that_is_not_utf8_is_kept_escaped_and_is_no_fault(read_both_ways):
    reading = read_both_ways([ads.slot(CloudSite=b"Z\xfcrich"), ads.schedd()])
    assert reading["sites"][0]["name"] == "z\\xfcrich"
    assert "warnings" not in reading
