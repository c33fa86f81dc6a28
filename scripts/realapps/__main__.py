"""Serves real apps through several generations while users log in, write and upload."""

import argparse
from pathlib import Path

from . import comparison, trial

APPS = (*trial.APPS, *comparison.APPS)

parser = argparse.ArgumentParser("scripts/real-apps", description=__doc__)
parser.add_argument("--app", choices=APPS, help="default: all")
parser.add_argument("--screenshot", type=Path, metavar="PNG", help="save what Chromium shows")
options = parser.parse_args()

for name in [options.app] if options.app else APPS:
    print(name, flush=True)
    seen = trial.trial(name, options.screenshot) if name in trial.APPS else comparison.compare(name)
    for line in seen:
        print(f"  {line}", flush=True)
