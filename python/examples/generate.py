#!/usr/bin/env python3
"""Answers a question with an ONNX export of SmolLM2-135M-Instruct, one token a call.

MODEL is an export by optimum or by ONNX Runtime GenAI's builder, with `tokenizer.json` beside it or one folder up.
Needs: placewise tokenizers.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import placewise

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
HEAD_WIDTH = 64


def sample(logits: NDArray[Any], temperature: float, random: np.random.Generator) -> int:
    """The largest logit after Gumbel noise is a sample of their softmax."""
    return int(np.argmax(logits + temperature * random.gumbel(size=logits.shape)))


def generate(model: placewise.Model, prompt: list[int], temperature: float) -> Iterator[int]:
    successors, empty = {}, {}
    for port in model.inputs:
        if port.name.startswith("past_key_values") and port.shape:
            successors[port.name] = port.name.replace("past_key_values", "present")
            empty[port.name] = np.zeros((1, int(port.shape[1] or 0), 0, HEAD_WIDTH), port.dtype)
    cache, names = placewise.State(successors, empty), {port.name for port in model.inputs}
    random, tokens, length = np.random.default_rng(0), prompt, 0
    while True:
        first, length = length, length + len(tokens)
        given = {"input_ids": tokens, "attention_mask": [1] * length, "position_ids": list(range(first, length))}
        inputs = {name: np.array([given[name]], np.int64) for name in given if name in names}
        outputs = model.run(inputs, state=cache)
        tokens = [sample(np.atleast_2d(outputs["logits"][0])[-1], temperature, random)]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 always takes the likeliest token")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    files = [folder / "tokenizer.json" for folder in options.model.absolute().parents[:2]]
    if not (found := next(filter(Path.exists, files), None)):
        parser.error(f"there is no {files[0]}")
    tokenizer, model = Tokenizer.from_file(str(found)), placewise.load(options.model, device=options.device)
    prompt = tokenizer.encode(CHAT.format(options.question)).ids
    answer: list[int] = []
    began = time.perf_counter()
    for token in generate(model, prompt, options.temperature):
        if token == tokenizer.token_to_id(END) or len(answer) == options.tokens:
            break
        answer.append(token)
    print(tokenizer.decode(answer))
    print(f"{len(answer)} tokens in {time.perf_counter() - began:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
