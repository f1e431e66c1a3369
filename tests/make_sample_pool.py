"""Write docs/sample-pool.ads from real daemons. Run it by hand; it takes about three minutes.

python tests/make_sample_pool.py && pytest tests/test_docs.py --rewrite
"""

import time

import pool_reporter
from support.command import PROJECT
from support.daemons import Pool, find_condor

HEADING = """\
# A test pool of six machines, three schedds and a negotiator, saved with condor_status -any -long.
# -attributes kept only what the reporter reads.

"""
MACHINES = {
    "north1": {"NUM_CPUS": 32, "MEMORY": 64000},
    "north2": {"NUM_CPUS": 32, "MEMORY": 64000, "MACHINE_RESOURCE_GPUs": "a b c d"},
    "north3": {"NUM_CPUS": 8, "MEMORY": 16000, "MAXJOBRETIREMENTTIME": 3600},
    "south1": {"NUM_CPUS": 34, "MEMORY": 68000},
    "south2": {"NUM_CPUS": 22, "MEMORY": 32200},
    "cloud1": {"NUM_CPUS": 8, "MEMORY": 16000, "START": False},
}
QUOTAS = {
    "GROUP_NAMES": "atlas, dune, sphenix",
    **{"GROUP_QUOTA_atlas": 64, "GROUP_QUOTA_dune": 16, "GROUP_QUOTA_sphenix": 56},
    "GROUP_ACCEPT_SURPLUS_dune": False,
}
EXACT = {"CLAIM_PARTITIONABLE_LEFTOVERS": False, "CLAIM_WORKLIFE": 0}


def submit_jobs(pool):
    def submit(schedd, group, count, cores, machine, **commands):
        commands |= {"accounting_group": group, "accounting_group_user": "prod"}
        commands |= {"request_cpus": cores, "request_memory": 2000 * cores}
        pool.submit(
            f"submit{schedd}.test", count, requirements=f'Machine == "{machine}.test"', **commands
        )

    submit(1, "atlas", 6, 4, "north1", arguments=1)  # the turnover
    pool.wait_for_jobs("true", 0)
    for machine, gpus in [("north1", 0)] * 4 + [("north2", 1)] * 3 + [("north2", 0)]:
        submit(1, "atlas", 1, 8, machine, request_gpus=gpus)
        time.sleep(15)  # jobs that start together give no time
    submit(2, "dune", 2, 8, "south2")
    submit(2, "sphenix", 6, 4, "south1")
    submit(2, "sphenix", 1, 4, "north3")
    submit(3, "sphenix", 2, 4, "south1")
    pool.wait_for_slots('Activity == "Busy"', 19)
    pool.tool("drain", "-graceful", "slot1@north3.test")
    submit(1, "atlas", 45, 8, "north1")
    submit(1, "atlas", 2, 8, "north1", hold=True)
    submit(2, "dune", 14, 8, "south2")
    submit(3, "sphenix", 6, 4, "south1")


def attributes():
    names = {"MyType", "Start", "Requirements", *pool_reporter.SLOT_ATTRIBUTES}
    names.update(["JobStart", *pool_reporter.ACCOUNT_ATTRIBUTES])
    for query in pool_reporter.QUERIES.values():
        names.update(pool_reporter.attributes_read_by(query.read))
    return ",".join(sorted(names - {"MyAddress", "CondorVersion"}))


if __name__ == "__main__":
    with Pool(find_condor()) as pool:
        for name, knobs in MACHINES.items():
            site = {"CloudSite": f'"{name[:-1]}"', "STARTD_ATTRS": "CloudSite"}
            pool.start("startd", f"{name}.test", **knobs, **site, **EXACT)
        for number, limit in (1, 100), (2, 100), (3, 2):
            pool.start_schedd(f"submit{number}.test", MAX_JOBS_RUNNING=limit, **EXACT)
        pool.start("negotiator", "negotiator", NETWORK_HOSTNAME="cm.test", **QUOTAS)
        submit_jobs(pool)
        time.sleep(30)  # so that the rate is over a few minutes
        dump = pool.tool("status", "-any", "-long", "-attributes", attributes())
    (PROJECT / "docs/sample-pool.ads").write_text(HEADING + dump.rstrip() + "\n")
