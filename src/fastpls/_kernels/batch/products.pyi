from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

GROUP_SIZE: int
BLOCK_SIZE: int

def multiply_rows(
    rows: _Array, matrix: _Array, *, squared: bool = False, n_threads: int = 1
) -> _Array: ...
def compute_gram(
    matrix: _Array, factors: _Array | None, out: _Array, *, n_threads: int = 1
) -> None: ...
def evaluate_kernel(kernel: Any, dots: _Array, out: _Array, *, n_threads: int = 1) -> None: ...
def compute_sse_paths(
    residuals: _Array, scores: _Array, loadings: _Array, weights: _Array
) -> _Array: ...
