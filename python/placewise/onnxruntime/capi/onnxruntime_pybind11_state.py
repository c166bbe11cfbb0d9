"""ONNX Runtime's exceptions. Each is a `placewise.Error` too."""

from ... import _errors


class Fail(_errors.Error, RuntimeError):
    """A call failed, or was terminated."""


class InvalidArgument(_errors.InputError):
    """An input, an output's name or an option is wrong."""


class NoSuchFile(_errors.ModelNotFoundError):
    """The model's file does not exist."""


class InvalidProtobuf(_errors.ProgramError):
    """The model cannot be loaded."""


class InvalidGraph(InvalidProtobuf):
    """The same. What is raised is this class, so that either may be caught."""


class NotImplemented(_errors.OptionsError):
    """An option would change results, and placewise cannot honour it."""


class RuntimeException(Fail):
    """The device of a call failed. What is raised is `EPFail`."""


class EPFail(RuntimeException):
    """The device of a call failed."""


def unsupported(what: str, why: str) -> NotImplemented:
    return NotImplemented(f"placewise does not support {what}: {why}")


def translated(error: _errors.Error) -> _errors.Error:
    """The exception that ONNX Runtime would raise in this one's place."""
    if type(error).__module__ == __name__:
        return error
    counterparts: list[tuple[type[_errors.Error], type[_errors.Error]]] = [
        (_errors.ModelNotFoundError, NoSuchFile),
        (_errors.ProgramError, InvalidGraph),
        (_errors.InputError, InvalidArgument),
        (_errors.OptionsError, InvalidArgument),
        (_errors.DeviceFailedError, EPFail),
    ]
    return next((theirs for ours, theirs in counterparts if isinstance(error, ours)), Fail)(str(error))
