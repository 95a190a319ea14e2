"""Detection of replicates: rows that measure one sample, and so belong in one fold."""

import numpy as np

from .._utils.validation import Array, Matrix

# A larger set of identical or similar rows is a level of a discrete variable, not one sample.
MAX_REPLICATES = 32
# Replicates are a property of the data set: at least this fraction of adjacent pairs has them.
_MIN_REPLICATE_FRACTION = 0.25
# With fewer distinct targets, a run of equal targets is a class, not one reference measurement.
_MIN_DISTINCT_TARGETS = 10
# The fraction of the variance of log distances that two clusters must explain. One normal
# distribution gives 0.64 and a uniform one 0.75.
_MIN_BIMODALITY = 0.8
_MIN_LOG_DISTANCE_GAP = np.log(2)
_MIN_SAMPLE_COUNT = 5
# Distances and sort keys use this many evenly spaced columns, or fewer for very tall X.
_MIN_SKETCH_COLUMNS, _MAX_SKETCH_COLUMNS, _MAX_SKETCH_SIZE = 8, 64, 500_000


def _build_sketch(X: Matrix, rows: Array) -> Array:
    """Return evenly spaced columns of X[rows], each mapped to [0, 1]. Non-finite values give 0."""
    width = np.clip(_MAX_SKETCH_SIZE // len(rows), _MIN_SKETCH_COLUMNS, _MAX_SKETCH_COLUMNS)
    columns = X[:, :: -(-X.shape[1] // width)]
    sketch = columns[rows] if isinstance(X, np.ndarray) else columns[rows].toarray()
    sketch = np.asarray(sketch, np.float64, order="C")
    sketch[~np.isfinite(sketch)] = 0
    sketch -= sketch.min(axis=0)
    extent = sketch.max(axis=0)
    sketch /= np.where(extent > 0, extent, 1)
    return sketch


def _project_rows(X: Matrix) -> Array:
    """Return a fixed pseudorandom projection. Unlike BLAS, it gives equal rows equal values."""
    direction = np.sin(np.arange(1.0, X.shape[1] + 1) ** 2)
    keys = np.einsum("ij,j->i", X, direction) if isinstance(X, np.ndarray) else X @ direction
    return np.nan_to_num(keys)


def _rank_rows(keys: Array) -> Array:
    """Return the dense lexicographic rank of each column of `keys`. The last row is primary."""
    order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0])
    ranks = np.zeros(len(order), np.intp)
    ordered = keys.take(order, axis=1)
    ranks[order[1:]] = np.cumsum((ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    return ranks


def _link_equal_targets(Y: Array) -> Array:
    """Return, for each adjacent pair, whether it shares one value of a continuous target."""
    steps = np.diff(Y, axis=0)
    linked = ~steps.any(axis=1)
    if linked.mean() < _MIN_REPLICATE_FRACTION:
        return np.zeros_like(linked)
    # Sorting makes equal values adjacent without making them replicates.
    is_sorted = (((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & steps.any(axis=0)).any()
    counts = np.bincount(_rank_rows(Y.T))
    chance = counts @ (counts - 1) / (len(Y) * (len(Y) - 1))
    return linked & (
        not is_sorted and len(counts) >= _MIN_DISTINCT_TARGETS and linked.mean() > 2 * chance
    )


def _link_close_rows(sketch: Array) -> Array:
    """Return, for each adjacent pair, whether its distance is in a distinct cluster near 0."""

    def compute_log_distances(lag: int) -> Array:
        differences = sketch[lag:] - sketch[:-lag]
        return np.log(np.einsum("ij,ij->i", differences, differences) + 1e-30)

    distances = compute_log_distances(1)
    ordered, pair_count = np.sort(distances), len(distances)
    ordered -= (mean := ordered.mean())
    # Otsu's threshold, among those that link enough pairs and leave enough samples.
    min_links = int(np.ceil(_MIN_REPLICATE_FRACTION * pair_count))
    link_counts = np.arange(min_links, pair_count - _MIN_SAMPLE_COUNT + 2)
    if not link_counts.size:
        return np.zeros(pair_count, bool)
    sums = np.cumsum(ordered)[link_counts - 1]
    gaps = -sums * pair_count / (link_counts * (pair_count - link_counts))
    explained = -sums * gaps
    best = explained.argmax()
    if explained[best] <= _MIN_BIMODALITY * (ordered @ ordered) or (
        gaps[best] < _MIN_LOG_DISTANCE_GAP
    ):
        return np.zeros(pair_count, bool)
    threshold = mean + ordered[link_counts[best] - 1 : link_counts[best] + 1].mean()
    linked = distances < threshold
    # In clustered data, rows that are far apart in X's order are close just as often.
    chance = (compute_log_distances(len(sketch) // 2) < threshold).mean()
    return linked & (linked.mean() > 2 * chance)


def _link_adjacent_rows(sketch: Array, Y: Array, labels: Array | None) -> Array:
    """Return, for each adjacent pair of rows, whether they are replicates."""
    linked = _link_close_rows(sketch)
    max_lengths = np.full(len(linked), MAX_REPLICATES)
    if labels is None:
        linked |= _link_equal_targets(Y)
    else:
        linked &= labels[1:] == labels[:-1]
        # A run that is most of its class would leave that class out of a training fold.
        max_lengths = np.minimum(max_lengths, np.bincount(labels)[labels[1:]] // 2)
    run_index = np.cumsum(np.append(False, ~linked))
    return linked & (np.bincount(run_index)[run_index[1:]] <= max_lengths)


def find_replicates(X: Matrix, Y: Array, rows: Array, labels: Array | None = None) -> Array:
    """Return a sample index for each of `rows`, equal for replicates and dense from 0.

    Replicates are identical rows anywhere, and adjacent rows that either share the value of a
    continuous target or are much closer than other adjacent rows. Samples are numbered by a
    pseudorandom function of X, so that the numbering does not depend on the row order.
    """
    with np.errstate(all="ignore"):  # The solver reports invalid values.
        sketch, Y = _build_sketch(X, rows), Y[rows]
        keys = _project_rows(sketch)
        ranks = _rank_rows(keys[None])
        distinct = np.arange(len(rows))
        if ranks.max() + 1 < len(rows):
            ranks = _rank_rows(np.vstack([Y.T, _project_rows(X)[rows], keys]))
            is_level = np.bincount(ranks)[ranks] > MAX_REPLICATES
            ranks = _rank_rows(np.vstack([is_level * np.arange(len(rows)), ranks]))
            distinct = np.sort(np.unique(ranks, return_index=True)[1])
            sketch, Y = sketch[distinct], Y[distinct]
        if len(distinct) <= _MIN_SAMPLE_COUNT:
            return ranks
        labels = None if labels is None else labels[rows[distinct]]
        linked = _link_adjacent_rows(sketch, Y, labels)
    if not linked.any():
        return ranks
    run_starts = np.append(True, ~linked)
    run_ranks = np.minimum.reduceat(ranks[distinct], np.flatnonzero(run_starts))
    sample_of_rank = np.empty(len(distinct), np.intp)
    sample_of_rank[ranks[distinct]] = _rank_rows(run_ranks[None])[np.cumsum(run_starts) - 1]
    return sample_of_rank[ranks]
