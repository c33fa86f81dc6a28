"""Serves real apps through several generations while users log in, write and upload."""

import argparse
from pathlib import Path

from . import comparison, unmodified

APPS = (*unmodified.APPS, *comparison.APPS)

parser = argparse.ArgumentParser("scripts/real-apps", description=__doc__)
parser.add_argument("--app", choices=APPS, help="default: all")
parser.add_argument("--screenshot", type=Path, metavar="PNG", help="save what Chromium shows")
options = parser.parse_args()

for name in [options.app] if options.app else APPS:
    print(name, flush=True)
    if name in unmodified.APPS:
        seen = unmodified.exercise(name, options.screenshot)
    else:
        seen = comparison.compare(name)
    for line in seen:
        print(f"  {line}", flush=True)
