from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]

class BiasedMetric:
    def __init__(self, norms: Array, poses: Array, epsilon: float) -> None: ...
    def convert_products(self, products: Array, rows: Array) -> None: ...

class NeighborHeaps:
    indices: Array
    squared_distances: Array
    def __init__(self, metric: BiasedMetric, n_neighbors: int) -> None: ...
    def push_tile(self, products: Array, row: int, column: int) -> None: ...

def solve_lasso(
    gram: Array, cross: Array, coef: Array, alpha: float, tolerance: float, max_iter: int
) -> None: ...
