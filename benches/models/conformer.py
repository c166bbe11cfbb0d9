"""A small streaming Conformer with an LSTM decoder, whose caches are inputs and outputs."""

import torch
from torch import Tensor, nn

FEATURES, CHUNK, WIDTH, HEADS, BLOCKS, CONTEXT, KERNEL, LETTERS = 80, 32, 144, 4, 4, 64, 15, 128


def feed_forward() -> nn.Module:
    return nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Linear(4 * WIDTH, WIDTH))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = feed_forward(), feed_forward()
        self.attention_norm, self.convolution_norm, self.norm = (nn.LayerNorm(WIDTH) for _ in range(3))
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gate = nn.Sequential(nn.Conv1d(WIDTH, 2 * WIDTH, 1), nn.GLU(dim=1))
        self.convolve = nn.Sequential(
            nn.Conv1d(WIDTH, WIDTH, KERNEL, groups=WIDTH), nn.BatchNorm1d(WIDTH), nn.SiLU(), nn.Conv1d(WIDTH, WIDTH, 1)
        )

    def attend(self, frames: Tensor, context: Tensor) -> Tensor:
        query, key, value = (
            x.reshape(1, -1, HEADS, WIDTH // HEADS).transpose(1, 2)
            for x in (self.query(frames), self.key(context), self.value(context))
        )
        mixed = nn.functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.mix(mixed.transpose(1, 2).reshape(1, -1, WIDTH))
        return result

    def forward(self, x: Tensor, context: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x + self.first(x) / 2
        frames = self.attention_norm(x)
        context = torch.cat([context, frames], dim=1)
        x = x + self.attend(frames, context)
        history = torch.cat([history, self.gate(self.convolution_norm(x).transpose(1, 2))], dim=2)
        x = x + self.convolve(history).transpose(1, 2)
        return self.norm(x + self.last(x) / 2), context[:, -CONTEXT:], history[:, :, 1 - KERNEL :]


class Recognizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.subsample = nn.Sequential(nn.Conv2d(1, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU())
        self.project = nn.Linear(32 * FEATURES // 4, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.decoder = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.letters = nn.Linear(WIDTH, LETTERS)

    def forward(self, chunk: Tensor, hidden: Tensor, memory: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        x = self.project(self.subsample(chunk.unsqueeze(1)).transpose(1, 2).flatten(2))
        updated: list[Tensor] = []
        for block, context, history in zip(self.blocks, caches[::2], caches[1::2], strict=True):
            x, context, history = block(x, context, history)
            updated += [context, history]
        x, (hidden, memory) = self.decoder(x, (hidden, memory))
        return self.letters(x), hidden, memory, *updated


def state_shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"hidden": (1, 1, WIDTH), "memory": (1, 1, WIDTH)}
    for block in range(BLOCKS):
        shapes |= {f"context_{block}": (1, CONTEXT, WIDTH), f"history_{block}": (1, WIDTH, KERNEL - 1)}
    return shapes
