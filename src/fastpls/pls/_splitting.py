"""Cross-validation folds: their compact form, the default splitter, and a user's `cv`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, check_cv
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    process_routing,
)

from .._utils.validation import Array, Matrix
from ._replicates import find_replicates

DEFAULT_SPLIT_COUNT = 5
MIN_TRAINING_ROWS = 2


@dataclass(frozen=True, eq=False)
class Folds:
    """Training and test rows of each fold, in memory that is linear in the test rows.

    Attributes
    ----------
    is_used : ndarray of shape (n_samples,)
        False for a row of zero weight, which is in no fold.
    test_indices : ndarray
        The test rows of all folds, concatenated.
    test_offsets : ndarray of shape (n_folds + 1,)
        Fold i tests `test_indices[test_offsets[i] : test_offsets[i + 1]]`.
    train_indices : dict
        The training rows of each fold that does not train on exactly the rows it does not test.
    """

    is_used: Array
    test_indices: Array
    test_offsets: Array
    train_indices: dict[int, Array]

    @classmethod
    def from_assignment(cls, is_used: Array, fold_index: Array) -> Folds:
        """Return the partition that tests the i-th used row in fold `fold_index[i]`."""
        sizes = np.bincount(fold_index)
        order = np.argsort(fold_index.astype(np.min_scalar_type(len(sizes))), kind="stable")
        is_valid = (sizes > 0) & (len(fold_index) - sizes >= MIN_TRAINING_ROWS)
        if not is_valid.any():
            raise ValueError(
                f"Cross-validation needs a fold with at least {MIN_TRAINING_ROWS} training "
                f"samples, got n_samples={len(fold_index)} in {np.count_nonzero(sizes)} folds."
            )
        test_indices = np.flatnonzero(is_used)[order[is_valid[fold_index[order]]]]
        return cls(is_used, test_indices, np.append(0, np.cumsum(sizes[is_valid])), {})

    @classmethod
    def from_single_rows(cls, is_used: Array) -> Folds:
        """Return leave-one-out folds. The splitter of scikit-learn takes quadratic time."""
        rows = np.flatnonzero(is_used)
        if len(rows) <= MIN_TRAINING_ROWS:
            return cls.from_assignment(is_used, np.arange(len(rows)))  # It raises the error.
        return cls(is_used, rows, np.arange(len(rows) + 1), {})

    @classmethod
    def concatenate(cls, parts: list[Folds]) -> Folds:
        """Return the folds of all `parts`, which use the same rows."""
        first_folds = np.cumsum([0, *map(len, parts)]).tolist()
        return cls(
            parts[0].is_used,
            np.concatenate([part.test_indices for part in parts]),
            np.cumsum(np.concatenate([[0], *(part.test_sizes for part in parts)])),
            {
                first + index: rows
                for first, part in zip(first_folds, parts, strict=False)
                for index, rows in part.train_indices.items()
            },
        )

    def __len__(self) -> int:
        return len(self.test_offsets) - 1

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return ((self.get_train_rows(i), self.get_test_rows(i)) for i in range(len(self)))

    @cached_property
    def test_sizes(self) -> Array:
        """The number of test rows of each fold."""
        return self.test_offsets[1:] - self.test_offsets[:-1]

    @cached_property
    def fold_index(self) -> Array:
        """The fold of each entry of `test_indices`."""
        return np.repeat(np.arange(len(self)), self.test_sizes)

    @cached_property
    def train_sizes(self) -> Array:
        """The number of training rows of each fold."""
        sizes = np.count_nonzero(self.is_used) - self.test_sizes
        for index, rows in self.train_indices.items():
            sizes[index] = len(rows)
        return sizes

    @cached_property
    def is_partition(self) -> bool:
        """Whether each used row is tested once, by a fold that trains on all other used rows."""
        test_counts = np.bincount(self.test_indices, minlength=len(self.is_used))
        return not self.train_indices and np.array_equal(test_counts, self.is_used)

    def select(self, index: int) -> Folds:
        """Return one fold alone."""
        test, train = self.get_test_rows(index), self.train_indices.get(index)
        offsets = np.array([0, len(test)])
        return Folds(self.is_used, test, offsets, {} if train is None else {0: train})

    def get_test_rows(self, index: int) -> Array:
        """Return the test rows of one fold."""
        return self.test_indices[self.test_offsets[index] : self.test_offsets[index + 1]]

    @cached_property
    def _test_matrix(self) -> Array | None:
        """The test rows (folds, size), if all folds have the same size."""
        is_uniform = (self.test_sizes == self.test_sizes[0]).all()
        return self.test_indices.reshape(len(self), -1) if is_uniform else None

    def get_padded_test_rows(self, indices: Array) -> tuple[Array, Array | bool]:
        """Return these folds' test rows, padded by repeating the last, and a mask of the rest."""
        if self._test_matrix is not None:
            return self._test_matrix.take(indices, axis=0), True
        sizes = self.test_sizes[indices, None]
        positions = np.arange(sizes.max())
        offsets = self.test_offsets[indices, None] + np.minimum(positions, sizes - 1)
        return self.test_indices.take(offsets), positions < sizes

    def get_train_rows(self, index: int) -> Array:
        """Return the training rows of one fold."""
        if index in self.train_indices:
            return self.train_indices[index]
        is_training = self.is_used.copy()
        is_training[self.get_test_rows(index)] = False
        return np.flatnonzero(is_training)


