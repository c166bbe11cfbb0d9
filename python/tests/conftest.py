import os

import pytest
from support import save, text_model


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["PLACEWISE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def affine(tmp_path):
    """A file whose outputs are `x * scale + 1` and its sums by row."""
    model = text_model(
        "(float[n, 3] x, float scale) => (float[n, 3] y, float[n] total) <float one = {1}, int64[1] last = {1}>",
        "scaled = Mul(x, scale)",
        "y = Add(scaled, one)",
        "total = ReduceSum <keepdims = 0> (y, last)",
    )
    return save(model, tmp_path / "affine.onnx")


@pytest.fixture(scope="session")
def minilm():
    """The folder of Xenova/all-MiniLM-L6-v2, from `hf download`."""
    if not (folder := os.environ.get("PLACEWISE_TEST_MINILM")):
        pytest.skip("needs PLACEWISE_TEST_MINILM")
    return folder
