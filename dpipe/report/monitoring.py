"""The monitor's findings in plain words. The terminal and the page share them."""

from collections.abc import Iterator

from dpipe.errors import counted
from dpipe.report.wording import Json

FIGURES = {
    "mean_cost": ("mean cost", "{:,.4g}"),
    "accuracy": ("accuracy", "{:.1%}"),
    "confidence": ("mean confidence", "{:.1%}"),
    "calibration_error": ("calibration error", "{:.1%}"),
    "mean_absolute_error": ("mean error", "{:,.4g}"),
    "coverage": ("share in range", "{:.1%}"),
}


def figure_rows(found: Json) -> Iterator[tuple[str, str, str, str]]:
    """Each part's name, a figure's name, its live value and the promised one."""
    for part, figures in found["parts"].items():
        promised = figures["promised"]
        for key, (name, form) in FIGURES.items():
            if key in figures:
                yield (
                    part,
                    name,
                    form.format(figures[key]),
                    form.format(promised[key]) if promised else "none",
                )


def confirmation_notes(found: Json) -> list[str]:
    if not found["confirmations"]:
        return ["No decision has been confirmed, so the live accuracy is not known. See `dpipe confirm`."]
    notes = [
        f"The latest {counted(found['confirmations'], 'confirmation')} are compared with the held-out rows "
        f"of version {found['promised_by']}."
    ]
    if falls := [each["detectable_fall"] for each in found["parts"].values() if "detectable_fall" in each]:
        notes.append(
            f"With so many rows, a fall in accuracy of under {100 * max(falls):.0f} points may be missed."
        )
    return notes


def situation_notes(found: Json) -> list[str]:
    if found["novel"] is None:
        return ["No decision has been recorded. Give --record to `dpipe api` or `dpipe decide`."]
    drifted = f"{len(found['drifted']):,}" if found["drifted"] else "none"
    return [
        f"Of {counted(found['decisions'], 'decision')} in the week up to the latest, {found['novel']:.1%} "
        f"were unfamiliar. Features that have drifted: {drifted}."
    ]
