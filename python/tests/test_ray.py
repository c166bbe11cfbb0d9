"""The predictor for Ray Data. Ray only ever runs in a network namespace that has nothing but loopback."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import X, layers, python, save

import placewise

if not importlib.util.find_spec("ray"):
    pytest.skip("needs Ray", allow_module_level=True)

from placewise.ray import Predictor

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
ISOLATED += ["env", "RAY_USAGE_STATS_ENABLED=0"]


@pytest.fixture
def isolated():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs unshare and ip, and leave to make a network namespace")
    return ISOLATED


def test_columns_are_matched_converted_and_kept(affine):
    predictor = Predictor(affine, {"x": "features"}, outputs=["total"])
    lists = np.empty(2, object)
    lists[:] = list(X.astype(np.float64))
    batch = {"id": np.array(["a", "b"]), "features": lists, "scale": np.array(1.0)}
    assert predictor(batch)["total"].tolist() == [6, 15] and list(predictor(batch)) == [*batch, "total"]
    with pytest.raises(placewise.InputError, match="`x` needs a column `features`"):
        predictor({"x": X})
    with pytest.raises(placewise.InputError, match="would replace"):
        predictor(batch | {"total": X})
    lists[1] = X[0, :2]
    with pytest.raises(placewise.InputError, match="`features`: its rows must all have one shape"):
        predictor(batch)


def test_every_row_comes_out_once_when_a_worker_is_killed(isolated, tmp_path):
    proto, reference = layers(2, 64)
    x = np.random.default_rng(0).normal(size=(4000, 64)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    save(proto, tmp_path / "model.onnx")
    script = """
        import os, signal, time, numpy as np, ray
        from ray.cluster_utils import Cluster
        from placewise.ray import Predictor
        folder = sys.argv[1]

        class Mortal(Predictor):
            def __call__(self, batch):
                if 2000 in batch["id"] and not os.path.exists(f"{folder}/killed"):
                    open(f"{folder}/killed", "w").close()
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(0.1)
                node, threads = ray.get_runtime_context().get_node_id(), self.model._functions.engine.threads()
                return super().__call__(batch) | {"worker": np.full(len(batch["id"]), f"{node} {threads}")}

        head = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 200 << 20}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        cluster.add_node(num_cpus=1, object_store_memory=200 << 20)
        ray.init(address=cluster.address)
        x = np.load(f"{folder}/x.npy")
        dataset = ray.data.from_items([{"id": i, "x0": x[i]} for i in range(len(x))], override_num_blocks=40)
        options = {"compute": ray.data.ActorPoolStrategy(size=2), "num_cpus": 1, "batch_size": 100}
        rows = dataset.map_batches(Mortal, fn_constructor_args=[f"{folder}/model.onnx"], **options).take_all()
        columns = {name: np.array([row[name] for row in rows]) for name in ("id", "x2", "worker")}
        np.savez(f"{folder}/rows.npz", **columns)
        ray.shutdown()
        cluster.shutdown()
    """
    python(script, tmp_path, timeout=300, prefix=isolated)
    rows = np.load(tmp_path / "rows.npz")
    assert (tmp_path / "killed").exists() and sorted(rows["id"]) == list(range(len(x)))
    assert_allclose(rows["x2"], reference(x)[rows["id"]], atol=1e-5)
    assert sorted(worker.split()[1] for worker in set(rows["worker"])) == ["1", "1"]


def test_the_example_embeds_a_parquet_file(isolated, minilm, tmp_path):
    pytest.importorskip("tokenizers")
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    texts = ["The cat sleeps.", "A kitten is napping.", "Interest rates rose again.", None]
    parquet.write_table(pyarrow.table({"id": range(4), "text": texts}), tmp_path / "texts.parquet")
    example = Path(__file__).parents[1] / "examples/embed_parquet.py"
    script = "import runpy; sys.argv = sys.argv[1:]; runpy.run_path(sys.argv[0], run_name='__main__')"
    python(script, example, minilm, tmp_path / "texts.parquet", tmp_path / "out", timeout=300, prefix=isolated)
    rows = sorted(parquet.read_table(tmp_path / "out").to_pylist(), key=lambda row: row["id"])
    cat, kitten, rates, _ = np.array([row["embedding"] for row in rows])
    assert [row["text"] for row in rows] == texts
    assert cat @ cat == pytest.approx(1, abs=1e-5) and cat @ kitten > 0.5 > cat @ rates
