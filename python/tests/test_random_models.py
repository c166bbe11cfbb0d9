"""Random models of many operators against ONNX Runtime, with empty and prime sizes, NaN and integer extremes."""

import numpy as np
import onnx
import pytest
from support import assert_as_onnxruntime

import placewise.onnxruntime

SIZES = [0, 1, 1, 2, 3, 5, 7, 13]
INT = np.iinfo(np.int32)


class RandomModel:
    """Adds operators on earlier values. It keeps each value's shape, and whether it is an integer."""

    def __init__(self, seed):
        self.random, self.nodes, self.weights, self.values = np.random.default_rng(seed), [], [], []
        shape = [self.pick(SIZES) for _ in range(self.random.integers(1, 5))]
        self.feed = {
            "x": self.with_extremes(self.floats(shape), [np.nan, np.inf, -np.inf, -0.0]),
            "k": self.with_extremes(np.int32(self.random.integers(-9, 9, shape)), [INT.min, INT.max]),
        }
        self.values = [("x", shape, False), ("k", shape, True)]
        steps = [self.unary, self.binary, self.select, self.transpose, self.slice, self.concat]
        steps += [self.gather, self.pad, self.reduce, self.flatten, self.matmul, self.tile]
        for _ in range(12):
            self.pick(steps)(*self.pick(self.values))

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def floats(self, shape):
        # Quarters add and multiply exactly, so the order of a sum does not matter.
        return np.float32(self.random.integers(-8, 9, shape) / 4)

    def with_extremes(self, array, extremes):
        is_replaced = self.random.random(array.shape) < self.pick([0, 0.1])
        return np.where(is_replaced, self.random.choice(extremes, array.shape), array).astype(array.dtype)

    def constant(self, array):
        self.weights.append(onnx.numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, operator, *inputs, **attributes):
        self.nodes.append(onnx.helper.make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def like(self, shape, is_integer):
        """A value that broadcasts to this shape."""
        same = [name for name, *kind in self.values if kind == [shape, is_integer]]
        smaller = self.floats([self.pick([1, size]) for size in shape[self.random.integers(len(shape) + 1) :]])
        return self.pick([*same, self.constant(np.int32(4 * smaller) if is_integer else smaller)])

    def with_axis(self, shape, resize):
        axis = int(self.random.integers(len(shape)))
        return axis, [resize(size) if index == axis else size for index, size in enumerate(shape)]

    def unary(self, x, shape, is_integer):
        operators = ["Neg", "Abs"] + ["Floor", "Ceil", "Round"] * (not is_integer)
        self.values.append((self.node(self.pick(operators), x), shape, is_integer))

    def binary(self, x, shape, is_integer):
        operators = ["Add", "Sub", "Mul"] + ["Min", "Max", "BitwiseXor"] * is_integer
        self.values.append((self.node(self.pick(operators), x, self.like(shape, is_integer)), shape, is_integer))

    def select(self, x, shape, is_integer):
        holds = self.node(self.pick(["Less", "Equal", "GreaterOrEqual"]), x, self.like(shape, is_integer))
        kind = self.pick([False, True])
        self.values.append((self.node("Where", holds, self.like(shape, kind), self.like(shape, kind)), shape, kind))

    def transpose(self, x, shape, is_integer):
        order = self.random.permutation(len(shape)).tolist()
        self.values.append((self.node("Transpose", x, perm=order), [shape[axis] for axis in order], is_integer))

    def slice(self, x, shape, is_integer):
        start, end, step = self.pick([(1, 1 << 62, 1), (0, -1, 2), (-1, -(1 << 62), -1), (-1, 0, -3)])
        axis, sliced = self.with_axis(shape, lambda size: len(range(size)[start:end:step]))
        bounds = [self.constant(np.int64([number])) for number in (start, end, axis, step)]
        self.values.append((self.node("Slice", x, *bounds), sliced, is_integer))

    def concat(self, x, shape, is_integer):
        axis, joined = self.with_axis(shape, lambda size: 2 * size)
        self.values.append((self.node("Concat", x, self.node("Neg", x), axis=axis), joined, is_integer))

    def gather(self, x, shape, is_integer):
        count = self.pick(SIZES)
        axis, gathered = self.with_axis(shape, lambda size: count * (size > 0))
        indices = self.constant(self.random.integers(-shape[axis], max(shape[axis], 1), gathered[axis]))
        self.values.append((self.node("Gather", x, indices, axis=axis), gathered, is_integer))

    def pad(self, x, shape, is_integer):
        axis, padded = self.with_axis(shape, lambda size: size + 3)
        mode = self.pick(["constant", "edge", "reflect", "wrap"]) if min(shape) > 2 else "constant"
        widths, axes = self.constant(np.int64([1, 2])), self.constant(np.int64([axis]))
        self.values.append((self.node("Pad", x, widths, "", axes, mode=mode), padded, is_integer))

    def reduce(self, x, shape, is_integer):
        axis, reduced = self.with_axis(shape, lambda size: 1)
        operator = self.pick(["ReduceMax", "ReduceMin"]) if is_integer else "ReduceSum"
        self.values.append((self.node(operator, x, self.constant(np.int64([axis]))), reduced, is_integer))

    def flatten(self, x, shape, is_integer):
        flat = [shape[0], int(np.prod(shape[1:]))]
        self.values.append((self.node("Flatten", x), flat, is_integer))

    def matmul(self, x, shape, is_integer):
        if not is_integer and 0 not in shape:
            columns = self.pick(SIZES[1:])
            product = self.node("MatMul", x, self.constant(self.floats([shape[-1], columns])))
            self.values.append((product, [*shape[:-1], columns], False))

    def tile(self, x, shape, is_integer):
        _, repeats = self.with_axis([1] * len(shape), lambda size: 2)
        tiled = [size * count for size, count in zip(shape, repeats, strict=True)]
        self.values.append((self.node("Tile", x, self.constant(np.int64(repeats))), tiled, is_integer))

    def model(self):
        def declared(name, shape, is_integer):
            element = onnx.TensorProto.INT32 if is_integer else onnx.TensorProto.FLOAT
            return onnx.helper.make_tensor_value_info(name, element, shape)

        ports = [declared(*value) for value in self.values]
        graph = onnx.helper.make_graph(self.nodes, "random", ports[:2], ports[2:][-5:], self.weights)
        return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)])


@pytest.mark.parametrize("provider", placewise.onnxruntime.get_all_providers())
@pytest.mark.parametrize("first_seed", range(0, 300, 20))
def test_random_models_give_what_onnx_runtime_does(provider, first_seed):
    if provider not in placewise.onnxruntime.get_available_providers():
        pytest.skip(f"needs {provider}")
    for seed in range(first_seed, first_seed + 20):
        built = RandomModel(seed)
        assert_as_onnxruntime(built.model(), [built.feed], providers=[provider])
