from ..._utils.validation import Array

def find_largest_products(
    queries: Array, samples: Array, n_neighbors: int, n_threads: int
) -> tuple[Array, Array]: ...

class LocalFitter:
    def __init__(
        self,
        samples: Array,
        targets: Array,
        n_components: int,
        noise: float,
        *,
        gram: Array | None = None,
        multiplies_neighbors: bool = False,
    ) -> None: ...
    def predict_path(
        self,
        queries: Array,
        query_gram: Array | None,
        indices: Array,
        weights: Array,
        n_threads: int,
    ) -> Array: ...
