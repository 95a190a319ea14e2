"""The base of fitted models: immutable sets of arrays."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, eq=False)
class FrozenModel:
    """Only fields are pickled or saved. Compiled objects are cached beside them on demand."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))
