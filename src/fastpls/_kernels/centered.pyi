from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

def compute_column_moments(
    X: _Array, origin: _Array, sample_weight: _Array | None, weight_sum: float, n_threads: int = 1
) -> tuple[_Array, _Array]: ...
def compute_column_scaling(
    mean: _Array, sum_squares: _Array, dof: float, eps: float, *, scale: bool
) -> tuple[_Array, _Array, float, float]: ...
def estimate_noise_floor(
    mean: _Array,
    inverse_scale: _Array,
    sum_squares: _Array,
    n_samples: float,
    weight_sum: float,
    eps: float,
) -> tuple[_Array, bool]: ...
def multiply_centered(
    X: _Array, center: _Array | None, B: _Array, *, over_samples: bool, n_threads: int = 1
) -> _Array: ...
