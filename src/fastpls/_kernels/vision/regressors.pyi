from typing import Any

from fastpls._kernels.maps import CompiledMap
from fastpls._utils.validation import Array

class Regressor:
    n_inputs: int
    n_outputs: int
    has_residual: bool
    def predict(self, features: Array) -> tuple[Array, Any]: ...

class MapRegressor(Regressor):
    def __init__(self, map: CompiledMap, flip_order: Array, flip_signs: Array | None) -> None: ...

class Int8Matrix:
    def __init__(self, values: Array, row_scales: Array) -> None: ...

class ParityBlock:
    def __init__(
        self,
        projection: Int8Matrix,
        projection_intercept: Array,
        landmarks: Int8Matrix,
        coef: Array,
        intercept: Array,
        n_outputs: int,
    ) -> None: ...

class SymmetricRegressor(Regressor):
    def __init__(
        self,
        even: ParityBlock,
        odd: ParityBlock,
        landmark_norms: Array,
        flip_order: Array,
        flip_signs: Array,
    ) -> None: ...

class CompiledLayer:
    def __init__(
        self, input_indices: Array, even: Int8Matrix, odd: Int8Matrix, intercept: Array
    ) -> None: ...

class LayerSequence:
    def __init__(self, layers: tuple[CompiledLayer, ...], n_inputs: int) -> None: ...
    def transform(self, features: Array) -> Array: ...

class LayeredRegressor(Regressor):
    def __init__(self, layers: LayerSequence, regressor: Regressor) -> None: ...
