"""The description of one stored class."""

from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class ClassSchema:
    """The fields that a model file stores for one class.

    `name` and the field names are part of the format. `location` and the attribute names are
    not: to rename a private attribute, change only its entry in `renamed`.

    Attributes
    ----------
    name : str
        The class name in the file.
    location : str
        The implementing class, as "module:name". A dataclass is built by its constructor.
    fields : str
        The field names, separated by spaces. A name that ends with "?" is optional: it is left
        out when the attribute is None or absent, and left at its default when loading.
    renamed : dict
        The attribute of each field whose attribute has another name.
    """

    name: str
    location: str
    fields: str
    renamed: dict[str, str] = field(default_factory=dict)

    @cached_property
    def attributes(self) -> dict[str, str]:
        """The attribute that holds each field."""
        names = [name.removesuffix("?") for name in self.fields.split()]
        return {name: self.renamed.get(name, name) for name in names}

    @cached_property
    def optional(self) -> frozenset[str]:
        """The names of the optional fields."""
        return frozenset(name[:-1] for name in self.fields.split() if name.endswith("?"))


ESTIMATOR_FIELDS = "n_features_in_ feature_names_in_? model"
ESTIMATOR_ATTRIBUTES = {"model": "_model", "y_is_1d": "_y_is_1d"}
