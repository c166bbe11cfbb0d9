"""Finds the optional libraries that pip has installed, without importing them."""

import os
from dataclasses import dataclass
from importlib.machinery import PathFinder


@dataclass(frozen=True)
class Installation:
    cache: str | None
    """`None` is the user's cache folder."""
    cuda_libraries: tuple[str, ...]
    onnxruntime: str | None


def package_folders(name: str) -> list[str]:
    """Where a package is installed, whatever `sys.modules` holds under its name."""
    spec = PathFinder.find_spec(name)
    return list(spec.submodule_search_locations or []) if spec else []


def find() -> Installation:
    named_cuda = os.environ.get("PLACEWISE_CUDA_LIBRARIES")
    ort_folders = [os.path.join(folder, "capi") for folder in package_folders("onnxruntime")]
    return Installation(
        cache=os.environ.get("PLACEWISE_CACHE") or None,
        cuda_libraries=(named_cuda,) if named_cuda else tuple(package_folders("nvidia")),
        onnxruntime=os.environ.get("PLACEWISE_ORT_LIBRARY") or next(filter(os.path.isdir, ort_folders), None),
    )
