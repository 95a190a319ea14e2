from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

class SymmetricMatrix:
    size: int
    itemsize: int
    square: _Array | None
    def __init__(
        self, size: int, dtype: Any, n_threads: int, square: _Array | None = None
    ) -> None: ...
    def iterate_panels(self) -> list[tuple[int, _Array]]: ...
    def get_diagonal(self) -> _Array: ...

def count_triangle_values(size: int) -> int: ...
def fill_gram(
    K: SymmetricMatrix, kernel: Any, X: _Array, center: _Array, n_threads: int
) -> _Array: ...
def convert_to_kernel_values(
    kernel: Any, dots: _Array, row_norms: _Array, column_norms: _Array
) -> None: ...
