"""Writes the models and arrays beside this file, with the real `onnx` and `numpy` packages."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

FOLDER = Path(__file__).parent
TABLE, IDS, SCALE = "données/table", "ids", "scale"


def save_model(name: str, nodes: list[Any], inputs: list[Any], outputs: list[Any], *weights: Any) -> None:
    graph = helper.make_graph(nodes, name, inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, FOLDER / f"{name}.onnx")


def save_models() -> None:
    value = helper.make_tensor_value_info
    save_model(
        "lookup",
        [
            helper.make_node("Gather", [TABLE, IDS], ["rows"], "pick"),
            helper.make_node("Mul", ["rows", SCALE], ["scaled/é"], "stretch \x1b[31m<b>"),
            helper.make_node("ReduceSum", ["scaled/é"], ["sum"], "total", keepdims=0),
        ],
        [
            value(TABLE, TensorProto.FLOAT, ["rows", 3]),
            value(IDS, TensorProto.INT64, [None]),
            value(SCALE, TensorProto.FLOAT, []),
        ],
        [value("sum", TensorProto.FLOAT, []), value("scaled/é", TensorProto.FLOAT, [None, 3])],
    )
    vector = [value(name, TensorProto.FLOAT, [2]) for name in "xyz"]
    cycle = [helper.make_node("Add", ["x", "z"], ["y"], "first"), helper.make_node("Neg", ["y"], ["z"], "second")]
    save_model("cycle", cycle, vector[:1], vector[1:2])
    default = helper.make_tensor("y", TensorProto.FLOAT, [2], [10, 20])
    save_model("default", [helper.make_node("Add", ["x", "y"], ["z"], "add")], vector[:2], vector[2:], default)
    save_model("unsupported", [helper.make_node("Frobnicate", ["x"], ["y"], "odd")], vector[:1], vector[1:2])
    rows = [value(name, TensorProto.FLOAT, ["n", 20_000]) for name in "xy"]
    affine = [helper.make_node("Mul", ["x", "aligned"], ["p"]), helper.make_node("Add", ["p", "unaligned"], ["y"])]
    save_model("external", affine, rows[:1], rows[1:], external("aligned", 0), external("unaligned", 80_004))


def external(name: str, offset: int) -> Any:
    """A weight in `external.bin`, which the tests write."""
    weight = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[20_000], data_location=TensorProto.EXTERNAL)
    for key, text in {"location": "external.bin", "offset": str(offset), "length": "80000"}.items():
        weight.external_data.add(key=key, value=text)
    return weight


def save_arrays() -> None:
    table, ids, scale = np.arange(12, dtype="f4").reshape(4, 3), np.array([3, 0], "i8"), np.float32(0.5)
    clean: dict[str, Any] = {TABLE: table, IDS: ids, SCALE: scale}
    changes: dict[str, dict[str, Any]] = {
        "clean": {},
        "fortran": {TABLE: np.asfortranarray(table)},
        "big_endian": {TABLE: table.astype(">f4"), IDS: ids.astype(">i8")},
        "numpy_defaults": {TABLE: table.astype("f8"), IDS: ids.astype("i4"), SCALE: 0.5},
        "extra": {"labels": np.array(["a", "b"])},
        "no_ids": {IDS: ids[:0]},
        "overflow": {SCALE: 1e300},
        "wrong_shape": {TABLE: table.reshape(3, 4)},
        "out_of_range": {IDS: np.array([3, 4])},
        "strings": {IDS: np.array(["3", "0"])},
    }
    for name, change in changes.items():
        np.savez(FOLDER / f"{name}.npz", **(clean | change))
    np.save(FOLDER / "pair.npy", np.array([1, 2], "f4"))
    np.savez_compressed(FOLDER / "compressed.npz", **clean)
    np.savez(FOLDER / "unnamed.npz", *clean.values())
    np.savez(FOLDER / "misspelt.npz", **{name.replace(IDS, "idss"): array for name, array in clean.items()})
    for name, array in zip(("table", IDS, SCALE), clean.values()):
        np.save(FOLDER / f"{name}.npy", array)


if __name__ == "__main__":
    save_models()
    save_arrays()
