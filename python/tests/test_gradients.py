"""ONNX's Gradient operator, against PyTorch."""

import io

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import needs_cuda, text_model

import placewise

TRAINING = "ai.onnx.preview.training"


def with_gradients(model, loss, xs, zs):
    outputs = [f"d_{name}" for name in xs]
    names = {"xs": xs} | ({"zs": zs} if zs else {})
    model.graph.node.insert(0, onnx.helper.make_node("Gradient", xs + zs, outputs, domain=TRAINING, y=loss, **names))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    model.opset_import.append(onnx.helper.make_opsetid(TRAINING, 1))
    return model


def cnn(torch):
    nn = torch.nn
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(8, 12, 3, stride=2, groups=2), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(12, 5)]
    return nn.Sequential(*layers, nn.LogSoftmax(1)), torch.randn(4, 3, 13, 13)


def transformer_block(torch):
    block = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, activation="gelu", batch_first=True)
    return torch.nn.Sequential(torch.nn.Embedding(20, 32), block), torch.randint(20, (2, 9))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("make", [cnn, transformer_block])
def test_the_gradients_of_a_models_parameters_are_pytorchs(make, device):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network, x = make(torch)
    for parameter in network.eval().parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    network.register_forward_hook(lambda module, inputs, y: y.sin().sum())
    file = io.BytesIO()
    torch.onnx.export(
        network, x, file, input_names=["x"], output_names=["loss"], do_constant_folding=False, dynamo=False
    )
    parameters = dict(network.named_parameters())
    model = with_gradients(onnx.load_from_string(file.getvalue()), "loss", list(parameters), ["x"])
    found = placewise.load(model, device=device)(x.numpy())
    network(x).backward()
    for name, parameter in parameters.items():
        expected = parameter.grad.numpy()
        assert np.abs(found[f"d_{name}"] - expected).max() <= 1e-4 * np.abs(expected).max(), name


def test_listed_values_are_independent_of_each_other():
    def gradient(xs, zs):
        model = text_model("(float[2] x) => (float[] y)", "z = Mul(x, x) y = Mul(z, x)")
        return placewise.load(with_gradients(model, "y", xs, zs))(np.array([2, 3], np.float32))["d_x"]

    assert_array_equal(gradient(["x"], []), [12, 27])
    assert_array_equal(gradient(["x"], ["z"]), [4, 9])
