"""Play seeded schedules of crashes, outages and races against the real executor, loop and journal.

It exits with 1 if any breaks a promise. See tests/simulation.
"""

import argparse
import gc
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from tests.simulation.world import simulate

COUNTED = {
    "try": "tries of writes",
    "effect": "effects",
    "crash": "crashes",
    "freeze": "freezes",
    "outage": "outages",
    "lost": "lost operations",
    "interrupt": "interruptions",
}


def collect_less():
    """A schedule makes many short-lived objects, and looking for cycles among them would take a tenth of its time."""
    gc.freeze()
    gc.set_threshold(50_000)


def play(seed, is_short):
    observer = simulate(seed, is_short=is_short)
    return observer.seen, observer.violations


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schedules", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--short", action="store_true", help="one run or call and five actions, with denser faults")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell all that happens in one schedule")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        observer = simulate(arguments.replay, is_short=arguments.short)
        print(observer.story())
        return bool(observer.violations)
    seeds, total, failed = range(arguments.first, arguments.first + arguments.schedules), Counter(), 0
    with ProcessPoolExecutor(arguments.processes, initializer=collect_less) as pool:
        for count, (seen, violations) in enumerate(pool.map(play, seeds, repeat(arguments.short), chunksize=50), 1):
            total += seen
            failed += bool(violations)
            if violations:
                print(f"Seed {seeds[count - 1]}: {violations[0][:200]}", flush=True)
            if count % 1000 == 0 or count == len(seeds):
                counts = ", ".join(f"{total[name]:,} {label}" for name, label in COUNTED.items())
                print(f"{count:,} schedules, {failed} with a violation: {counts}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
