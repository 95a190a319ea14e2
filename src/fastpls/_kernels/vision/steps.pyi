from fastpls._utils.validation import Array

from .descriptors import Descriptor
from .regressors import Regressor

class CompiledStage:
    def __init__(self, descriptor: Descriptor, regressor: Regressor, *, rotated: bool) -> None: ...

class Step:
    def update_states(self, pixels: Array, states: Array, *, bgr: bool) -> None: ...

class UpdateStep(Step):
    def __init__(self, stage: CompiledStage, max_update: float) -> None: ...

class LabelDecoder:
    def __init__(
        self, grid_poses: Array, basis: Array, *, exponent: float, cutoff: float
    ) -> None: ...

class SearchStep(Step):
    def __init__(
        self,
        stage: CompiledStage,
        decoder: LabelDecoder | None,
        windows: Array,
        *,
        n_averaged_windows: int,
        min_contrast_ratio: float,
        previous_box_distance: float,
    ) -> None: ...
