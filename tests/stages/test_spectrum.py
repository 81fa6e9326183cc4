import json
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pytest
import xarray

from dpipe.cluster.run import Plan, Run
from dpipe.errors import FitError
from dpipe.settings import MapSettings, Settings
from dpipe.spectral.mapped_block import MappedBlock
from dpipe.stages.spectrum.stage import find_spectrum
from dpipe_storage.layout import Maps, Nodes
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store, fresh_name
from tests.spectral import graphs
from tests.spectral.stored import write_graph


@dataclass(frozen=True)
class Fitted:
    store: Store
    nodes: Nodes
    maps: Maps

    @property
    def pairs(self):
        return self.maps.spectra[0]

    def read(self, name):
        return Rows.of_array(self.store, f"{self.pairs.folder}/{name}").between(0, self.nodes.count)

    def attribute(self, name):
        return json.loads(self.store.path(f"{self.pairs.folder}/zarr.json").read_text())["attributes"][name]


@pytest.fixture
def fit(client, tmp_path):
    def fit(sample, epsilon=None, *, shards=3, memory=1 << 32, dense_nodes=0, **options):
        store = Store.create(tmp_path / fresh_name("store"))
        settings = Settings(**({"epsilons": (epsilon,), "levels": (1,)} if epsilon else {}) | options)
        nodes, graph = write_graph(store, sample, shards)
        run = Run(client, store, settings.seed, Plan(workers=2, worker_memory=memory, shard_rows=1000))
        maps = find_spectrum(
            run, settings.only(MapSettings), nodes, graph, "spectrum", dense_nodes=dense_nodes
        )
        return Fitted(store, nodes, maps)

    return fit


def assert_matches_dense(fitted, sample):
    epsilon, values = fitted.pairs.epsilon, np.array(fitted.pairs.eigenvalues)
    vectors = fitted.read("psi") * np.sqrt(sample.degrees(epsilon))[:, None]
    np.testing.assert_allclose(values, sample.eigenvalues(epsilon)[: len(values)], atol=1e-5)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-4)
    residual = np.linalg.norm(sample.symmetric(epsilon) @ vectors - vectors * values, axis=0).max()
    assert residual <= fitted.pairs.residual + 2e-6
    assert fitted.pairs.residual <= 1e-5
    count, labels = sample.components(epsilon)
    assert fitted.pairs.components == count == len(set(fitted.read("component")))
    assert len(set(zip(labels, fitted.read("component"), strict=True))) == count


def shuffled(sample):
    return sample.reordered(np.random.default_rng(0).permutation(len(sample)))


DISTRIBUTED = {
    "ring": lambda: graphs.ring(600),
    "shuffled path": lambda: shuffled(graphs.path(300)),
    "grid": lambda: graphs.product(graphs.path(24), graphs.path(24)),
    "repeated eigenvalues": lambda: graphs.spider(21, 15),
    "tiny components": lambda: shuffled(graphs.blobs(200, 4, neighbors=3)),
}


@pytest.mark.parametrize("name", DISTRIBUTED)
def test_two_workers_match_dense_eigh(fit, name):
    sample = DISTRIBUTED[name]()
    fitted = fit(sample, 1.0, shards=5)
    assert fitted.attribute("workers") == 2
    assert fitted.pairs.products > 0
    assert_matches_dense(fitted, sample)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["car", "thyroid"])
def test_two_workers_on_real_graphs_at_every_default_epsilon(fit, shared_table, name):
    sample = graphs.table(shared_table(name), rows=800)
    for pairs in fit(sample, levels=(1,)).maps.spectra:
        fitted = fit(sample, pairs.epsilon)
        assert fitted.attribute("workers") == 2
        assert_matches_dense(fitted, sample)
        np.testing.assert_allclose(fitted.pairs.eigenvalues, pairs.eigenvalues, atol=1e-5)


def test_only_halos_and_small_matrices_travel(fit):
    fitted = fit(graphs.product(graphs.path(40), graphs.path(500)), 1.0)
    whole_block = 64 * 20_000
    assert 2 * 40 * 64 < fitted.attribute("bytes_sent") / fitted.pairs.products < whole_block / 20


@pytest.mark.slow
def test_streaming_from_scratch_files_changes_only_the_rounding(fit):
    sample = graphs.cloud(9000)
    resident, streamed = fit(sample, 0.1), fit(sample, 0.1, memory=1)
    assert resident.attribute("scratch_bytes") == 0
    assert streamed.attribute("scratch_bytes_read") > 8 * sample.squared.nnz * streamed.pairs.products
    np.testing.assert_allclose(streamed.read("psi"), resident.read("psi"), rtol=0, atol=1e-7)


