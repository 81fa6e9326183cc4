"""The default map shows the data's shape, whatever lies apart from the rest."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist, pdist

import dpipe
from dpipe.living.export import map_of
from dpipe.sklearn import DiffusionMap
from tests.living import fit_here
from tests.report.pages import contents_of
from tests.tables import frame_of


def ring(rows, seed=0):
    random = np.random.default_rng(seed)
    angles = 2 * np.pi * (np.arange(rows) + 0.5 * random.random(rows)) / rows
    return np.c_[np.cos(angles), np.sin(angles)] + 0.02 * random.normal(size=(rows, 2))


def assert_is_ring(coordinates, points):
    assert np.corrcoef(pdist(coordinates), pdist(points))[0, 1] > 0.95


def assert_apart(coordinates, labels):
    """Each row is nearer to its own cluster's centre than to any other's."""
    centres = np.array([coordinates[labels == label].mean(axis=0) for label in np.unique(labels)])
    assert (cdist(coordinates, centres).argmin(axis=1) == labels).all()


@pytest.mark.parametrize("dimensions", [2, 10])
def test_five_blobs_lie_apart_and_each_has_a_shape(dimensions):
    random = np.random.default_rng(0)
    labels = np.arange(5).repeat(70)
    points = 60 * random.normal(size=(5, dimensions))[labels] + random.normal(size=(350, dimensions))
    mapper = DiffusionMap().fit(points)
    coordinates = mapper.transform(points)
    assert coordinates.shape == (350, 2) and mapper.eigenvalues_.shape == (2,)
    assert [np.linalg.matrix_rank(np.cov(coordinates[labels == blob].T)) for blob in range(5)] == [2] * 5
    new = mapper.transform(points + 0.1 * random.normal(size=points.shape))
    assert_apart(np.vstack([coordinates, new]), np.tile(labels, 2))


def test_copies_of_one_shape_each_keep_it():
    points = np.vstack([ring(100) + shift for shift in ([0, 0], [8, 0], [0, 8], [8, 8])])
    coordinates = DiffusionMap().fit_transform(points)
    assert_apart(coordinates, np.arange(4).repeat(100))
    for copy in np.split(coordinates, 4):
        assert_is_ring(copy, ring(100))


@pytest.mark.parametrize(
    ("rows", "distance", "spread"),
    [(1, 1.6, 0), (1, 2, 0), (1, 1e6, 0), (5, 1.6, 0.02), (12, 1.5, 0.02), (20, 3, 0.05), (25, 0, 4)],
)
@pytest.mark.slow
def test_outliers_and_islands_leave_the_shape_of_the_rest(rows, distance, spread):
    apart = distance + spread * np.random.default_rng(1).normal(size=(rows, 2))
    coordinates = DiffusionMap().fit_transform(np.vstack([ring(350), apart]))
    assert_is_ring(coordinates[:350], ring(350))
    radii = np.linalg.norm(coordinates - coordinates[:350].mean(axis=0), axis=1)
    assert radii.max() < 20 * np.median(radii)
    assert not distance or radii[350:].min() > 0.9 * np.median(radii)


def test_a_stores_map_its_export_and_its_report_show_the_shape(tmp_path):
    # At this ε the outlier keeps a weak link to the large ring, and takes its first eigenvector.
    points = np.vstack([ring(300), 0.3 * ring(60) + 3, [[-1.5, -1.5]]])
    table = frame_of(points, action=np.where(points[:, 0] > 0, "east", "west"))
    store = fit_here(tmp_path / "store", table, ["action"], epsilons=(0.08,), components=16)
    base = dpipe.open(store)
    coordinates, raw = base.map()[:], base.map(raw=True)[:]
    assert np.abs(raw[:, 0]).argmax() == 360
    assert_is_ring(coordinates[:300, :2], points[:300])
    assert_is_ring(coordinates[300:360, :2], points[300:360])
    assert_apart(coordinates[:, :2], np.repeat([0, 1, 2], [300, 60, 1]))
    np.testing.assert_allclose(pdist(coordinates[:300]), pdist(raw[:300]), atol=1e-9)
    np.testing.assert_allclose(base.embed(table), coordinates, atol=1e-9)
    exported = pa.Table.from_batches(map_of(str(store), None, None, 1)).to_pandas()
    np.testing.assert_allclose(exported.filter(like="psi_"), coordinates)

    atlas = contents_of(store).drawing.atlas
    rows = np.flatnonzero(atlas.drawn.experiences < 300)
    shown = atlas.coordinates_of(atlas.drawn.components[rows[0]])[:2]
    assert_is_ring(atlas.psi[rows][:, shown], points[atlas.drawn.experiences[rows]])
