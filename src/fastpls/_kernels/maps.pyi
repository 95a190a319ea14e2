from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]

class CompiledMap:
    n_inputs: int
    n_outputs: int
    n_basis: int
    is_float32: bool
    def __call__(
        self,
        X: _Array,
        with_residual: bool = False,
        *,
        as_float64: bool = False,
        n_threads: int = 1,
    ) -> tuple[_Array, Any] | Any: ...

class CompiledAffineMap(CompiledMap):
    def __init__(
        self,
        center: _Array,
        coef: _Array,
        intercept: _Array,
        inverse_scale: _Array | None = None,
        basis: _Array | None = None,
        loadings: _Array | None = None,
    ) -> None: ...

class CompiledKernelMap(CompiledMap):
    def __init__(
        self,
        kernel: Any,
        center: _Array,
        support_points: _Array | None,
        coef: _Array,
        intercept: _Array,
        n_basis: int,
    ) -> None: ...

class CompiledChainMap(CompiledMap):
    def __init__(self, first: CompiledMap, second: CompiledMap) -> None: ...
