"""What a run shows in Prefect's UI: its progress, its notes, its scores and its report."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import (
    create_link_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from dpipe.report.page import keep_report
from dpipe.stages.progress import Progress

UPDATE_SECONDS = 5


class RunProgress(Progress):
    """One bar for the run, by its finished stages, with the step in hand as its description."""

    def __init__(self, stages: int) -> None:
        self._stages, self._finished, self._updated = stages, 0, time.monotonic()
        self._bar: Any = create_progress_artifact(0.0, description="Starting")
        self._logger = get_run_logger()

    def advance(self, step: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._updated >= UPDATE_SECONDS:
            # The description is Markdown, and a step may name a user's file.
            self._show(
                "`{}`: {:,}".format(" ".join(step.replace("`", "'").split()), done)
                + (f" of {total:,}" if total else "")
            )

    def note(self, message: str) -> None:
        self._logger.warning(message)

    def finished(self, stage: str, seconds: float) -> None:
        self._finished = min(self._finished + 1, self._stages - 1)
        self._show(f"{stage}: done in {seconds:.1f} s")

    def end(self) -> None:
        self._finished = self._stages
        self._show("Done")

    def _show(self, description: str) -> None:
        self._updated = time.monotonic()
        # A fit is worth more than its progress bar.
        with suppress(httpx.HTTPError):
            update_progress_artifact(self._bar, 100 * self._finished / self._stages, description)


def show_scores(scores: Mapping[str, Any] | None, description: str) -> None:
    if scores is not None:
        rows = [
            {
                "round": name,
                "score": round(step["score"], 4),
                "95% interval": "{:.4f} to {:.4f}".format(*step["interval"]),
            }
            for name, step in scores["steps"].items()
        ]
        create_table_artifact(
            rows, key="dpipe-scores", description=f"{description}, on {scores['rows']:,} rows"
        )


def link_report(store: str, version: int, *, renew: bool = False) -> None:
    try:
        address = keep_report(store, version, renew=renew)
        create_link_artifact(
            address,
            link_text=f"Report of version {version}",
            key="dpipe-report",
            description="If your browser does not follow this link, copy its address, or run `dpipe report`.",
        )
    except Exception as error:
        # The version is published by now, and whatever went wrong here must not make that look failed.
        get_run_logger().warning("The report of version %d is not linked: %r", version, error)


def show_groups(groups: Sequence[Mapping[str, Any]], version: int) -> None:
    """Numbers alone, because the UI would read the user's words as Markdown. The report has them."""
    rows = [
        {
            "group": group["number"],
            "depth": group["depth"],
            "experiences": group["size"],
            "dimension": group["dimension"] and round(group["dimension"], 1),
        }
        for group in groups
    ]
    create_table_artifact(rows, key="dpipe-groups", description=f"The groups of version {version}")


def show_gate(gate: Mapping[str, Any] | None, candidate: int) -> None:
    if gate is not None:
        scores = {gate["served"]: gate["served_score"], candidate: gate["candidate_score"]}
        rows = [{"version": number, "score": round(score, 4)} for number, score in scores.items()]
        create_table_artifact(
            rows, key="dpipe-gate", description=f"Both versions on {gate['rows']:,} {gate['asked']} rows"
        )
