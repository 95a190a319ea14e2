from ..._utils.validation import Array

def sum_observed_moments(
    X: Array, sample_weight: Array | None, center: Array, n_threads: int
) -> Array: ...
def regress_columns(
    X: Array,
    sample_weight: Array | None,
    u: Array,
    deflation: tuple[Array, Array] | None,
    n_threads: int,
) -> Array: ...
def regress_rows(
    X: Array, sample_weight: Array | None, w: Array, n_threads: int
) -> tuple[Array, Array]: ...
def project_rows(X: Array, weights: Array, loadings: Array) -> Array: ...
