"""Checks that the benchmark scripts still match the library. Nothing here is timed."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest
from scipy.spatial.distance import directed_hausdorff

import bench
from bench import mimlsvm

# test_speed needs pytest-benchmark, and collects its cases when it is imported.
MODULE_NAMES = [m.name for m in pkgutil.iter_modules(bench.__path__) if m.name != "test_speed"]


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_module_imports_without_the_peers(name):
    assert import_module(f"bench.{name}").__doc__


def test_hausdorff_distances_match_scipy():
    bags = np.random.default_rng(0).normal(size=(5, 4, 3))
    directed = np.array([[directed_hausdorff(a, b)[0] for b in bags] for a in bags])
    distances = mimlsvm.compute_hausdorff_distances(bags, bags)
    np.testing.assert_allclose(distances, np.maximum(directed, directed.T), atol=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The number of unique classes", "ignore:Only .* components")
def test_mimlsvm_prints_a_row_for_each_method_and_split(labeled_csv, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["mimlsvm", str(labeled_csv)])
    mimlsvm.main()
    rows = [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines()[2:]]
    methods = ["| kernel PLS, least residual", "| MIMLSVM"]
    assert rows == [[method, split] for split in ("random", "unseen") for method in methods]
