"""The arrays that one compiled map reads, and nothing else of the model that made them."""

from dataclasses import dataclass
from functools import cached_property

from .._kernels.maps import CompiledAffineMap, CompiledKernelMap, CompiledMap
from .._utils.frozen import FrozenModel
from .._utils.validation import Array
from ._kernel_functions import Kernel


@dataclass(frozen=True, eq=False)
class AffineMap(FrozenModel):
    """(x - center) coef' + intercept. CompiledAffineMap defines the residual."""

    center: Array
    coef: Array
    intercept: Array
    inverse_scale: Array | None = None
    basis: Array | None = None

    @cached_property
    def compiled(self) -> CompiledMap:
        return CompiledAffineMap(
            self.center, self.coef, self.intercept, self.inverse_scale, self.basis
        )


@dataclass(frozen=True, eq=False)
class KernelMap(FrozenModel):
    """k(x - center, support_points) coef' + intercept. CompiledKernelMap defines the residual."""

    kernel: Kernel
    center: Array
    support_points: Array | None
    coef: Array
    intercept: Array
    n_basis: int

    @cached_property
    def compiled(self) -> CompiledMap:
        arrays = (self.center, self.support_points, self.coef, self.intercept)
        return CompiledKernelMap(self.kernel, *arrays, self.n_basis)


type Map = AffineMap | KernelMap
