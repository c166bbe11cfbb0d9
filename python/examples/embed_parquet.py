#!/usr/bin/env python3
"""Embeds a column of a Parquet file with MiniLM, on Ray Data.

MODEL is a folder with `tokenizer.json` and `onnx/model.onnx` of Xenova/all-MiniLM-L6-v2, which every node can read.
Without --address it starts Ray on this machine. Needs: placewise[ray] tokenizers.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from tokenizers import Tokenizer

from placewise.ray import Predictor

Batch = dict[str, NDArray[Any]]


class Embedder:
    def __init__(self, model: Path, column: str) -> None:
        self.column = column
        self.predictor = Predictor(model / "onnx/model.onnx")
        self.tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        self.tokenizer.enable_padding(pad_to_multiple_of=16)
        self.tokenizer.enable_truncation(256)

    def __call__(self, batch: Batch) -> Batch:
        encodings = self.tokenizer.encode_batch([text or "" for text in batch[self.column]])
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        tokens = self.predictor({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        summed = (tokens["last_hidden_state"] * mask[..., None].astype(np.float32)).sum(axis=1)
        return batch | {"embedding": summed / np.linalg.norm(summed, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", help="a Parquet file, or a folder of them")
    parser.add_argument("target", help="the folder that gets the rows, each with its `embedding`")
    parser.add_argument("--column", default="text")
    parser.add_argument("--address", default="local", help="of a Ray cluster")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--gpus", type=float, default=0, help="for each worker")
    options = parser.parse_args()

    ray.init(options.address, include_dashboard=False)
    embedded = ray.data.read_parquet(options.source).map_batches(
        Embedder,
        fn_constructor_args=[options.model.absolute(), options.column],
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        batch_size=64,
        num_cpus=options.cpus,
        num_gpus=options.gpus,
    )
    embedded.write_parquet(options.target)


if __name__ == "__main__":
    main()
