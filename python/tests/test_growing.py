"""Caches that grow and batches that vary, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import needs_cuda, text_model

import placewise
import placewise.onnxruntime as ort

onnxruntime = pytest.importorskip("onnxruntime")
PLACES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
SIGNATURE = """(float[b, t, 64] q, float[b, t, 32] k, float[b, t, 32] v, int64[b, total] mask,
    float[b, 2, past, 16] past_k, float[b, 2, past, 16] past_v) => (float[] y, float[] keys, float[] values)
    <int64[1] one = {1}, int64 axis = {1}, int64[1] two = {2}, int64[1] last = {-1}, int64[2] middle = {1, 2},
     int64 zero = {0}, int64 step = {1}, int64[1] far = {9999999}, int64[4] heads = {0, 0, -1, 16}, int64[3] flat = {0, 0, 64},
     int64[5] groups = {1, 1, 2, 1, 1}, int64[4] joined = {0, 4, -1, 16}, float scale = {0.25}, float low = {-1e30}>"""
LENGTHS = """count = ReduceSum <keepdims = 0> (mask, one) before = Sub(count, one) ends = Cast <to = 6> (before)
    size = Shape(mask) wide = Gather(size, axis) total = Cast <to = 6> (wide)"""
SEEN = "flags = Cast <to = 9> (mask) seen = Unsqueeze(flags, middle)"


def grouped_query(attributes="", tables=""):
    return f"""{LENGTHS} y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2 {attributes}>
        (q, k, v, past_k, past_v, ends, total {tables})"""


def split(name):
    return f"{name}_split = Reshape({name}, heads) {name}_heads = Transpose <perm = [0, 2, 1, 3]> ({name}_split)"


def repeated(name):
    return f"""{name}_5 = Unsqueeze({name}, two) {name}_wide = Expand({name}_5, groups)
        {name}_all = Reshape({name}_wide, joined)"""


STEPS = {
    "grouped query": grouped_query(),
    "rotary": grouped_query(", do_rotary = 1", ", cosines, sines"),
    "window": grouped_query(", local_window_size = 20"),
    "soft cap": grouped_query(", softcap = 2.0"),
    "standard": f"""{SEEN} every = Cast <to = 9> (q) column = Slice(every, one, two, last) rows = Unsqueeze(column, one)
        any = Or(rows, seen) shown = And(any, seen)
        y, keys, values = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1> (q, k, v, shown, past_k, past_v)""",
    "multi-head": """narrow = Cast <to = 6> (mask)
        y, keys, values = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1>
        (v, k, v, "", narrow, "", past_k, past_v)""",
    "written out": f"""{split("q")} {split("k")} {split("v")}
        keys = Concat <axis = 2> (past_k, k_heads) values = Concat <axis = -2> (past_v, v_heads)
        {repeated("keys")} {repeated("values")} {SEEN}
        size = Shape(mask) total = Gather(size, axis) all = Range(zero, total, step)
        held = Shape <start = 2, end = 3> (past_k) own = Slice(all, held, far) column = Unsqueeze(own, one)
        earlier = LessOrEqual(all, column) shown = And(earlier, seen)
        turned = Transpose <perm = [0, 1, 3, 2]> (keys_all) products = MatMul(q_heads, turned) scaled = Mul(products, scale)
        scores = Where(shown, scaled, low) weights = Softmax <axis = -1> (scores) mixed = MatMul(weights, values_all)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed) y = Reshape(back, flat)""",
}


def decoder(step):
    header = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} main {SIGNATURE} {{ {step} }}")
    angles = np.arange(200, dtype=np.float32)[:, None] * 0.3 ** np.arange(8, dtype=np.float32)
    for name, table in [("cosines", np.cos(angles)), ("sines", np.sin(angles))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, name))
    return model.SerializeToString()


def draw(random, batch, past, tokens):
    feed = {name: random.normal(size=(batch, tokens, width)) for name, width in [("q", 64), ("k", 32), ("v", 32)]}
    feed = {name: array.astype(np.float32) for name, array in feed.items()}
    return feed | {"mask": np.ones((batch, past + tokens), np.int64)}


def bound_step(session, feed, cache, place):
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    for name, output, value in zip(["past_k", "past_v"], ["keys", "values"], cache, strict=True):
        binding.bind_ortvalue_input(name, value)
        binding.bind_output(output, place)
    session.run_with_iobinding(binding)
    y, *cache = binding.get_outputs()
    return y.numpy(), cache


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", STEPS)
def test_a_bound_cache_grows_with_a_plan_for_each_capacity(name, place):
    model, random = decoder(STEPS[name]), np.random.default_rng(0)
    options = ort.SessionOptions()
    options.use_deterministic_compute = True
    ours = ort.InferenceSession(model, options, [f"{place.upper()}ExecutionProvider"])
    theirs, expected = onnxruntime.InferenceSession(model), [np.zeros((1, 2, 0, 16), np.float32)] * 2
    cache = [ort.OrtValue.ortvalue_from_numpy(array, place) for array in expected]
    before = ours._functions.engine.counters()["plans_solved"]
    for tokens in [30] + [1] * 40 + [3] * 15 + [1] * 30:
        feed = draw(random, 1, expected[0].shape[2], tokens)
        y, cache = bound_step(ours, feed, cache, place)
        wanted, *expected = theirs.run(None, feed | {"past_k": expected[0], "past_v": expected[1]})
        assert_allclose(y, wanted, atol=2e-5)
    assert_allclose([value.numpy() for value in cache], expected, atol=2e-5)
    # The prompt, one token under three capacities, and three tokens under one.
    assert ours._functions.engine.counters()["plans_solved"] - before <= 6


@pytest.mark.parametrize("name", ["rotary", "written out"])
def test_a_batch_with_padded_entries_is_right(name):
    model, random = decoder(STEPS[name]), np.random.default_rng(1)
    ours, theirs = placewise.load(model, device="cpu"), onnxruntime.InferenceSession(model)
    past = {name: random.normal(size=(2, 2, 9, 16)).astype(np.float32) for name in ("past_k", "past_v")}
    state = placewise.State({"past_k": "keys", "past_v": "values"}, past)
    for length in range(9, 14):
        feed = draw(random, 2, length, 1)
        feed["mask"][1, : 2 * (length > 10)] = 0
        wanted = theirs.run(None, feed | {name: np.array(value) for name, value in state.items()})
        assert_allclose(ours.run(feed, state=state)["y"], wanted[0], atol=2e-5)


def test_an_error_has_the_callers_sizes_and_leaves_the_cache():
    model, random = placewise.load(decoder(STEPS["rotary"]), device="cpu"), np.random.default_rng(2)
    past = {name: random.normal(size=(1, 2, 199, 16)).astype(np.float32) for name in ("past_k", "past_v")}
    state = placewise.State({"past_k": "keys", "past_v": "values"}, past)
    model.run(draw(random, 1, 199, 1), state=state)
    held = np.array(state["past_k"])
    with pytest.raises(placewise.InputError, match="index 200 is out of range for an axis of size 200"):
        model.run(draw(random, 1, 200, 1), state=state)
    assert_array_equal(state["past_k"], held)


def test_a_write_through_numpy_reaches_the_next_call_and_no_earlier_cache():
    session, random = ort.InferenceSession(decoder(STEPS["grouped query"])), np.random.default_rng(3)
    caches = [[ort.OrtValue.ortvalue_from_numpy(np.ones((1, 2, 4, 16), np.float32))] * 2]
    for past in range(4, 7):
        caches.append(bound_step(session, draw(random, 1, past, 1), caches[-1], "cpu")[1])
    caches[-1][0].numpy()[:] = 7
    keys, _ = bound_step(session, draw(random, 1, 7, 1), caches[-1], "cpu")[1]
    assert (keys.numpy()[:, :, :7] == 7).all() and (caches[-2][0].numpy()[:, :, :4] == 1).all()


# Each reads `x`, which is `float[b, t, 4]`, and `ids`, which is `int64[b, t]`.
VARYING = [
    "y = ReduceMean(x, first)",
    "y = ReduceMax <keepdims = 0> (x, one)",
    "y = ReduceLogSumExp(x, one)",
    "y = ReduceL2(x, first)",
    "y = LogSoftmax <axis = 1> (x)",
    "at = ArgMin <axis = 1> (x) y = Cast <to = 1> (at)",
    "y = CumSum <reverse = 1, exclusive = 1> (x, axis)",
    "y = Gather <axis = 1> (x, end)",
    "y = Gather <axis = 1> (x, ids)",
    "y = Slice(x, minus, far, one)",
    "y = Slice(x, one, far, one)",
    "y = Slice(x, zero, minus, one)",
    "part = Slice(x, zero, one, one) y = Concat <axis = 1> (part, x, part)",
    "turned = Transpose <perm = [0, 2, 1]> (x) y = MatMul(turned, x)",
    "turned = Transpose <perm = [0, 2, 1]> (x) square = MatMul(x, turned) y = Trilu(square)",
    "size = Shape(x) ones = ConstantOfShape <value = float[1] {1}> (size) y = ReduceSum(ones, first)",
    "size = Shape(ids) count = Gather(size, axis) counted = Range(axis, count, axis) y = Cast <to = 1> (counted)",
    "y = Reshape(x, minus)",
    "y = LayerNormalization(x, gain)",
]


@pytest.mark.parametrize("nodes", VARYING)
def test_any_sequence_of_sizes_is_right(nodes):
    constants = """<int64[2] first = {0, 1}, int64[1] one = {1}, int64[1] zero = {0}, int64[1] minus = {-1},
        int64[1] far = {99}, int64 axis = {1}, int64 end = {-1}, float[4] gain = {1, 2, 3, 4}>"""
    model = text_model(f"(float[b, t, 4] x, int64[b, t] ids) => (float[] y) {constants}", nodes).SerializeToString()
    ours, theirs, random = ort.InferenceSession(model), onnxruntime.InferenceSession(model), np.random.default_rng(4)
    before = ours._functions.engine.counters()
    sizes = random.permutation([(batch, tokens) for batch in range(1, 5) for tokens in range(1, 31)])
    for batch, tokens in sizes:
        feed = {"x": random.normal(size=(batch, tokens, 4)).astype(np.float32)}
        feed["ids"] = random.integers(-tokens, tokens, (batch, tokens))
        assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], atol=2e-5, strict=True)
    after = ours._functions.engine.counters()
    plans = sum(after[name] - before[name] for name in ("plans_solved", "plans_widened"))
    assert (plans < len(sizes) / 2) != ("Reshape" in nodes)
