"""How slow this host is. Every deadline that a test means to reach is scaled here."""

import subprocess
import sys
import time

FOREVER = 900  # seconds, for a limit that only a failing test reaches
REFERENCE_SECONDS = 0.2  # what the probe takes on a fast host with nothing else to do
PROBE = [sys.executable, "-c", "import argparse, classad2, dotenv, requests"]
measured = [1.0]


def probe():
    started = time.monotonic()
    subprocess.run(PROBE, check=True)
    return (time.monotonic() - started) / REFERENCE_SECONDS


def slowness():
    """The worst that this process has seen, since the load of the other tests comes and goes."""
    now, most_to_believe = probe(), 2 * max(measured)
    if now > most_to_believe:  # one stall must not stretch every later deadline to minutes
        now = max(most_to_believe, probe())
    measured.append(now)
    return max(measured)


def on_this_host(seconds):
    """What is enough here, if that many seconds are enough on the fast host."""
    return round(seconds * slowness(), 1)
