"""How often the monitor alerts, on synthetic streams whose truth is known. It takes about a minute.

Every run draws new held-out rows as well as new live ones, so chance in the promise counts too. The drift of
each kind of feature is tested in every steady run.
"""

import numpy as np
from scipy.stats import binom

from benchmarks.measure import print_header, print_row
from dpipe.living.monitoring import significance
from dpipe.living.monitoring.significance import Observed, Rate

CONFIRMATIONS = 1000
SAMPLE_ROWS = 2000
HELD_OUT = (300, 1000, 3000, 10_000)
ACCURACIES = (0.99, 0.95, 0.9, 0.8, 0.7)
WORDS = 1 / np.arange(1, 201)


def observed(values, group=1):
    return Observed(np.asarray(values, float), np.arange(len(values)) // group)


def answers(random, rows, accuracy, fall=0.0, group=1):
    """Whether each is wrong, and its excess of confidence. A group's rows share one chance of being right."""
    confidence = random.beta(4 * accuracy, 4 * (1 - accuracy), rows // group).repeat(group)
    wrong = random.random(len(confidence)) >= confidence * (1 - fall / accuracy)
    return observed(wrong, group), observed(confidence - 1 + wrong, group)


def category_alerts(random, held_out, accuracy, fall=0.0, group=1):
    wrong_before, excess_before = answers(random, held_out, accuracy, group=group)
    wrong, excess = answers(random, CONFIRMATIONS, accuracy, fall, group)
    return significance.accuracy_has_fallen(wrong_before, wrong, 1) or significance.is_overconfident(
        excess_before, excess, 1
    )


def best_chance(held_out, accuracy, fall):
    """How often the best test of two accuracies finds a fall, if it alone may alert in 1% of steady runs.

    That is Fisher's exact test with Tocher's randomisation, which is the most powerful unbiased one.
    """
    before = binom.pmf(np.arange(held_out + 1), held_out, 1 - accuracy)
    steady = binom.pmf(np.arange(CONFIRMATIONS + 1), CONFIRMATIONS, 1 - accuracy)
    fallen = binom.pmf(np.arange(CONFIRMATIONS + 1), CONFIRMATIONS, 1 - accuracy + fall)
    found = 0.0
    for mistakes in range(held_out + CONFIRMATIONS + 1):
        live = np.arange(min(mistakes, CONFIRMATIONS), max(0, mistakes - held_out) - 1, -1)
        chances = steady[live] * before[mistakes - live]
        left = 0.01 * chances.sum() - (chances.cumsum() - chances)
        alerts = left.clip(0, chances) / chances.clip(min=1e-300)
        found += alerts @ (fallen[live] * before[mistakes - live])
    return found


def cost_alerts(random, held_out, dear=0.01, rise=0.0):
    """A fifth of the decisions are mistakes that cost 1, and a few are mistakes that cost 50."""

    def costs(rows, share):
        return observed(random.choice([0, 1, 50], rows, p=[0.8 - share, 0.2, share]))

    before = costs(held_out, dear)
    live = costs(CONFIRMATIONS, dear + rise)
    wrong_before, wrong = (each.with_values(each.values > 0) for each in (before, live))
    return significance.cost_has_risen(before, live, 2) or significance.accuracy_has_fallen(
        wrong_before, wrong, 2
    )


def amount_alerts(random, held_out, rise=0.0):
    """The errors have a heavy tail, and the ranges were made to hold 90% of some other held-out rows."""
    other, before, live = (np.abs(random.standard_t(3, rows)) for rows in (held_out, held_out, CONFIRMATIONS))
    live *= 1 + rise
    reach = np.quantile(other, 0.9)
    promised = Rate(max(0.1, (before > reach).mean()), held_out)
    return significance.error_has_risen(
        observed(before), observed(live), 1
    ) or significance.coverage_has_fallen(promised, observed(live > reach), 1)


def situation_alerts(random, held_out, rows=SAMPLE_ROWS):
    def pair(draw):
        return observed(draw()), observed(draw())

    novel = random.beta(0.01 * held_out, 0.99 * held_out)
    return bool(
        significance.is_too_novel(observed(random.random(rows) < novel), held_out)
        or significance.shift_between(*pair(lambda: random.lognormal(size=rows)), 4)
        or significance.shift_between(*pair(lambda: random.random(rows) < 0.3), 4)
        or significance.shift_of_words(
            *pair(lambda: random.choice(len(WORDS), rows, p=WORDS / WORDS.sum())), 4
        )
        or significance.shift_of_vectors(*pair(lambda: random.standard_normal((rows, 8))), 4)
    )


def share(alerts, runs, seed=0):
    random = np.random.default_rng(seed)
    return np.mean([alerts(random) for _ in range(runs)])


def main():
    columns = [f"{rows:,} held out" for rows in HELD_OUT]
    situations = {
        rows: share(lambda random, rows=rows: situation_alerts(random, rows), 500) for rows in HELD_OUT
    }
    print_header("Runs that alert on a steady stream, and after a change", "Stream", *columns)
    print_row("Steady situations", *(f"{situations[rows]:.2%}" for rows in HELD_OUT))

    def row(name, alerts, steady, changed):
        cells = []
        for rows in HELD_OUT:
            false = share(lambda random, rows=rows: alerts(random, rows, **steady), 3000) + situations[rows]
            found = share(lambda random, rows=rows: alerts(random, rows, **steady, **changed), 1000)
            cells.append(f"{false:.1%}, {found:.0%}")
        print_row(name, *cells)

    for accuracy in ACCURACIES:
        row(
            f"Accuracy {accuracy:.0%}, falling 5 points",
            category_alerts,
            {"accuracy": accuracy},
            {"fall": 0.05},
        )
    row(
        "90% in groups of 10, falling 5 points",
        category_alerts,
        {"accuracy": 0.9, "group": 10},
        {"fall": 0.05},
    )
    row("An amount, its error rising by a fifth", amount_alerts, {}, {"rise": 0.2})
    row("Mistakes that cost 50 rising from 1% to 3%, beside 20% that cost 1", cost_alerts, {}, {"rise": 0.02})

    print_header("The most that any test of accuracy finds", "Stream", *columns)
    for accuracy in ACCURACIES:
        chances = (best_chance(rows, accuracy, 0.05) for rows in HELD_OUT)
        print_row(f"Accuracy {accuracy:.0%}, falling 5 points", *(f"{each:.0%}" for each in chances))


if __name__ == "__main__":
    main()
