"""I/O binding: inputs and outputs that stay where the caller has them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _engines, _native
from .._inputs import Value
from ._values import OrtValue, at_address, device_name, dtype_of
from .capi.onnxruntime_pybind11_state import InvalidArgument

if TYPE_CHECKING:
    from ._options import RunOptions
    from ._session import InferenceSession


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Value | OrtValue] = {}
        # Each output's device, the caller's buffers for some, and what the last call made of each.
        self._outputs: dict[str, str | None] = {}
        self._buffers: dict[str, OrtValue] = {}
        self._made: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """An array, which each call reads where it lies."""
        self._inputs[name] = self._session._functions.convert(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """A value, which each call reads where it lies."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int | None,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Row-major memory of the caller's, which must stay valid while it is bound."""
        self._inputs[name] = self._at_address(device_name(device_type, device_id), buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int | None = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output on a device: in new memory at each call, or in a buffer of the caller's."""
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
            if self._made:
                self._buffers.pop(name, None)
                self._made.pop(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output `{name}` has a buffer, so it needs element_type and shape too")
        else:
            self.bind_ortvalue_output(name, OrtValue(self._at_address(device, buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has an output written into a value of its type and shape."""
        self._outputs[name] = ortvalue._device()
        self._buffers[name] = self._made[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last call, in the order in which they were bound."""
        if not self._made or len(self._made) < len(self._outputs):
            raise RuntimeError("there are no outputs yet: bind them, and call run_with_iobinding")
        return [self._made[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """The same as arrays of their own."""
        return [np.array(value._value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Unbinds every input."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbinds every output."""
        self._outputs, self._buffers, self._made = {}, {}, {}

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the GPUs that hold bound values, whichever library queued it."""
        values = [value._value if isinstance(value, OrtValue) else value for value in self._inputs.values()]
        devices = {value.device for value in values if isinstance(value, _native.Tensor)}
        for device in (devices | set(filter(None, self._outputs.values()))) - {"cpu"}:
            self._engine_with(device).synchronize(device)

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for, since a call's outputs are complete when it returns."""

    def _engine_with(self, device: str) -> _native.Engine:
        functions = self._session._functions
        return functions.engine if functions.options.engine.may_use(device) else _engines.for_device(device)

    def _at_address(self, device: str, address: int, element_type: int | DTypeLike, shape: Sequence[int]) -> Value:
        return at_address(device, address, dtype_of(element_type), tuple(shape), self._engine_with(device))

    def _run(self, session: "InferenceSession", run_options: "RunOptions | None") -> None:
        results = session._run(tuple(self._outputs), self._inputs, run_options, self._outputs)
        made = dict(zip(self._outputs, map(OrtValue, results), strict=True))
        # A call that fails must leave every buffer as it was.
        for name, buffer in self._buffers.items():
            _check_buffer(name, buffer._value, made[name]._value)
        for name, buffer in self._buffers.items():
            buffer.update_inplace(made[name])
        self._made = made | self._buffers


def _check_buffer(name: str, buffer: Value, result: Value) -> None:
    if (buffer.dtype, buffer.shape) != (result.dtype, result.shape):
        made, given = (f"{value.dtype} {list(value.shape)}" for value in (result, buffer))
        raise InvalidArgument(f"output `{name}` is {made}, but its buffer is {given}")
    if isinstance(buffer, np.ndarray) and not buffer.flags.writeable:
        raise InvalidArgument(f"the buffer of output `{name}` is read-only")
