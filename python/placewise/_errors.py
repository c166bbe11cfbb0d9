"""Exceptions and warnings. Each message names the place and the cause."""

import inspect
import os
import warnings


class Error(Exception):
    """The base of placewise's exceptions."""


class ProgramError(Error, ValueError):
    """The model cannot be read, contradicts itself, or uses an operator that nothing can run."""


class ModelNotFoundError(ProgramError, FileNotFoundError):
    """The model's file does not exist."""


class InputError(Error, ValueError):
    """An input is missing, unknown, of the wrong type or shape, or holds an index that is out of range."""


class OptionsError(Error, ValueError):
    """An option is wrong, such as an unknown device or a pin that matches nothing."""


class FormatError(Error, ValueError):
    """A problem, plan, session or profile is not valid."""


class NoPlanError(Error):
    """No placement keeps within the limits and pins, or none was found in time."""


class DeviceMissingError(Error, RuntimeError):
    """A device that was required is not there."""


class DeviceFailedError(Error, RuntimeError):
    """A device or a kernel failed, and nothing else could or was allowed to take over."""


class OutOfMemoryError(Error, MemoryError):
    """There is not enough memory, or a memory limit would be passed."""


class ValueLostError(Error, RuntimeError):
    """A tensor's only copy is on a device that is lost, or that belongs to the parent of this process."""


class CancelledError(Error):
    """The call's `Cancellation` was given."""


class DeadlineExceededError(Error, TimeoutError):
    """The call's timeout passed."""


class PlacewiseWarning(RuntimeWarning):
    """Something went otherwise than was asked or planned, though the results are right."""


def warn(message: str) -> None:
    """Issues a warning at the nearest caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PlacewiseWarning, stacklevel=level)