def _get_used_mask(n_samples: int, sample_weight: Array | None) -> Array:
    return np.ones(n_samples, bool) if sample_weight is None else sample_weight > 0


def encode_groups(groups: Any, n_samples: int) -> Array:
    """Return an index from 0 for each row's group."""
    if np.ma.is_masked(groups):
        raise ValueError("groups has masked values. Fill them, or drop their rows.")
    groups = np.asarray(groups)
    if groups.shape not in ((n_samples,), (n_samples, 1)):
        raise ValueError(f"groups has shape {groups.shape}, expected ({n_samples},).")
    try:
        if (groups != groups).any():
            raise TypeError("it contains NaN")
        return np.unique(groups.ravel(), return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"groups must be labels of one type, none missing: {error}") from None


def _compute_sample_targets(Y: Array, sample_index: Array) -> Array:
    """Return one sort key for each sample: its target, or the targets' principal component."""
    means = np.empty((sample_index.max() + 1, Y.shape[1]))
    # Averaging the deviations from one row keeps the mean of equal values exact.
    means[sample_index] = Y
    if len(means) < len(Y):
        deviations = np.zeros_like(means)
        np.add.at(deviations, sample_index, Y - means[sample_index])
        means += deviations / np.bincount(sample_index)[:, None]
    if Y.shape[1] == 1:
        return means[:, 0]
    means -= means[0]  # A constant target becomes exactly 0.
    means -= means.mean(axis=0)
    means = np.nan_to_num(means / np.sqrt(np.einsum("ij,ij->j", means, means)))
    # One power iteration from the first varying target. It has no sign or tie to resolve.
    first = means[:, means.any(axis=0).argmax()]
    return np.einsum("ij,j->i", means, np.einsum("i,ij->j", first, means))


def _argsort_stably(keys: Array) -> Array:
    """Return a stable order. Without ties, the much faster unstable sort gives it."""
    order = np.argsort(keys)
    ordered = keys[order]
    return order if (ordered[1:] > ordered[:-1]).all() else np.argsort(keys, kind="stable")


