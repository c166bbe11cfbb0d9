"""The `torch.compile` back end."""

import pytest
from support import needs_cuda

import placewise

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
assert_close = torch.testing.assert_close
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield


@pytest.fixture
def exports(monkeypatch):
    """The models that the back end has loaded."""
    from placewise.torch import _export

    loaded = []
    monkeypatch.setattr(_export, "load", lambda *a, **k: loaded.append(placewise.load(*a, **k)) or loaded[-1])
    return loaded


def network():
    layers = [
        torch.nn.Conv1d(3, 8, 3),
        torch.nn.BatchNorm1d(8),
        torch.nn.ReLU(),
        torch.nn.Dropout(),
        torch.nn.Linear(6, 2),
    ]
    return torch.nn.Sequential(*layers).eval()


@pytest.mark.parametrize("device", DEVICES)
def test_new_sizes_share_an_export(exports, device):
    def function(x, y):
        return (x @ y.T).softmax(-1).reshape(x.shape[0] * y.shape[0]), x.shape[0] + 1

    compiled = torch.compile(function, backend="placewise", dynamic=True)
    for rows in (3, 5, 17):
        x, y = torch.randn(rows, 4, device=device), torch.randn(rows + 3, 4, device=device)
        assert_close(compiled(x, y), function(x, y))
    assert len(exports) == 1


def test_numbers_that_change_are_followed():
    def function(x, scale, count):
        return (x * scale)[:count] + count

    compiled, x = torch.compile(function, backend="placewise"), torch.randn(9)
    for scale, count in [(2.0, 2), (3.5, 3), (-1.0, 4), (2.0, 3)]:
        assert_close(compiled(x, scale, count), function(x, scale, count))


@pytest.mark.parametrize("freezing", [False, True])
def test_weights_that_change_are_followed(exports, freezing):
    model, x = network(), torch.randn(2, 3, 8)
    compiled = torch.compile(model, backend="placewise", options={"freezing": freezing, "device": "cpu"})
    assert_close(compiled(x), model(x))
    assert (len(exports[0].inputs) == 1) == freezing
    model.load_state_dict(network().state_dict())
    assert_close(compiled(x), model(x))
    model[1].running_mean += 1
    assert_close(compiled(x), model(x))
    if not freezing:
        model[0].weight.data.mul_(2)
        assert_close(compiled(x), model(x))
        assert len(exports) == 1
    other = network()
    assert_close(
        torch.compile(other, backend="placewise", options={"freezing": freezing, "device": "cpu"})(x), other(x)
    )


def test_a_graph_break_gives_two_graphs(exports):
    def function(x):
        y = x.sin() + 1
        return y * 2 if y.sum() > 0 else y

    assert_close(torch.compile(function, backend="placewise")(torch.ones(3)), function(torch.ones(3)))
    assert len(exports) == 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.linalg.eigvalsh(x @ x.T), "exporter failed"),
        (lambda x: x.add_(1).sum(), "writes to an argument"),
        (lambda x: (x.T, x.sum()), "view of an argument"),
        (lambda x: x + torch.rand_like(x), "random numbers"),
        (lambda x: torch.nn.functional.dropout(x, training=True), "random numbers"),
    ],
)
def test_a_graph_that_we_cannot_take_runs_eagerly_with_one_warning(function, cause):
    def twice(function):
        torch.manual_seed(1)
        x = torch.randn(3, 3)
        return function(x), function(x), x

    with pytest.warns(placewise.PlacewiseWarning, match=cause) as caught:
        results = twice(torch.compile(function, backend="placewise"))
    assert_close(results, twice(function))
    assert [warning.category for warning in caught].count(placewise.PlacewiseWarning) == 1


def test_training_runs_eagerly():
    model = torch.nn.Linear(2, 1)
    with torch.enable_grad(), pytest.warns(placewise.PlacewiseWarning, match="no_grad"):
        torch.compile(model, backend="placewise")(torch.ones(3, 2)).sum().backward()
    assert model.weight.grad.tolist() == [[3, 3]]


def test_a_bad_index_raises_pytorchs_error():
    compiled = torch.compile(torch.nn.Embedding(4, 2), backend="placewise")
    with pytest.raises(IndexError):
        compiled(torch.tensor([4]))
    assert compiled(torch.tensor([3])).shape == (1, 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize("name", ["bert", "resnet50"])
def test_networks_give_eagers_results(exports, name, freezing, device):
    if name == "bert":
        transformers = pytest.importorskip("transformers")
        model, mask = transformers.BertModel(transformers.BertConfig()), torch.ones(2, 32, dtype=torch.int64)
        mask[1, 20:] = 0
        arguments = [torch.randint(1000, (2, 32)), mask]
    else:
        model, arguments = pytest.importorskip("torchvision").models.resnet50(), [torch.randn(2, 3, 224, 224)]
    model, arguments = model.eval().to(device), [argument.to(device) for argument in arguments]
    compiled = torch.compile(model, backend="placewise", options={"freezing": freezing, "device": device})
    result, expected = compiled(*arguments)[0], model(*arguments)[0]
    assert result.device == expected.device and (result - expected).norm() <= 1e-4 * expected.norm()
    assert exports
