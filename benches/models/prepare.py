#!/usr/bin/env python3
"""Download or export the models into FOLDER, each with the calls that compare.py makes.

Needs: huggingface_hub, onnx, onnxruntime, tokenizers, torch, transformers.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import conformer
from cases import Arrays, Case, Rules

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The ferry leaves at dawn.",
    "A placement planner prices every copy between the host and the device before it moves a single byte.",
    "Why is the sky blue?",
    "She planted tomatoes, basil and two rows of beans along the south wall, where the frost comes last.",
    "Café owners in Zürich open early.",
    "No.",
    "The committee met on Tuesday to review the budget, and postponed its vote until the audit is complete.",
    "Rain is expected over the weekend.",
]
PHONEMES = "ðə fˈɛɹi lˈiːvz æt dˈɔːn, ænd ðə hˈɑːɹbɚ ɪz stˈɪl kwˈaɪət."
DECODED_TOKENS, CHUNKS, BATCHES = 20, 100, 500


class Exported(torch.nn.Module):
    """A model seen through a function of plain tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def export(
    model: torch.nn.Module, path: Path, inputs: Arrays, outputs: list[str], axes: dict[str, dict[int, str]]
) -> None:
    examples = tuple(torch.from_numpy(array) for array in inputs.values())
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            examples,
            str(path),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def noise(*shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def padded_batches() -> list[Arrays]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    batches = [tokenizer.encode_batch(batch) for batch in (SENTENCES, SENTENCES[:3], SENTENCES[4:5])]
    return [
        {name: np.array([getattr(row, field) for row in batch], np.int64) for name, field in fields.items()}
        for batch in batches
    ]


def minilm(path: Path) -> Case:
    shutil.copy(hf_hub_download(MINILM, "onnx/model.onnx"), path)
    return Case(padded_batches())


def minilm_varied(path: Path) -> Case:
    """Padded batches of 1 to 8 rows and 4 to 128 tokens, so nearly every call has a new shape."""
    shutil.copy(hf_hub_download(MINILM, "onnx/model.onnx"), path)
    generator = np.random.default_rng(0)
    calls: list[Arrays] = []
    for rows, tokens in generator.integers((1, 4), (8, 128), (BATCHES, 2), endpoint=True):
        mask = np.arange(tokens) < generator.integers(1, tokens, (rows, 1), endpoint=True)
        ids = generator.integers(1000, 30000, mask.shape) * mask
        calls.append({"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids})
    return Case(calls)


def minilm_int8(path: Path) -> Case:
    shutil.copy(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), path)
    return Case(padded_batches(), Rules(most_error=None, least_cosine=0.99))


def classifier(path: Path, name: str) -> Case:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    inputs = {"pixel_values": noise(1, 3, 224, 224)}
    export(Exported(model, lambda m, x: m(x).logits), path, inputs, ["logits"], {"pixel_values": {0: "batch"}})
    return Case([inputs])


def whisper_encoder(path: Path) -> Case:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": noise(1, 80, 3000) / 2}
    export(Exported(model, lambda m, x: m(x).last_hidden_state), path, inputs, ["last_hidden_state"], {})
    return Case([inputs], Rules(most_error=1e-3))


def decode_step(model: Any, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    logits = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1).logits
    layers: list[Any] = list(cache.layers)
    return logits, *(part for layer in layers for part in (layer.keys, layer.values))


def gpt2(path: Path) -> Case:
    """Each call is given the token that ONNX Runtime found likeliest, so equal logits mean equal greedy decoding."""
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    state = {
        f"past_{part}_{n}": f"present_{part}_{n}" for n in range(model.config.n_layer) for part in ("key", "value")
    }

    def tokens(ids: list[int], past: int) -> Arrays:
        end = past + len(ids)
        rows = {"input_ids": ids, "attention_mask": [1] * end, "position_ids": range(past, end)}
        return {name: np.array([row], np.int64) for name, row in rows.items()}

    def caches(length: int) -> Arrays:
        return {name: np.zeros((1, model.config.n_head, length, 64), np.float32) for name in state}

    axes = {"input_ids": {1: "tokens"}, "attention_mask": {1: "all_tokens"}, "position_ids": {1: "tokens"}}
    axes |= {name: {2: "past_tokens"} for name in state}
    export(Exported(model, decode_step), path, tokens([1, 2, 3], 2) | caches(2), ["logits", *state.values()], axes)
    ids = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).encode("The ferry leaves at dawn, and").ids
    session, calls, past = onnxruntime.InferenceSession(path), [], caches(0)
    for _ in range(DECODED_TOKENS):
        calls.append(tokens(ids, past["past_key_0"].shape[2]))
        logits, *present = session.run(None, calls[-1] | past)
        ids, past = [int(logits.argmax())], dict(zip(state, present, strict=True))
    calls[0] |= caches(0)
    return Case(calls, Rules(state))


def piper(path: Path) -> Case:
    repository, file = PIPER
    shutil.copy(hf_hub_download(repository, file), path)
    codes = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_text(encoding="utf-8"))["phoneme_id_map"]
    ids = [code for phoneme in f"^{PHONEMES}" for code in codes[phoneme] + codes["_"]] + codes["$"]
    without_noise = np.array([0, 1, 0], np.float32)
    inputs: Arrays = {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": without_noise,
    }
    return Case([inputs], Rules(most_error=1e-3))


def streaming_conformer(path: Path) -> Case:
    torch.manual_seed(0)
    first = {name: np.zeros(shape, np.float32) for name, shape in conformer.state_shapes().items()}
    state = {name: f"next_{name}" for name in first}
    calls: list[Arrays] = [{"chunk": chunk} for chunk in noise(CHUNKS, 1, conformer.CHUNK, conformer.FEATURES)]
    calls[0] |= first
    export(conformer.Recognizer(), path, calls[0], ["letters", *state.values()], {})
    return Case(calls, Rules(state, most_error=1e-3))


MODELS: dict[str, Callable[[Path], Case]] = {
    "minilm": minilm,
    "minilm_varied": minilm_varied,
    "minilm_int8": minilm_int8,
    "resnet50": lambda path: classifier(path, "microsoft/resnet-50"),
    "gpt2": gpt2,
    "piper": piper,
    "conformer": streaming_conformer,
    "whisper_encoder": whisper_encoder,
    "vit_base": lambda path: classifier(path, "google/vit-base-patch16-224"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    for name in options.models:
        folder = options.folder / name
        if not (folder / "rules.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            MODELS[name](folder / "model.onnx").save(folder)
        print(f"{name} is in {folder}", flush=True)


if __name__ == "__main__":
    main()
