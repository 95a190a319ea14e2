from typing import Any

from numpy.typing import NDArray

from .lane_operators import Operator

type _Array = NDArray[Any]

class Solution:
    y_loadings: _Array
    samples: _Array
    sensitivity: _Array
    coef: Any
    importance: Any

def solve_batch(
    operators: list[Operator],
    residuals: _Array,
    limits: _Array,
    output_indices: _Array,
    n_components: int,
    *,
    compute_coef: bool = False,
) -> Solution: ...
