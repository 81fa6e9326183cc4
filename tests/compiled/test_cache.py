import ast
from pathlib import Path

import pytest

import dpipe
from dpipe.compiled.cache import KERNEL_SOURCES
from dpipe.graph.descent import CACHE


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (index := tmp_path / "pynndescent_.nn_descent-1.py311.nbi").write_bytes(b"code")
    return index


def test_a_cache_counts_only_as_it_was_compiled(cached):
    assert not CACHE.is_filled()
    CACHE.write_receipt([cached])
    assert CACHE.is_filled()
    cached.write_bytes(b"other code")
    assert not CACHE.is_filled()


@pytest.mark.parametrize(
    "change", [("sys.version", "another"), ("importlib.metadata.version", lambda _: "0.1")]
)
def test_a_cache_of_another_python_or_numba_does_not_count(cached, monkeypatch, change):
    CACHE.write_receipt([cached])
    monkeypatch.setattr(*change)
    assert not CACHE.is_filled()


def test_the_cache_is_keyed_on_every_file_that_a_kernel_takes_something_from():
    """Numba freezes constants and records into the machine code, where a stale one would go unnoticed."""
    package = Path(dpipe.__file__).parent
    imported = {
        package.parent / f"{node.module.replace('.', '/')}.py"
        for file in package.glob("compiled/kernels/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dpipe.")
    }
    keyed = {file for pattern in KERNEL_SOURCES for file in package.glob(pattern)}
    assert imported - keyed == {package / "compiled/cache.py"}
