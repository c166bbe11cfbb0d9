"""Writes the programs that the engine's and the npm package's tests run: python tests/programs/make.py"""

from pathlib import Path

import onnx
import onnx.parser

HEADER = '<ir_version: 8, opset_import: ["": 17]>'

PROGRAMS = {
    # A carried value, a captured one and a scan, with work before and after the loop.
    "counted_loop": """
        counted_loop (int64 trips, float[n, 8] x, float[8, 8] w) => (float[n, 8] y, float[t] sums) {
            start = Tanh(x)
            last, sums = Loop(trips, "", start) <body = trip (int64 i, bool go, float[n, 8] h) =>
                    (bool on, float[n, 8] next, float sum) {
                on = Identity(go)
                product = MatMul(h, w)
                next = Sin(product)
                sum = ReduceSum <keepdims = 0> (next)
            }>
            y = Add(last, x)
        }""",
    # Carries and stacks values that are made by adding alone.
    "doubling_loop": """
        doubling_loop (int64 trips, float[n] x) => (float[n] y, float[t, n] all) {
            y, all = Loop(trips, "", x) <body = trip (int64 i, bool go, float[n] h) =>
                    (bool on, float[n] next, float[n] row) {
                on = Identity(go)
                next = Add(h, h)
                row = Add(next, x)
            }>
        }""",
    # Halves x until its largest element is below the bound.
    "while_loop": """
        while_loop (float[n] x, float bound) => (float[n] y) {
            yes = Constant <value = bool {1}> ()
            y = Loop("", yes, x) <body = trip (int64 i, bool go, float[n] h) => (bool on, float[n] next) {
                half = Constant <value = float {0.5}> ()
                next = Mul(h, half)
                largest = ReduceMax <keepdims = 0> (next)
                on = GreaterOrEqual(largest, bound)
            }>
        }""",
    # Counts that come as 64-bit integers, which a size on wasm cannot hold.
    "wide_counts": """
        wide_counts (int64 most, int64 limit, int64[2] pads) => (int64[k, 3] kept, int64[m] padded) {
            boxes = Constant <value = float[1, 2, 4] {0, 0, 1, 1, 5, 5, 6, 6}> ()
            scores = Constant <value = float[1, 1, 2] {0.5, 0.9}> ()
            kept = NonMaxSuppression(boxes, scores, most)
            one = Constant <value = int64 {1}> ()
            numbers = Range(one, limit, one)
            padded = Pad(numbers, pads)
        }""",
    # A shape and a branch that depend on the data.
    "data_dependent": """
        data_dependent (float[n] x) => (float[k] picked, float[n] y) {
            zero = Constant <value = float {0}> ()
            flat = Constant <value = int64[1] {-1}> ()
            positive = Greater(x, zero)
            found = NonZero(positive)
            indices = Reshape(found, flat)
            kept = Gather(x, indices)
            picked = Sqrt(kept)
            total = ReduceSum <keepdims = 0> (x)
            is_positive = Greater(total, zero)
            y = If(is_positive) <
                then_branch = up () => (float[n] grown) { grown = Exp(x) },
                else_branch = down () => (float[n] flipped) { flipped = Neg(x) }
            >
        }""",
}

if __name__ == "__main__":
    for name, text in PROGRAMS.items():
        model = onnx.parser.parse_model(HEADER + text)
        onnx.checker.check_model(model)
        onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
