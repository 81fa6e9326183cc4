"""Inject seeded faults into a store's operations, and check that nothing is lost or wrongly served."""

import argparse
import time
from collections import Counter

from tests.faults.trials import harness


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="the number of faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first fault, to repeat one")
    options = parser.parse_args()
    trials = []
    with harness(options.seed) as faults:
        for number in range(options.first, options.first + options.count):
            trial = faults.trial(number)
            trials.append(trial)
            if trial.failure:
                place = f"{trial.fault} in {trial.operation} on {trial.backend}"
                print(f"Fault {number} failed: {place}.\n{trial.failure}", flush=True)
    failed = [trial for trial in trials if trial.failure]
    for aspect in ("operation", "fault", "backend"):
        print(f"\n{aspect:<18}{'faults':>8}{'failed':>8}")
        failures = Counter(getattr(trial, aspect) for trial in failed)
        for name, count in sorted(Counter(getattr(trial, aspect) for trial in trials).items()):
            print(f"{name:<18}{count:>8}{failures[name]:>8}")
    seconds = time.process_time()
    print(
        f"\n{len(failed)} of {len(trials)} faults failed, with seed {options.seed}, in {seconds:.0f} CPU s."
    )
    raise SystemExit(bool(failed))


main()
