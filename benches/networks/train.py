#!/usr/bin/env python3
"""Time one training step with Adam, for a small CNN and a transformer block: placewise against torch.compile.

Both keep their parameters and moments on the device, take the batch from the host and return the loss. Ours is one ONNX
model, with ONNX's Gradient operator and Adam written out. Times are medians, in microseconds. Needs: onnx placewise torch.
"""

import argparse
import io
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from torch import nn

import placewise

RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8
TRAINING = "ai.onnx.preview.training"
ADAM = f"""<opset_import: ["" : 17], domain: "local"> Adam (w, g, m, v, t) => (w1, m1, v1) {{
    one = Constant <value_float = 1.0> () rate = Constant <value_float = {RATE}> () eps = Constant <value_float = {EPSILON:.10f}> ()
    b1 = Constant <value_float = {BETAS[0]}> () b2 = Constant <value_float = {BETAS[1]}> ()
    dm = Sub(m, g) km = Mul(dm, b1) m1 = Add(g, km) gg = Mul(g, g) dv = Sub(v, gg) kv = Mul(dv, b2) v1 = Add(gg, kv)
    p1 = Pow(b1, t) c1 = Sub(one, p1) p2 = Pow(b2, t) c2 = Sub(one, p2) size = Div(rate, c1)
    unbiased = Div(v1, c2) root = Sqrt(unbiased) scale = Add(root, eps) direction = Div(m1, scale)
    change = Mul(direction, size) w1 = Sub(w, change) }}"""


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(x), labels)


def cnn() -> tuple[nn.Module, torch.Tensor]:
    first = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return Classifier(*first, *second, nn.Flatten(), nn.Linear(32 * 7 * 7, 10)), torch.randn(64, 1, 28, 28)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    block = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, activation="gelu", batch_first=True)
    # The exporter would store equal parameters, as new biases are, only once.
    for parameter in block.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    return Classifier(block, nn.Flatten(), nn.Linear(64 * 256, 10)), torch.randn(16, 64, 256)


def placewise_step(network: nn.Module, batch: list[torch.Tensor], device: str) -> tuple[Callable[[], float], Any]:
    file = io.BytesIO()
    names = {"input_names": ["x", "labels"], "output_names": ["loss"]}
    torch.onnx.export(network, tuple(batch), file, do_constant_folding=False, opset_version=17, dynamo=False, **names)
    model, make_node = onnx.load_from_string(file.getvalue()), onnx.helper.make_node
    graph, weights = model.graph, {name: value.detach().numpy().copy() for name, value in network.named_parameters()}
    gradients = [f"g.{name}" for name in weights]
    graph.node.append(make_node("Gradient", [*weights], gradients, domain=TRAINING, xs=[*weights], y="loss"))
    graph.ClearField("initializer")
    graph.input.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, []))
    initial: dict[str, Any] = {}
    for name, value in weights.items():
        own = {name: value, f"m.{name}": np.zeros_like(value), f"v.{name}": np.zeros_like(value)}
        inputs, outputs = [name, f"g.{name}", f"m.{name}", f"v.{name}", "t"], [f"next.{key}" for key in own]
        graph.node.append(make_node("Adam", inputs, outputs, domain="local"))
        graph.input.extend(onnx.helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, value.shape) for key in own)
        graph.output.extend(onnx.ValueInfoProto(name=output) for output in outputs)
        initial |= own
    model.functions.append(onnx.parser.parse_function(ADAM))
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in (TRAINING, "local"))
    loaded = placewise.load(model, device=device, expected_calls=1_000_000)
    state, steps = placewise.State({name: f"next.{name}" for name in initial}, initial), iter(range(1, 1 << 30))
    arrays = {"x": batch[0].numpy(), "labels": batch[1].numpy()}
    return lambda: float(loaded.run(arrays | {"t": np.float32(next(steps))}, state=state)["loss"]), loaded


def torch_step(network: nn.Module, batch: list[torch.Tensor], device: str) -> Callable[[], float]:
    optimizer = torch.optim.Adam(network.to(device).parameters(), RATE, BETAS, EPSILON, fused=True)
    compiled = torch.compile(network)

    def step() -> float:
        optimizer.zero_grad()
        loss = compiled(*(part.to(device) for part in batch))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def median_us(step: Callable[[], float], seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each of three turns")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False
    for make in (cnn, transformer):
        torch.manual_seed(0)
        network, x = make()
        batch = [x, torch.randint(10, (len(x),))]
        ours, model = placewise_step(network, batch, options.device)
        steps = [ours, torch_step(network, batch, options.device)]
        losses = [[step() for _ in range(3)] for step in steps]
        np.testing.assert_allclose(losses[0], losses[1], rtol=1e-2, atol=1e-3)
        turns = [[median_us(step, options.seconds) for step in steps] for _ in range(3)]
        (own, peer), before = np.min(turns, axis=0), model.counters()
        ours()
        after = model.counters()
        up, down = after.uploaded_bytes - before.uploaded_bytes, after.downloaded_bytes - before.downloaded_bytes
        print(
            f"{make.__name__}: placewise={own:.0f} torch={peer:.0f} ratio={own / peer:.2f}; bytes up {up}, down {down}"
        )


if __name__ == "__main__":
    main()
