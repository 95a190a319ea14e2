from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

class Operator:
    n_samples: int
    n_features: int

class ScatterOperator(Operator):
    def __init__(self, scatter: _Array, inverse_scale: _Array, n_threads: int = 1) -> None: ...

class DataOperator(Operator): ...

class DenseOperator(DataOperator):
    def __init__(
        self,
        X: _Array,
        mean: _Array,
        inverse_scale: _Array,
        sample_weight: _Array | None,
        *,
        is_near_origin: bool,
        n_threads: int,
    ) -> None: ...

class SparseOperator(DataOperator):
    def __init__(
        self, X: Any, mean: _Array, inverse_scale: _Array, sample_weight: _Array | None
    ) -> None: ...
