"""A real pool of three unlike machines, and one group's five kinds of job."""

import random

from support.analysis import OURS
from support.daemons import SCHEDD

SCARCE_JOBS = {  # by their obstacle: how many, and what they ask for
    "gpus": (6, {"request_gpus": 1}),
    "memory": (4, {"request_memory": 40_000}),
    "cores": (2, {"request_cpus": 12}),
    "requirements": (7, {"requirements": "time() - QDate > 80000"}),
}


def start_three_parents(pool):
    gpu = {"MACHINE_RESOURCE_GPUs": "a", "START": "RequestGPUs > 0"}
    for name, knobs in {
        "usual": {"NUM_CPUS": 16, "MEMORY": 32_000},
        "gpu": {"NUM_CPUS": 8, "MEMORY": 16_000, **gpu},
        "deep": {"NUM_CPUS": 2, "MEMORY": 64_000, "START": "RequestMemory > 32000"},
    }.items():
        pool.start("startd", f"{name}.test", POLLING_INTERVAL=30, **knobs)
    pool.start_schedd()
    pool.wait_for_slots("PartitionableSlot", 3)
    pool.start("negotiator", "negotiator")


def submit_mixed_jobs(pool, short_jobs, seconds):
    """Return each kind's cluster. All but the short jobs run for an hour."""
    chance = random.Random(1)
    lengths = ", ".join(str(chance.randint(*seconds)) for _ in range(201))
    short = {"lengths": lengths, "turn": "$(Process) % 200", "arguments": "$CHOICE(turn, lengths)"}
    kinds = SCARCE_JOBS | {"short": (short_jobs, short)}
    return {
        name: pool.submit(SCHEDD, kinds[name][0], **OURS, **kinds[name][1])
        for name in ("gpus", "memory", "short", "cores", "requirements")
    }
