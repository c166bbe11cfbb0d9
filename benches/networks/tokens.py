#!/usr/bin/env python3
"""Time generating tokens with a 4-bit SmolLM2-135M on the CPU: placewise, ONNX Runtime and llama.cpp.

MODEL comes from `python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu`.
llama.cpp gets a Q4_0 file of the same sizes, with random weights. Each time is the mean of 64 tokens after a prompt
of 340, at lengths not met before, and the best of three turns. Needs: gguf onnxruntime placewise.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnxruntime

import placewise.onnxruntime

LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, HEAD_WIDTH, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152
PROMPT, TOKENS, TURNS = 340, 64, 3


def onnx_seconds(runtime: Any, model: Path) -> float:
    session = runtime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    past = [port.name for port in session.get_inputs() if port.name.startswith("past_key_values")]
    empty = runtime.OrtValue.ortvalue_from_numpy(np.zeros((1, KEY_HEADS, 0, HEAD_WIDTH), np.float32))
    cache, length, began = [empty] * len(past), 0, 0.0
    # The first of the single tokens is a warm-up.
    for step, count in enumerate([PROMPT] + [1] * (TOKENS + 1)):
        if step == 2:
            began = time.perf_counter()
        binding, length = session.io_binding(), length + count
        binding.bind_cpu_input("input_ids", np.full((1, count), 7, np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
        binding.bind_output("logits")
        for name, value in zip(past, cache, strict=True):
            binding.bind_ortvalue_input(name, value)
            binding.bind_output(name.replace("past_key_values", "present"))
        session.run_with_iobinding(binding)
        _, *cache = binding.get_outputs()
    return (time.perf_counter() - began) / TOKENS


def write_gguf(path: Path) -> None:
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(8192)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    keys = KEY_HEADS * HEAD_WIDTH
    layer = {"attn_q": (WIDTH, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH), "attn_output": (WIDTH, WIDTH)}
    layer |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    matrices = {f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()}
    for name, shape in (matrices | {"token_embd": (VOCABULARY, WIDTH)}).items():
        kind, elements = gguf.GGMLQuantizationType.Q4_0, random.normal(0, 0.02, shape).astype(np.float32)
        writer.add_tensor(f"{name}.weight", gguf.quantize(elements, kind), raw_dtype=kind)
    for name in ["output"] + [f"blk.{index}.{part}" for index in range(LAYERS) for part in ("attn", "ffn")]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_seconds(program: str, model: Path) -> float:
    sizes = f"-p 0 -n {TOKENS} -d {PROMPT} -r 1 -t {os.cpu_count()} -ngl 0 -o json"
    report = subprocess.run([program, "-m", model, *sizes.split()], capture_output=True, check=True).stdout
    return 1 / float(json.loads(report)[0]["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-bench", default="llama-bench")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(converted := Path(folder, "model.gguf"))
        turns = [
            [onnx_seconds(runtime, options.model) for runtime in (placewise.onnxruntime, onnxruntime)]
            + [llama_seconds(options.llama_bench, converted)]
            for _ in range(TURNS)
        ]
    best = np.min(turns, axis=0)
    for name, seconds in zip(["placewise", "onnxruntime", "llama.cpp"], best, strict=True):
        print(f"{name:12} {1e3 * seconds:6.2f} ms a token; placewise takes {best[0] / seconds:.2f} x")


if __name__ == "__main__":
    main()
