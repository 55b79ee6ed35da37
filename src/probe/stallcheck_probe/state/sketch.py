"""Boils tensors down to a few numbers that can be compared within a tolerance: `Field` in `src/recording/audit.rs`."""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from .. import batches, pytorch

_MAX_FIELDS = 24
_MAX_DEPTH = 6
_MAX_PARTS = 64
_VALUES_IN_A_PART = 12
_TEXTS = 64
# A prime, so that no row or channel lines up with the weights of the checksum.
_PERIOD = 4099
# JSON has no NaN or infinity.
NOT_FINITE = 1.25e30


def fields(batch: object) -> list[dict[str, Any]]:
    """Those beyond the first few are joined into one."""
    leaves = list(_leaves("", batch, 0))
    rest = [leaf for _, leaf in leaves[_MAX_FIELDS:]]
    tensors = [flat(each) for each in rest if batches.is_tensor(each)]
    texts = [text for each in rest if isinstance(each, list) for text in each]
    joined = [("the other arrays", sys.modules["torch"].cat(tensors))] if tensors else []
    return [
        field(name, leaf) for name, leaf in [*leaves[:_MAX_FIELDS], *joined, *[("the other text", texts)] * bool(texts)]
    ]


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Each is a tensor, or a list of strings."""
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    if batches.is_tensor(value):
        yield name, value.to_padded_tensor(0) if value.is_nested else value
    elif numpy and (batches.is_array(value) or hasattr(type(value), "getbands") or hasattr(type(value), "to_numpy")):
        array = numpy.asarray(value)
        if array.dtype.kind in "biuf":
            yield name, torch.from_numpy(array.astype("float64" if array.dtype.kind == "f" else "int64"))
        else:
            yield name, list(map(str, array.ravel().tolist()))
    elif isinstance(value, (list, tuple)) and value and all(isinstance(each, (int, float)) for each in value):
        yield name, torch.tensor([float(each) for each in value], dtype=torch.float64)
    elif isinstance(value, (int, float)):
        yield name, torch.tensor(float(value), dtype=torch.float64)
    elif isinstance(value, (list, tuple)) and value and all(map(_is_text, value)):
        yield name, list(map(str, value))
    elif _is_text(value):
        yield name, [str(value)]
    elif depth < _MAX_DEPTH and isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _leaves(f"{name}[{index}]", item, depth + 1)
    elif depth < _MAX_DEPTH and not isinstance(value, (type, type(sys))):
        is_mapping = isinstance(value, Mapping)
        for key, item in (value if is_mapping else batches.attributes(value)).items():
            yield from _leaves(f"{name}[{key!r}]" if is_mapping else f"{name}.{key}", item, depth + 1)


def _is_text(value: object) -> bool:
    return isinstance(value, (str, bytes)) or hasattr(type(value), "__fspath__")


def plain(tensor: pytorch.Tensor) -> Any:
    """This process's own values, as an ordinary dense tensor."""
    torch = sys.modules["torch"]
    tensor = getattr(tensor, "_local_tensor", tensor).detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).as_subclass(torch.Tensor)


def flat(tensor: pytorch.Tensor) -> Any:
    return plain(tensor).cpu().double().reshape(-1).nan_to_num(NOT_FINITE, NOT_FINITE, -NOT_FINITE)


def field(name: str, leaf: Any) -> dict[str, Any]:
    if isinstance(leaf, list):
        tail = [f"{len(leaf) - _TEXTS} more, checksum {_crc(''.join(leaf[_TEXTS:]))}"] * (len(leaf) > _TEXTS)
        texts = [each if len(each) <= 200 else f"{each[:180]}... {_crc(each)}" for each in leaf[:_TEXTS]]
        return {"name": name, "shape": [len(leaf)], "dtype": "text", "texts": texts + tail}
    values, shape = flat(leaf), list(plain(leaf).shape)
    rows = max(shape[0], 1) if shape else 1
    size = max(len(values) // rows * -(-rows // _MAX_PARTS), 1)
    parts = [_part(values[start : start + size], start) for start in range(0, len(values), size)]
    return {"name": name, "shape": shape, "dtype": str(leaf.dtype).removeprefix("torch."), "parts": parts}


def _crc(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _part(values: Any, start: int) -> dict[str, Any]:
    stride = _stride(len(values), _VALUES_IN_A_PART)
    return {
        "start": start,
        "stride": stride,
        "values": values[::stride].tolist(),
        "checksum": _checksum(values),
        "norm": float(values.norm()),
    }


def _stride(length: int, count: int) -> int:
    """Odd, so that the values do not all come from one column."""
    return -(-length // count) | 1


def some_values(tensor: pytorch.Tensor, count: int) -> Any:
    values = plain(tensor).reshape(-1)
    return flat(values[:: _stride(len(values), count)])


def row_checksums(tensor: pytorch.Tensor) -> list[float]:
    return [_checksum(row) for row in flat(tensor).view(len(tensor), -1)] if tensor.dim() and tensor.numel() else []


def _checksum(values: Any) -> float:
    whole = len(values) - len(values) % _PERIOD
    weights = _weights()
    return float((values[:whole].view(-1, _PERIOD) @ weights).sum() + values[whole:] @ weights[: len(values) - whole])


@functools.cache
def _weights() -> Any:
    """Of either sign and of a size near 1, so that moving a value changes the checksum."""
    torch = sys.modules["torch"]
    drawn = torch.rand(_PERIOD, generator=torch.Generator().manual_seed(0), dtype=torch.float64, device="cpu") * 2 - 1
    return drawn + drawn.sign() / 2


def leaves(batch: object) -> list[tuple[str, Any]]:
    return list(_leaves("", batch, 0))[:_MAX_FIELDS]
