"""Packages that use ONNX Runtime run unchanged after `install()`, and give its embeddings."""

import importlib.util
import json

import pytest
from numpy.testing import assert_allclose
from support import python

PRELUDE = """
    import json, placewise.onnxruntime
    if sys.argv[2] == "placewise":
        placewise.onnxruntime.install()
    texts = ["A planner that says why.", "Short", "Ragged batches are padded to their longest member. " * 9]
"""
FASTEMBED = """
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
    model = TextEmbedding(name, specific_model_path=sys.argv[1])
    embeddings, session = list(model.embed(texts)), model.model.model
"""
SENTENCE_TRANSFORMERS = """
    from sentence_transformers import SentenceTransformer
    model = SentenceTransformer(sys.argv[1], backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    embeddings, session = model.encode(texts), model[0].auto_model.session
"""
REPORT = """
    print(json.dumps([type(session).__module__, [each.tolist() for each in embeddings]]))
"""


@pytest.mark.parametrize(
    ("package", "script"),
    [("fastembed", FASTEMBED), ("sentence_transformers", SENTENCE_TRANSFORMERS)],
    ids=["fastembed", "sentence-transformers"],
)
def test_embeddings_are_onnxruntimes(minilm, package, script):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    embeddings = []
    for runtime in ("placewise", "onnxruntime"):
        module, result = json.loads(python(PRELUDE + script + REPORT, minilm, runtime).splitlines()[-1])
        assert module.startswith(runtime)
        embeddings.append(result)
    assert_allclose(*embeddings, atol=1e-5)
