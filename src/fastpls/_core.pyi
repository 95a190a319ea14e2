from typing import Any

from numpy.typing import NDArray

from ._kernels.arrays import has_supported_layout as has_supported_layout
from ._kernels.dispatch import simd_level as simd_level
from ._kernels.dispatch import simd_levels as simd_levels
from ._kernels.gram import SymmetricMatrix
from ._kernels.gram import fill_gram as fill_gram
from ._kernels.maps import CompiledAffineMap as CompiledAffineMap
from ._kernels.maps import CompiledKernelMap as CompiledKernelMap

type _Array = NDArray[Any]

type _DualComponents = tuple[_Array, _Array, _Array, _Array, _Array, _Array]

def solve_dual(
    K: SymmetricMatrix, sqrt_weight: _Array, Y: _Array, max_components: int
) -> _DualComponents: ...
def solve_kernel_nipals(
    K: SymmetricMatrix, sqrt_weight: _Array, Y: _Array, max_components: int
) -> _DualComponents: ...
def solve_linear_nipals(
    X: _Array, Y: _Array, noise_floor: _Array, max_components: int, *, max_iter: int, tol: float
) -> tuple[tuple[_Array, _Array, _Array, _Array, _Array], list[int]]: ...
