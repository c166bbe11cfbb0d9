"""Plans, and the accounts of them."""

import html
import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._errors import FormatError

Document = Mapping[str, Any] | str | bytes | os.PathLike[str]
"""A JSON document: parsed, as text, or as a `pathlib.Path` to its file."""


def json_of(document: Document) -> bytes:
    if isinstance(document, Plan):
        document = document.to_json()
    if isinstance(document, os.PathLike):
        return Path(document).read_bytes()
    if isinstance(document, bytes):
        return document
    try:
        text = document if isinstance(document, str) else json.dumps(document, default=_plain, allow_nan=False)
        return text.encode()
    except (TypeError, ValueError) as error:
        raise FormatError(f"the document is not JSON: {error}") from error


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


class Plan(Mapping[str, Any]):
    """A checked placement, with the problem that it solves. It maps the fields of its JSON, such as `steps`."""

    def __init__(self, document: "Document | _native.Plan") -> None:
        """Reads a plan that this or an earlier release wrote, and checks it."""
        self._plan = document if isinstance(document, _native.Plan) else _native.Plan(json_of(document))

    @cached_property
    def _fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(self.to_json())
        return fields

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def to_json(self) -> str:
        """The plan as `placewise plan` writes it."""
        return self._plan.to_json()

    def explain(self, title: str = "plan") -> "Explanation":
        """Why each region runs where it does."""
        return Explanation(self, title)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.to_json(),)

    def __repr__(self) -> str:
        devices = ", ".join(sorted({step["device"] for step in self["steps"]}))
        return f"<placewise.Plan: {len(self['steps'])} steps on {devices}, predicted at {self['predicted_ns']} ns>"


class Explanation:
    """Why a plan is as it is. It shows as text in a terminal, and as a page in a notebook."""

    def __init__(self, plan: Plan, title: str) -> None:
        self.plan = plan
        self._title = title

    def __str__(self) -> str:
        return self.plan._plan.text()

    __repr__ = __str__

    def region(self, name: str) -> str:
        """Every candidate of the region or operator with this name, and why it won or lost."""
        return self.plan._plan.region(name)

    def to_html(self) -> str:
        """A page that needs no other file."""
        return self.plan._plan.html(self._title)

    def _repr_html_(self) -> str:
        # A frame keeps the page's scripts and styles apart from the notebook's.
        style = "width: 100%; height: 48em; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'
