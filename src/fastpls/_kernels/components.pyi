from typing import Any

from numpy.typing import NDArray

def compute_explained_ratios(
    loadings: NDArray[Any], score_squares: NDArray[Any], total_squares: float
) -> NDArray[Any]: ...