def _assign_rounds(order: Array, n_splits: int, seed: Any) -> Array:
    """Return each sample's fold: every `n_splits` consecutive ones in `order` are shuffled."""
    rounds = np.tile(np.arange(n_splits), (-(-len(order) // n_splits), 1))
    fold_index = np.empty(len(order), np.intp)
    fold_index[order] = np.random.default_rng(seed).permuted(rounds, axis=1).ravel()[: len(order)]
    return fold_index


def find_samples(X: Matrix, Y: Array, rows: Array, labels: Array | None, groups: Any) -> Array:
    """Return the independent sample that each of `rows` measures: its group or replicate set."""
    if groups is None:
        return find_replicates(X, Y, rows, labels)
    sample_index = np.unique(encode_groups(groups, len(Y))[rows], return_inverse=True)[1]
    if not sample_index.any():
        raise ValueError("groups must contain at least 2 groups with non-zero weight, got 1.")
    return sample_index


def make_default_folds(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None = None,
    *,
    labels: Array | None = None,
    groups: Any = None,
    n_splits: int = DEFAULT_SPLIT_COUNT,
    seed: int = 0,
) -> Folds:
    """Return seeded folds that each span the range of Y, or are stratified by class `labels`.

    A group, or without `groups` a set of replicates, is never divided.
    """
    is_used = _get_used_mask(len(Y), sample_weight)
    rows = np.flatnonzero(is_used)
    targets = Y if labels is None else labels[:, None]
    sample_index = find_samples(X, targets, rows, labels, groups)
    if groups is None and sample_index.max() < MIN_TRAINING_ROWS:
        sample_index = np.arange(len(rows))
    with np.errstate(all="ignore"):  # The solver reports invalid values.
        order = _argsort_stably(_compute_sample_targets(targets[rows], sample_index))
    if labels is None:
        fold_index = _assign_rounds(order, n_splits, seed)
    else:  # In strict rotation, a class of two samples is in two folds.
        fold_index = np.empty_like(order)
        fold_index[order] = np.arange(len(order)) % n_splits
    return Folds.from_assignment(is_used, fold_index[sample_index])


def _check_indices(name: str, indices: Any, n_samples: int) -> Array:
    rows = np.asarray(indices)
    if rows.dtype == bool and rows.shape == (n_samples,):
        return np.flatnonzero(rows)
    if rows.size and (rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n_samples):
        raise ValueError(f"cv gave {name} indices that are not integers from 0 to {n_samples - 1}.")
    return rows.astype(np.intp, copy=False).ravel()


def _collect_splits(splits: Iterable[Any], is_used: Array) -> Folds:
    """Validate (train, test) pairs, and drop the rows and folds that have no weight."""
    n_samples, used_count = len(is_used), np.count_nonzero(is_used)
    tests: list[Array] = []
    train_indices = {}
    for train, test in splits:
        train = _check_indices("training", train, n_samples)
        test = _check_indices("test", test, n_samples)
        if len(train) < MIN_TRAINING_ROWS or not len(test):
            raise ValueError(
                f"cv gave a fold with {len(train)} training and {len(test)} test samples; it "
                f"needs at least {MIN_TRAINING_ROWS} and 1."
            )
        if used_count < n_samples:
            train, test = train[is_used[train]], test[is_used[test]]
            if len(train) < MIN_TRAINING_ROWS or not len(test):
                continue
        is_covered = np.zeros(n_samples, bool)
        is_covered[train] = is_covered[test] = True
        if not len(train) + len(test) == used_count == np.count_nonzero(is_covered):
            train_indices[len(tests)] = train
        tests.append(test)
    if not tests:
        raise ValueError("cv gave no splits whose training and test samples have non-zero weight.")
    offsets = np.cumsum([0, *map(len, tests)])
    return Folds(is_used, np.concatenate(tests), offsets, train_indices)


def _split_by_count(cv: int, is_used: Array, labels: Array | None, groups: Any) -> Folds:
    """Return scikit-learn's folds for an integer `cv`, over the rows that have weight."""
    rows = np.flatnonzero(is_used)
    labels = None if labels is None else labels[rows]
    if groups is None:
        splitter = KFold(cv) if labels is None else check_cv(cv, labels, classifier=True)
    else:
        splitter, groups = GroupKFold(cv), encode_groups(groups, len(is_used))[rows]
    if type(splitter) is KFold and cv == len(rows):
        return Folds.from_single_rows(is_used)
    fold_index = np.empty(len(rows), np.intp)
    for index, (_, test) in enumerate(splitter.split(rows, labels, groups)):
        fold_index[test] = index
    return Folds.from_assignment(is_used, fold_index)


def build_folds(
    cv: Any,
    X: Matrix,
    y: Array,
    sample_weight: Array | None = None,
    *,
    labels: Array | None = None,
    groups: Any = None,
    **split_params: Any,
) -> Folds:
    """Return the folds of a user's `cv`: None, an integer, a splitter, or splits or Folds."""
    if isinstance(cv, Folds):
        return cv
    if cv is None:
        Y = y.reshape(len(y), -1)
        return make_default_folds(X, Y, sample_weight, labels=labels, groups=groups)
    is_used = _get_used_mask(len(y), sample_weight)
    if isinstance(cv, Integral):
        return _split_by_count(int(cv), is_used, labels, groups)
    if groups is not None:
        encode_groups(groups, len(y))
        split_params["groups"] = groups
    elif type(cv) is LeaveOneOut:
        return Folds.from_single_rows(is_used)
    return _collect_splits(check_cv(cv).split(X, y, **split_params), is_used)


class SplitterRoutingMixin:
    """Routes the metadata of `fit` to the `cv` splitter, as scikit-learn's LassoCV does."""

    cv: Any
    # The splitter requests `groups`; the estimator only passes it on.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the metadata routing of this estimator.

        Returns
        -------
        MetadataRouter
            Routes `groups` to the splitter. The default and integer `cv` accept it too.

        Examples
        --------
        >>> from fastpls import PLSRegressionCV
        >>> PLSRegressionCV().get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        splitter = self.cv if hasattr(self.cv, "split") else GroupKFold()
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=splitter, method_mapping=mapping)

    def _route_split_params(self, groups: Any, params: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of the splitter's `split`."""
        if not params:
            return {"groups": groups}
        if not get_config()["enable_metadata_routing"]:
            raise TypeError(
                f"{type(self).__name__}.fit got the unexpected keyword arguments {sorted(params)}. "
                "Passing them to cv needs sklearn.set_config(enable_metadata_routing=True)."
            )
        return {"groups": groups, **process_routing(self, "fit", **params).splitter.split}
