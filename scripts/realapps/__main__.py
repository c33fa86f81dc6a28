import argparse
from pathlib import Path

from . import trial

parser = argparse.ArgumentParser("scripts/real-apps", description=trial.__doc__)
parser.add_argument("--app", choices=trial.APPS, help="default: both")
parser.add_argument("--screenshot", type=Path, metavar="PNG", help="save what Chromium shows")
options = parser.parse_args()

for name in [options.app] if options.app else trial.APPS:
    print(name, flush=True)
    for line in trial.trial(name, options.screenshot):
        print(f"  {line}", flush=True)
