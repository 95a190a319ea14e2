from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

def center_rows(
    values: _Array, positions: _Array, weights: _Array, weight_sums: _Array, n_problems: int
) -> tuple[_Array, _Array, _Array]: ...
def convert_to_gains(
    squares: _Array,
    sums: _Array,
    totals: _Array,
    center: _Array,
    largest_terms: _Array,
    *,
    epsilon: float,
    min_fraction: float,
) -> int: ...
def convert_to_vip(importance: _Array, gains: _Array) -> None: ...
