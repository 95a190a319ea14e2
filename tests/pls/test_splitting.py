import numpy as np
import pytest
from helpers import make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedKFold

from fastpls.pls._replicates import find_replicates
from fastpls.pls._splitting import build_folds, make_default_folds


def get_assignment(folds):
    assignment = np.full(len(folds.is_used), -1)
    assignment[folds.test_indices] = folds.fold_index
    return assignment


@given(n_samples=st.integers(3, 60), n_targets=st.integers(1, 3), seed=st.integers(0, 100))
def test_default_folds_partition_the_rows_in_any_order(n_samples, n_targets, seed):
    X, Y = make_regression_data(n_samples, 12, n_targets, seed)
    order = np.random.default_rng(seed).permutation(n_samples)
    folds = make_default_folds(X, Y)
    assert folds.is_partition and np.ptp(folds.test_sizes) <= 1
    reordered = make_default_folds(X[order], Y[order])
    assert np.array_equal(get_assignment(reordered), get_assignment(folds)[order])


def test_default_folds_span_the_target_range():
    X, Y = make_regression_data(100, 5, 1)
    by_target = get_assignment(make_default_folds(X, Y))[np.argsort(Y[:, 0])]
    assert (np.sort(by_target.reshape(20, 5), axis=1) == np.arange(5)).all()


def test_default_folds_are_stratified_by_class():
    X, _ = make_regression_data(60, 5)
    labels = np.repeat([0, 1, 2], [43, 15, 2])
    assignment = get_assignment(make_default_folds(X + 20 * labels[:, None], X, labels=labels))
    for label in range(3):
        assert np.ptp(np.bincount(assignment[labels == label], minlength=5)) <= 1


@pytest.mark.parametrize(
    ("x_noise", "y_noise", "is_sorted", "has_labels"),
    [
        (0, 0, True, False),
        (0.05, 0, True, False),
        (0.05, 0.01, False, False),
        (2, 0, False, False),
        (0.1, 0, False, True),
    ],
)
@pytest.mark.parametrize("n_samples", [12, 60])
def test_adjacent_replicates_are_one_sample(x_noise, y_noise, is_sorted, has_labels, n_samples):
    X, Y = make_regression_data(n_samples, 40, 1)
    rng, order = np.random.default_rng(0), np.argsort(Y[:, 0]) if is_sorted else range(n_samples)
    samples = np.repeat(order, rng.integers(2, 5, n_samples))
    X, Y = X[samples], Y[samples]
    X, Y = X + x_noise * rng.normal(size=X.shape), Y + y_noise * rng.normal(size=Y.shape)
    labels = samples % 2 if has_labels else None
    found = find_replicates(X, Y, np.arange(len(Y)), labels)
    assert np.array_equal(found[:, None] == found, samples[:, None] == samples)


@pytest.mark.parametrize("name", ["sorted ties", "sorted classes", "smooth series", "binary X"])
def test_ordered_or_discrete_data_has_no_replicates(name):
    X, Y = make_regression_data(200, 20, 1)
    if name == "sorted ties":
        X, Y = X[np.argsort(Y[:, 0])], np.sort(Y, axis=0).round(1)
    elif name == "sorted classes":
        Y = np.arange(200)[:, None] // 50
        X += 100 * Y
    elif name == "smooth series":
        X = X.cumsum(axis=0)
    else:
        X = Y = np.arange(200.0)[:, None] % 2
    assert len(set(find_replicates(X, Y, np.arange(200)))) == 200


def test_default_folds_keep_groups_together():
    X, Y = make_regression_data(60, 5)
    groups = np.array(list("abcdefghijkl") * 5)
    assignment = get_assignment(make_default_folds(X, Y, groups=groups)).reshape(5, 12)
    assert (assignment == assignment[0]).all() and len(set(assignment[0])) == 5


@pytest.mark.parametrize(
    ("cv", "splitter", "keyword"),
    [
        (4, KFold(4), None),
        (22, LeaveOneOut(), None),
        (LeaveOneOut(), LeaveOneOut(), None),
        (3, StratifiedKFold(3), "labels"),
        (3, GroupKFold(3), "groups"),
    ],
)
def test_folds_equal_scikit_learns(cv, splitter, keyword):
    X, y = np.zeros((22, 1)), np.arange(22) ** 2 % 7 % 3
    folds = build_folds(cv, X, y, **({keyword: y} if keyword else {}))
    expected = splitter.split(X, y, y if keyword == "groups" else None)
    for split, expected_split in zip(folds, expected, strict=True):
        assert all(map(np.array_equal, split, expected_split, strict=True))


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        ([], None, "no splits"),
        ([([0, 1], [10])], None, "test indices that are not integers from 0 to 9"),
        ([([0.5, 1], [2])], None, "training indices"),
        ([([0], [1])], None, "1 training and 1 test samples"),
        (None, [0] * 10, "at least 2 groups"),
        (None, [0] * 9, "groups has shape"),
        (3, [np.nan, *range(9)], "none missing"),
        (3, [None, *range(9)], "none missing"),
    ],
)
def test_invalid_splits_raise(cv, groups, message):
    with pytest.raises(ValueError, match=message):
        build_folds(cv, *make_regression_data(10, 2), groups=groups)
