from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

def compute_scatter(
    X: _Array,
    x_shift: _Array,
    Y: _Array,
    y_shift: _Array,
    sqrt_weight: _Array | None,
    n_threads: int,
) -> _Array: ...
def compute_centered_gram(
    X: _Array, center: _Array, inverse_scale: _Array, n_threads: int
) -> _Array: ...
def add_outer_product(
    lower: _Array,
    x: _Array,
    factor: float,
    out: _Array,
    *,
    other: _Array | None = None,
    sign: float = 1,
    n_threads: int = 1,
) -> None: ...
