"""A thin builder of ONNX graphs."""

from typing import Any

import numpy as np

from .. import __version__
from .._utils.validation import import_extra

OPSET_VERSION = 18
MAX_CONSTANT_BYTES = 2**31 - 2**20  # A protocol buffer is limited to 2 GB.


class GraphBuilder:
    """Collects nodes and constants. A value is referred to by its name."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.n_constant_bytes = 0

    def get_element_type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _describe_batch(self, name: str, dtype: Any, sample_shape: tuple[int, ...]) -> Any:
        shape = ["n_samples", *sample_shape]
        return self.onnx.helper.make_tensor_value_info(name, self.get_element_type(dtype), shape)

    def add_input(self, name: str, dtype: Any, sample_shape: tuple[int, ...]) -> str:
        self.inputs.append(self._describe_batch(name, dtype, sample_shape))
        return name

    def add_output(self, name: str, value: str, dtype: Any, sample_shape: tuple[int, ...]) -> None:
        self.nodes.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self.outputs.append(self._describe_batch(name, dtype, sample_shape))

    def reserve_bytes(self, n_bytes: int) -> None:
        """Raise an error if constants of this further size would not fit in the file."""
        if self.n_constant_bytes + n_bytes > MAX_CONSTANT_BYTES:
            raise ValueError("The model is over ONNX's limit of 2 GB. Refit it with n_landmarks.")

    def add_constant(self, values: Any, dtype: Any) -> str:
        array, name = np.asarray(values, dtype), f"constant_{len(self.constants)}"
        self.reserve_bytes(array.nbytes)
        self.n_constant_bytes += array.nbytes
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_cast(self, value: str, dtype: Any) -> str:
        return self.add_node("Cast", value, to=self.get_element_type(dtype))

    def serialize_model(self, name: str, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        graph = helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants)
        # This sets the oldest IR version that has the opset, so that older runtimes load the file.
        model = helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
            producer_name="fastpls",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()
