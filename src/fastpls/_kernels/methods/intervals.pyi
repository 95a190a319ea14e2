from typing import Any

from ..._utils.validation import Array

def compute_scatter_blocks(
    samples: Array, weights: Array, offsets: Array, bounds: Array, n_threads: int
) -> Array: ...
def compute_gram_blocks(
    samples: Array, means: Array, gains: Array, bounds: Array, n_threads: int
) -> Array: ...
def compute_errors_from_grams(
    folds: Any, step: Any, blocks: Array, selected_grams: Array, n_threads: int
) -> Array: ...
def compute_errors_from_covariances(
    folds: Any, step: Any, segments: Any, strips: list[Array], selected: Array, n_threads: int
) -> Array: ...
