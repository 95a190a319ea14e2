"""Version 1 to 2: SSMR."""

from ..archive import StoredObject
from .base import Fields, Migration, make_renaming, migrate_estimator_fields


def _migrate_estimator(fields: Fields) -> StoredObject:
    fields["_model"].fields["projection"].fields["alpha"] = fields["alpha"]
    parameters = "n_components n_neighbors alpha biased max_iter"
    return StoredObject("SSMR", migrate_estimator_fields(fields, parameters))


MIGRATIONS: dict[str, Migration] = {
    "Projection": make_renaming("Projection"),
    "ManifoldModel": make_renaming("ManifoldModel"),
    "SSMR": _migrate_estimator,
}
