from collections.abc import Sequence

from fastpls._utils.validation import Array

class Descriptor:
    n_features: int
    def describe_states(
        self, pixels: Array, states: Array, *, bgr: bool, rotated: bool
    ) -> Array: ...
    def describe_boxes(self, pixels: Array, boxes: Array, *, bgr: bool, check: bool) -> Array: ...

class CellHistograms:
    def __init__(
        self, size: int, n_cells: int, n_bins: int, *, signed: bool, smooth: bool, root: bool
    ) -> None: ...

class HogExtractor(Descriptor):
    def __init__(
        self,
        histograms: CellHistograms,
        cells: Sequence[int],
        scales: Sequence[float],
        *,
        local_norm: bool,
        square: bool,
        shared: bool,
    ) -> None: ...

class PoseIndexedExtractor(Descriptor):
    def __init__(
        self,
        histograms: CellHistograms,
        points: Array,
        *,
        n_patch_cells: int,
        patch_side: float,
        scale: float,
    ) -> None: ...
