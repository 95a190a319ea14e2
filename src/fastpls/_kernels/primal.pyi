from typing import Any

from numpy.typing import NDArray

from .operators import DataOperator, Operator

type _Array = NDArray[Any]

type _Components = tuple[_Array, _Array, _Array, _Array, _Array]

class AccuracyPolicy:
    def __init__(
        self,
        operator: Operator,
        eps: float,
        *,
        y_squares: float,
        row_squares: float = 0,
        tolerance_factor: float = 1,
    ) -> None: ...

def solve_primal(
    operator: DataOperator,
    Y: _Array,
    noise_floor: _Array,
    policy: AccuracyPolicy,
    max_components: int,
    *,
    look_ahead: bool = False,
    score_scale: float = 1,
) -> tuple[_Components, _Array]: ...
def solve_from_cross_product(
    operator: Operator, S: _Array, noise_floor: _Array, eps: float, max_components: int
) -> _Components: ...
