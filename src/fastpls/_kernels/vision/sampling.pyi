from typing import Any

import numpy as np

from fastpls._utils.validation import Array

FACE_STATE: np.dtype[Any]

def transform_boxes(boxes: Array, offsets: Array) -> Array: ...
def read_gray(
    pixels: Array, width: int, height: int, *, bgr: bool = False, root: bool = False
) -> Array: ...
