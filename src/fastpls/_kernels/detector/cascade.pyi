from collections.abc import Sequence

from ..._utils.validation import Array

CELL_SIZE: int
N_CHANNELS: int

class Pyramid:
    n_levels: int
    def __init__(
        self, arrays: Sequence[Array], shape: tuple[int, ...], noise_floor: float
    ) -> None: ...
    def get_scales(self, level: int) -> tuple[float, float]: ...
    def compute_cells(self, level: int) -> Array: ...
    def describe_windows(self, windows: Array, extent: float, n_cells: int) -> Array: ...

class CompiledFilterBank:
    def __init__(self, matrix: Array, size: int) -> None: ...
    def find_peaks(self, cells: Array, threshold: float) -> Array: ...

class CompiledEncoder:
    n_regions: int
    n_features: int
    def __init__(
        self,
        n_cells: int,
        patch_size: int,
        projection: Array,
        landmarks: Array,
        pool_size: int,
        pool_stride: int,
    ) -> None: ...
    def encode(self, cells: Array) -> Array: ...

class CompiledStage:
    def __init__(self, encoder: CompiledEncoder, coef: Array, extent: float) -> None: ...
    def refine_windows(self, pyramid: Pyramid, windows: Array) -> Array: ...

def suppress_overlaps(
    windows: Array, max_iou: float, max_coverage: float = ..., *, min_score: float = ...
) -> Array: ...
