"""Threads, signals, pickles, forks and the command."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FIXTURES, X, counting, foreign, layers, python, save

import placewise


def test_eight_threads_share_a_model():
    proto, reference = layers(3, 128)
    model = placewise.load(proto)

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(100):
            x = random.normal(size=(random.choice([1, 7, 64, 300]), 128)).astype(np.float32)
            assert_allclose(model(x)[0], reference(x), atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(8)))) == 8


def test_a_million_calls_leave_memory_flat(affine):
    growth = python(
        """
        import resource, numpy as np, placewise
        from support import X
        model, scale = placewise.load(sys.argv[1]), np.array(2, np.float32)
        def peak_after(calls):
            for _ in range(calls):
                model(x=X, scale=scale)
            for _ in range(calls // 50):
                np.from_dlpack(model.run({"x": X, "scale": 2}, keep=True)[0])
                try:
                    model(x=X)
                except placewise.InputError:
                    pass
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = peak_after(50_000)
        print(peak_after(1_000_000) - before)
        """,
        affine,
    )
    assert int(growth) < 1000, "KiB"


def test_ctrl_c_ends_a_call():
    model = placewise.load(counting())
    # A shell's background jobs start with SIGINT ignored, and Python then installs no handler.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(2**60, 0)
    signal.signal(signal.SIGINT, previous)
    assert model(3, 0)[0] == 3


def test_a_handler_that_raises_nothing_lets_the_call_go_on():
    model, seen = placewise.load(counting()), []
    previous = signal.signal(signal.SIGUSR1, lambda *_: seen.append(model(2, 0)[0]))
    threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    with pytest.raises(placewise.DeadlineExceededError):
        model.run({"trips": 2**60, "x": 0}, timeout=0.5)
    signal.signal(signal.SIGUSR1, previous)
    assert seen == [2]


def test_a_pickle_holds_the_model_and_its_options(affine):
    model = placewise.load(affine, outputs=["total"], device="cpu")
    stored, outputs = pickle.dumps(model), pickle.loads(pickle.dumps(model(X, 1)))
    affine.write_bytes(b"another file")
    assert dict(pickle.loads(stored)(X, 1)).keys() == {"total"}
    assert_array_equal(pickle.loads(stored)(X, 1)["total"], outputs["total"])
    with pytest.raises(pickle.PicklingError, match="has changed"):
        pickle.dumps(model)


def test_a_pickle_finds_external_weights_from_another_folder(tmp_path, monkeypatch):
    proto, reference = layers(1, 64)
    save(proto, tmp_path / "model.onnx", save_as_external_data=True)
    monkeypatch.chdir(tmp_path)
    stored, x = pickle.dumps(placewise.load("model.onnx")), np.ones((1, 64), np.float32)
    monkeypatch.chdir("/")
    assert_allclose(pickle.loads(stored)(x)[0], reference(x), atol=1e-5)


def test_forked_children_work_while_the_parent_is_calling():
    printed = python("""
        import os, threading, numpy as np, placewise, placewise.onnxruntime as ort
        from support import layers
        proto, reference = layers(3, 256)
        model, session = placewise.load(proto, device="cpu"), ort.InferenceSession(proto, None, ["CPUExecutionProvider"])
        x = np.ones((256, 256), np.float32)
        expected, held, kept = reference(x), model(x), placewise.Tensor(x)
        def call_for_ever():
            while True:
                model(x[: np.random.randint(1, 256)])
        threading.Thread(target=call_for_ever, daemon=True).start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                results = [held[0], model(x)[0], model(kept)[0], session.run(None, {"x0": x})[0]]
                is_right = all(np.allclose(result, expected, atol=1e-5) for result in results)
                del model, session, held, kept, results
                os._exit(0 if is_right else 1)
            print(os.waitpid(child, 0)[1], end="")
        """)
    assert printed == "0" * 20


def test_a_forked_child_runs_an_operator_that_we_lack():
    pytest.importorskip("onnxruntime")
    printed = python("""
        import os, numpy as np, placewise
        from support import foreign
        model, x = placewise.load(foreign(), device="cpu"), np.full(1_000_000, -2, np.float32)
        model(x)
        if os.fork() == 0:
            print(int(model(x)[0].sum()))
        else:
            sys.exit(os.wait()[1])
        """)
    assert printed == "1000000"


def test_engines_share_their_threads():
    threads = python("""
        import glob, numpy as np, placewise
        from support import layers
        proto, x = layers(2, 512)[0], np.ones((2048, 512), np.float32)
        options = [{"threads": 4}, {"threads": 3}, {"threads": 4, "frozen": True}, {"threads": 2, "tf32": True}]
        models = [placewise.load(proto, device="cpu", **each) for each in options]
        results = [model(x) for model in models]
        names = [open(path).read().strip() for path in glob.glob("/proc/self/task/*/comm")]
        print(*sorted(name for name in names if name.removeprefix("placewise-").isdecimal()))
        """)
    assert threads == "placewise-0 placewise-1 placewise-2"


def command(*words):
    program = shutil.which("placewise", path=sysconfig.get_path("scripts"))
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True, check=False)


def test_the_command_is_installed():
    assert json.loads(command("plan", FIXTURES / "mlp.onnx", "--dim", "batch=4").stdout)["steps"]
    assert command("--version").stdout.split() == ["placewise", placewise.__version__]
    refused = command("run", "absent.onnx")
    assert refused.returncode == 2 and "absent.onnx" in refused.stderr


def test_the_command_finds_onnxruntime(tmp_path):
    pytest.importorskip("onnxruntime")
    done = command("run", save(foreign(), tmp_path / "model.onnx"), "--dim", "n=3", "--device", "cpu")
    assert done.returncode == 0 and "ort:cpu" in done.stdout, done.stderr