@pytest.mark.slow
def test_a_block_that_is_mapped_from_a_file_gives_the_same_eigenpairs(tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.spectral.memory.MAPPED_WINDOW_BYTES", 0)
    mapped = Mock(wraps=MappedBlock)
    monkeypatch.setattr("dpipe.spectral.spill_buffer.MappedBlock", mapped)
    sample, store = graphs.cloud(1500), Store.create(tmp_path / "store")
    nodes, graph = write_graph(store, sample)
    settings = Settings(epsilons=(0.2,), levels=(1,)).only(MapSettings)
    maps = find_spectrum(Run(None, store, 0, Plan(1, 1, 1000)), settings, nodes, graph, "spectrum")
    assert mapped.called
    assert_matches_dense(Fitted(store, nodes, maps), sample)


def test_map_distances_are_diffusion_distances(fit):
    sample = graphs.cloud(60, neighbors=59).with_copies(np.random.default_rng(0).integers(1, 4, 60))
    fitted = fit(sample, 0.3, components=100, levels=(8, 1, 8), materialize=True)
    assert fitted.maps.levels == (1, 8)
    at = fitted.nodes.of_experiences(fitted.store).between(0, fitted.nodes.experiences)
    affinities = np.exp(-sample.squared.toarray().astype(float) / 0.3**2)[at][:, at]
    degrees = affinities.sum(axis=1)
    for level in fitted.maps.levels:
        walk = np.linalg.matrix_power(affinities / degrees[:, None], level)
        expected = (np.square(walk[:, None] - walk) / degrees).sum(axis=2)
        group = fitted.store.path(f"spectrum/maps/epsilon=0.3/level={level}")
        coordinates = xarray.open_zarr(group, consolidated=False)["coordinates"].to_numpy()
        found = np.square(coordinates[:, None] - coordinates).sum(axis=2)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-10)


def test_xarray_opens_every_map(fit):
    fitted = fit(graphs.ring(300), method="paper", components=4)
    tree = xarray.open_datatree(fitted.store.path(fitted.maps.folder), engine="zarr", consolidated=False)
    assert [pairs.epsilon for pairs in fitted.maps.spectra] == [2.0, 1.4, 1.28, 1.0, 0.72, 0.5]
    assert len(tree.leaves) == 48
    for pairs in fitted.maps.spectra:
        group = tree[f"epsilon={pairs.epsilon}"]
        assert group["psi"].sizes == {"node": 300, "coordinate": 4}
        np.testing.assert_array_equal(group["eigenvalues"], pairs.eigenvalues)
        np.testing.assert_allclose(group["level=128"]["scale"], np.array(pairs.eigenvalues) ** 128)


def test_auto_adds_levels_for_a_slow_walk(fit):
    assert fit(graphs.ring(300), epsilons=(1.0,), components=4).maps.levels[-1] > 128


@pytest.mark.parametrize("build", [lambda: graphs.cloud(500), lambda: graphs.path(300)])
def test_signs_do_not_depend_on_order_shards_or_solver(fit, build):
    sample = build()
    order = np.random.default_rng(0).permutation(len(sample))
    alone = fit(sample, 0.8, shards=1, dense_nodes=1000).read("psi")
    shared = fit(sample.reordered(order), 0.8, shards=7).read("psi")
    np.testing.assert_allclose(shared, alone[order], atol=0.01 * np.abs(alone).max())


@pytest.mark.parametrize("size", [50, 150])
def test_each_coordinate_lives_on_one_blob(fit, size):
    sample = graphs.blobs(3, size)
    fitted = fit(sample, 0.5)
    assert_matches_dense(fitted, sample)
    present = (fitted.read("psi") != 0).reshape(3, size, 32).any(axis=1)
    assert (present.sum(axis=0) == 1).all()
    labels = fitted.read("component")[::size]
    assert fitted.pairs.leading == dict(zip(labels, present.argmax(axis=1), strict=True))


def test_a_component_without_an_eigenvector_has_no_map(fit):
    fitted = fit(graphs.apart(graphs.clique(5), graphs.path(400)), 1.0)
    assert fitted.pairs.leading == {fitted.read("component")[-1]: 0}
    assert not fitted.read("psi")[:5].any()


def test_a_pair_of_eigenvalues_is_not_split(fit):
    pairs = fit(graphs.ring(20), 1.0, components=5).pairs
    assert (len(pairs.eigenvalues), pairs.dropped) == (4, 1)


@pytest.mark.parametrize(("nodes", "kept"), [(2, 1), (5, 4), (300, 32)])
def test_equidistant_points_keep_as_many_vectors_as_exist(fit, nodes, kept):
    sample = graphs.clique(nodes)
    fitted = fit(sample, 1.0, shards=min(2, nodes - 1))
    assert (len(fitted.pairs.eigenvalues), fitted.pairs.dropped) == (kept, 0)
    assert_matches_dense(fitted, sample)


def test_too_small_a_budget_names_the_residuals_and_the_option(fit):
    with pytest.raises(FitError, match=r"residuals run from \d.*--max-products"):
        fit(graphs.cloud(1000), max_products=12)


def test_degenerate_epsilons_are_skipped_with_a_reason(fit):
    maps = fit(graphs.cloud(100, neighbors=99), epsilons=(1e-6, 0.5, 300.0, 1e6), levels=(1,)).maps
    assert [pairs.epsilon for pairs in maps.spectra] == [0.5]
    assert [skip.epsilon for skip in maps.skipped] == [1e6, 300.0, 1e-6]
    assert ["too large" in skip.reason for skip in maps.skipped] == [True, True, False]


def test_with_no_epsilon_left_a_range_is_suggested(fit):
    with pytest.raises(FitError, match=r"too large.*too small.*--epsilons between 0\.5 and 2,"):
        fit(graphs.ring(100), epsilons=(1e-6, 1e6))
