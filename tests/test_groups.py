"""Which group a submitter belongs to."""

from support import ads


def test_groups_add_up_over_schedds_and_hide_users(reporter):
    pool = [
        ads.submitter("group_a.first@x", running=1, idle=2, cores=8),
        ads.submitter("group_a.sub.second@x", running=1, at="submit2.example.org"),
        ads.submitter("group_gone.third@x"),
        ads.submitter("group_fourth@example.org", idle=1),
        ads.submitter("fifth.sixth@example.org", idle=1),
    ]
    groups = reporter.read(pool)["groups"]
    assert [(g["name"], g["running_cores"], g["idle_cores"]) for g in groups] == [
        ("group_a", 9, 16),
        ("other", 0, 2),
    ]


def test_groups_that_no_accounting_ad_knows_are_matched_in_any_case(read_both_ways):
    names = ["group_ATLAS.a", "GROUP_atlas.b.c", "cms.first.last", "CMS.sub.x", "cms", "lhcb.y"]
    pool = [ads.slot(), *(ads.submitter(f"{name}@x.org", running=1) for name in names)]
    pool += [ads.group("Cms"), ads.group("Cms.sub"), ads.group("lhcb", IsAccountingGroup=False)]
    groups = read_both_ways(pool)["groups"]
    assert {g["name"]: g["running"] for g in groups} == {"group_ATLAS": 2, "Cms": 2, "other": 2}
