"""What a run shows in Prefect's UI: its scores, its groups and its report."""

from collections.abc import Mapping, Sequence
from typing import Any

from prefect.artifacts import create_link_artifact, create_table_artifact

from dpipe.report.page import keep_report
from dpipe_app.run_progress import best_effort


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
    with best_effort(f"the report of version {version}"):
        create_link_artifact(
            keep_report(store, version, renew=renew),
            link_text=f"Report of version {version}",
            key="dpipe-report",
            description="If your browser does not follow this link, copy its address, or run `dpipe report`.",
        )


def show_groups(groups: Sequence[Mapping[str, Any]], version: int) -> None:
    """Show only numbers, because the UI would read the user's words as Markdown. The report has the words."""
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
