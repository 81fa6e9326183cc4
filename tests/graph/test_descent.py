import pytest

from dpipe.graph import descent


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (index := tmp_path / "pynndescent_.nn_descent-1.py311.nbi").write_bytes(b"code")
    return index


def test_a_cache_counts_only_as_it_was_compiled(cached):
    assert not descent.is_compiled()
    descent._write_receipt(cached.parent)
    assert descent.is_compiled()
    cached.write_bytes(b"other code")
    assert not descent.is_compiled()


@pytest.mark.parametrize(
    "change", [("sys.version", "another"), ("importlib.metadata.version", lambda _: "0.1")]
)
def test_a_cache_of_another_python_or_numba_does_not_count(cached, monkeypatch, change):
    descent._write_receipt(cached.parent)
    monkeypatch.setattr(*change)
    assert not descent.is_compiled()
