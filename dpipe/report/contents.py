"""Gathering what the page says of one version."""

from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from dpipe.extensions.groups.hierarchy import Hierarchy, read_hierarchy
from dpipe.query.info import describe
from dpipe.report.charts import Chart
from dpipe.report.estimates import Asked
from dpipe.report.headline import Headline, write_headline
from dpipe.report.icicle import Icicle, draw_icicle
from dpipe.report.maps import explorer
from dpipe.report.maps.atlas import Atlas, make_atlas
from dpipe.report.maps.cells import read_cells
from dpipe.report.maps.census import Census, draw_sample, take_census
from dpipe.report.maps.mixing import Mixing
from dpipe.report.maps.neighborhood import Neighborhood, find_neighborhood
from dpipe.report.maps.spectra import Spectra, draw_spectra
from dpipe.report.paper import curves
from dpipe.report.paper.findings import Experiment, Finding, judge
from dpipe.report.scores.amounts import AmountAnswers, review_amounts
from dpipe.report.scores.baseline import baseline_action
from dpipe.report.scores.categories import PartAnswers, review_categories
from dpipe.report.scores.learning_curve import draw_learning_curve
from dpipe.report.wording import Json
from dpipe.selection.evidence import Answers, GridScores
from dpipe.space.parts.kinds import kind_of_part
from dpipe.version.record import Version, read_version
from dpipe.version.situations import Situations
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store

NOTHING_ASKED = "There were too few rows or groups to hold any out for scoring the maps."
NOT_KEPT = "This version did not keep its results row by row. After `dpipe refit --full` the report has them."


@dataclass(frozen=True)
class Replication:
    findings: list[Finding]
    figures: tuple[curves.Curves, curves.Curves] | None = None
    rows: str = ""  # in words; empty if the rows' scores were not kept
    lacking: str = ""


@dataclass(frozen=True)
class AnswerReview:
    parts: list[PartAnswers] = field(default_factory=list)
    amounts: list[AmountAnswers] = field(default_factory=list)
    rows: str = ""
    lacking: str = ""


@dataclass(frozen=True)
class Drawing:
    atlas: Atlas
    neighborhood: Neighborhood | None
    description: dict[str, Any]
    points: list[Markup]


@dataclass(frozen=True)
class ReportContents:
    name: str
    info: Json
    version: Version
    baseline: dict[str, str]  # empty if no rows were held out
    headline: Headline
    warnings: list[str]  # about the score
    # Both are None if the version has no action.
    replication: Replication | None
    review: AnswerReview | None
    spectra: Spectra
    pairs: Eigenpairs  # of the map that is drawn
    census: Census
    drawing: Drawing | None  # None if no standing row has a map
    # None unless `dpipe groups` has been run on the version.
    hierarchy: Hierarchy | None
    icicle: Icicle | None
    learning_curve: Chart | None
    live: Json | None  # only for the served version, once decisions have been recorded


def gather(store: Store, number: int | None) -> ReportContents:
    state = read_state(store)
    number, version = read_version(store, state, number)
    info = describe(store.root, number)
    maps = version.maps
    evaluation = version.evaluation
    peak = evaluation and evaluation.choice.peak
    # A re-fit solves the best map's ε only if it is served.
    pairs = next((each for each in maps.spectra if peak and each.epsilon == peak.epsilon), maps.spectra[0])
    situations = Situations(store, version.schema, version.nodes)
    census = take_census(situations, pairs)
    hierarchy = read_hierarchy(store, state, number)
    baseline = baseline_action(situations, version) if evaluation and evaluation.scores else {}
    return ReportContents(
        name=store.root.rpartition("/")[2],
        info=info,
        version=version,
        baseline=baseline,
        headline=write_headline(info, baseline),
        warnings=list(evaluation.warnings) if evaluation else [],
        replication=_replication(store, version) if evaluation else None,
        review=_review(store, version) if evaluation else None,
        spectra=draw_spectra(maps),
        pairs=pairs,
        census=census,
        drawing=_drawing(situations, state, version, info, pairs, census),
        hierarchy=hierarchy,
        icicle=draw_icicle(hierarchy, version.schema.parts) if hierarchy else None,
        learning_curve=draw_learning_curve(info),
        live=_live(store) if number == state.served else None,
    )


def _live(store: Store) -> Json | None:
    if not store.files.names("decisions"):
        return None
    # This needs Arrow, which a report otherwise does without.
    from dpipe.living.monitoring.monitor import monitor

    return monitor(store.root)


def _replication(store: Store, version: Version) -> Replication:
    evaluation = version.evaluated
    is_plain = version.geometry.learned.distance.is_plain
    if evaluation.has_heat:
        grid_scores = GridScores.read(store, evaluation.folder)
        experiment = Experiment(grid_scores, is_plain, Mixing.of(version.maps.spectra[0]))
        rows = experiment.asked.describe(version.schema)
        is_share = not any(kind_of_part(part).is_estimated for part in version.schema.parts)
        return Replication(judge(experiment), curves.draw_curves(grid_scores, is_plain, is_share), rows)
    lacking = NOT_KEPT if evaluation.choice.rows else NOTHING_ASKED
    return Replication(judge(None, lacking), lacking=lacking)


def _review(store: Store, version: Version) -> AnswerReview:
    if version.evaluated.scores is None:
        return AnswerReview(
            lacking="No rows were held out, so there is nothing to check the answers against."
        )
    if not version.evaluated.has_answers:
        return AnswerReview(lacking=NOT_KEPT)
    answers = Answers.read(store, version.evaluated.folder)
    parts = review_categories(answers, version.schema, version.evaluated.scores)
    amounts = review_amounts(answers, version.schema, version.evaluated.scores)
    return AnswerReview(parts, amounts, Asked.equally(answers.units).describe(version.schema))


def _drawing(
    situations: Situations, state: State, version: Version, info: Json, pairs: Eigenpairs, census: Census
) -> Drawing | None:
    store = situations.store
    schema = version.schema
    levels = version.maps.levels
    batches = state.fitted(info["version"]).batches
    # What has been withdrawn since the fit is still in the map, but is no longer to be shown.
    retired = read_retired(store, state.contents.retirements)
    drawn = draw_sample(situations, pairs, list(census.mapped), retired, explorer.sample_size(batches))
    if not len(drawn.experiences):
        return None
    stored = Experiences(store, batches)
    cells = read_cells(stored, drawn.experiences, schema, batches, info["distance"]["weights"])
    atlas = make_atlas(store, schema, pairs, drawn, cells)
    peak = version.evaluation and version.evaluation.choice.peak
    labels = [label for label in census.mapped if label in drawn.components]
    if schema.parts:
        # A component in which one action was always taken has little to show.
        labels.sort(key=lambda label: -atlas.variety(label))
    sizes = {label: census.mapped[label] for label in labels}
    return Drawing(
        atlas,
        find_neighborhood(atlas, labels[0], levels),
        explorer.describe_map(atlas, sizes, levels, peak.level if peak else levels[0], cells),
        explorer.points_of(atlas, schema, stored, cells),
    )
