"""Makes a result of what a function returned. Data goes whole, and nothing is passed off as its repr."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set, ValuesView
from typing import Any

import pydantic_core

from ._endpoint import MAX_MESSAGE_BYTES
from ._errors import ToolError, encodable
from .v1 import sidecar_pb2 as pb


def success(value: Any) -> pb.HostedResult:
    if value is None or isinstance(value, str):
        result = pb.HostedResult(text=encodable(value or ""))
    elif isinstance(value, pb.ContentPart):
        result = pb.HostedResult(content=[value])
    else:
        try:
            data = pydantic_core.to_json(
                _named(value), by_alias=False, inf_nan_mode="strings", fallback=_plain
            )
        except Exception as error:
            why = f"it ran, but the {type(value).__name__} that it returned has no JSON form: {error}"
            return pb.HostedResult(error=ToolError(why, code="output_not_encodable").proto, applied=True)
        result = pb.HostedResult(output_json=data.decode())
    if (size := result.ByteSize()) > MAX_MESSAGE_BYTES - 1024:
        # Sending it would end the stream, and with it every other call.
        why = f"it ran, but its output has {size} bytes and the limit is 32 MiB."
        too_large = ToolError(why, category="resource_exhausted", code="output_too_large")
        return pb.HostedResult(error=too_large.proto, applied=True)
    return result


def _named(value: Any) -> Any:
    """Keep the names of rows that are named tuples, which pydantic would write as lists."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if type(value) is dict:
        return {key: _named(member) for key, member in value.items()}
    return [_named(item) for item in value] if type(value) in (list, tuple) else value


def _plain(value: Any) -> Any:
    """Know tables, arrays and rows by their methods, so that no library need be imported."""
    if hasattr(value, "notna") and hasattr(value, "index"):
        return _table(value)
    if getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M"):
        value = value.astype(str)  # Else NumPy gives a time as a count of nanoseconds.
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    for method in ("to_dicts", "to_pylist", "tolist", "to_list", "_asdict"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Mapping) or (hasattr(value, "keys") and hasattr(value, "__getitem__")):
        keys = list(value.keys())
        return dict(value) if len(set(keys)) == len(keys) else list(map(list, zip(keys, value, strict=True)))
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not data")


def _table(table: Any) -> Any:
    """A DataFrame or Series of pandas, with its index unless that only counts the rows."""
    counted = table.index.name is None and list(table.index) == list(range(len(table)))
    if table.ndim == 1 and not counted and table.index.is_unique:
        return table.astype(object).where(table.notna(), None).to_dict()
    table = table if counted else table.reset_index(allow_duplicates=True)
    table = table.astype(object).where(table.notna(), None)
    if table.ndim == 1:
        return table.tolist()
    return table.to_dict("records") if table.columns.is_unique else table.to_dict("split", index=False)
