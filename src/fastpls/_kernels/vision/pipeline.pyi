from fastpls._utils.validation import Array

from .steps import Step

type Estimates = tuple[Array, Array, Array, Array, Array]

class StepSequence:
    def __init__(
        self, steps: tuple[Step, ...], n_box_steps: int = 0, initial_box_radius: float = 0
    ) -> None: ...

class PosePipeline:
    def __init__(
        self,
        *,
        aligned_steps: StepSequence,
        unaligned_steps: StepSequence,
        tracking_steps: StepSequence,
        settled_steps: StepSequence,
        rotated: bool,
        box_aspect: float,
        confidence_params: tuple[float, ...],
        retry_offsets: Array,
        retry_threshold: float,
        retry_exponent: float,
        yaw_calibration: Array,
    ) -> None: ...
    def estimate(self, pixels: Array, boxes: Array, *, bgr: bool, align: bool) -> Estimates: ...
    def track(self, pixels: Array, boxes: Array, states: Array, *, bgr: bool) -> Estimates: ...
