"""The `placewise` command."""

import os
import signal
import sys

from . import _installation, _native


def main() -> None:
    found = _installation.find()
    if found.cuda_libraries:
        os.environ.setdefault("PLACEWISE_CUDA_LIBRARIES", found.cuda_libraries[0])
    if found.onnxruntime:
        os.environ.setdefault("PLACEWISE_ORT_FALLBACK", found.onnxruntime)
    # Python's handler would only run once the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(["placewise", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
