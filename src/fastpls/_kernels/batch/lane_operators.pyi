from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

class Operator: ...

class GramOperator(Operator):
    def __init__(self, gram: _Array, weights: _Array, *, n_threads: int = 1) -> None: ...

class DataOperator(Operator):
    def __init__(
        self, X: _Array, weights: _Array, gains: _Array, *, n_threads: int = 1
    ) -> None: ...

class ScatterOperator(Operator):
    def __init__(
        self, scatter: _Array, gains: _Array, downdates: _Array, *, n_threads: int = 1
    ) -> None: ...
