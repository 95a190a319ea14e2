import numpy as np
import pytest

from fastpls._utils import validation

MASKED_ROW = np.ma.masked_equal([1.0, 2.0], 2.0)


@pytest.mark.parametrize("values", [MASKED_ROW, [MASKED_ROW], (1.0, np.ma.masked), np.ma.masked])
def test_masked_values_raise(values):
    with pytest.raises(ValueError, match="Input boxes has masked values"):
        validation.as_float64_array("boxes", values)


def test_masked_array_without_masked_values_is_converted():
    array = validation.as_float64_array("boxes", np.ma.masked_array([1, 2]))
    assert (type(array), array.dtype, array.tolist()) == (np.ndarray, np.float64, [1, 2])


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "Negative"), ([0, 0], "non-zero"), ([1], "shape"), (["a", "b"], "real numbers")],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        validation.check_weights(weights, 2)


@pytest.mark.parametrize("value", [True, 2.0, "2", 0, None])
def test_check_integer_names_the_parameter_and_the_value(value):
    with pytest.raises(ValueError, match=f"n_components must be an integer .*got {value!r}"):
        validation.check_integer("n_components", value)
