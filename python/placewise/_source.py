"""Where a model came from, so that another process can load it too."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._errors import ModelNotFoundError, OptionsError, ProgramError

ModelLike = str | os.PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class Source:
    """A file, or the content of one. Its pickle holds the content, and reads external weights from beside the file."""

    path: Path | None = None
    content: bytes | None = None
    stamp: tuple[int, int] | None = None
    """The file's size and time of change when it was loaded."""

    @staticmethod
    def of(model: ModelLike) -> "Source":
        if isinstance(model, bytes | bytearray | memoryview):
            return Source(content=bytes(model))
        if hasattr(model, "SerializeToString"):
            return Source(content=model.SerializeToString())
        if not isinstance(model, str | os.PathLike):
            raise ProgramError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        path = Path(model).absolute()
        if not (stamp := _stamp(path)):
            raise ModelNotFoundError(f"{model}: there is no such file")
        return Source(path=path, stamp=stamp)

    @property
    def name(self) -> str:
        return self.path.name if self.path else "model"

    def load(self, engine: _native.Engine, is_mapped: bool) -> _native.Program:
        if self.path:
            return engine.load(self.path, is_mapped)
        return engine.load_bytes(self.content or b"")

    def check_can_be_mapped(self) -> None:
        if not self.path:
            raise OptionsError("map_weights needs the path of a model")

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.path:
            return Source, (None, self.content)
        if _stamp(self.path) != self.stamp:
            raise pickle.PicklingError(f"{self.path} has changed or gone since the model was loaded from it")
        return _restore, (str(self.path), self.path.read_bytes())


def _stamp(path: Path) -> tuple[int, int] | None:
    if not os.path.exists(path):
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _restore(name: str, content: bytes) -> Source:
    path = Path(name)
    if os.path.isfile(path) and os.access(path, os.R_OK) and path.read_bytes() == content:
        return Source.of(path)
    return Source(content=content)
