from ..._utils.validation import Array
from ..operators import DataOperator

class SparseSolver:
    def __init__(
        self,
        operator: DataOperator,
        Y: Array,
        *,
        x_squares: float,
        eps: float,
        max_iter: int,
        tol: float,
    ) -> None: ...
    def solve(
        self, nonzero_counts: list[int], noise_floor: Array
    ) -> tuple[tuple[Array, Array, Array, Array, Array], Array, list[int]]: ...
