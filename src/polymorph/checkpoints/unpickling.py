"""Reading tensors out of pickles without running anything in them.

Whatever a pickle names is replaced by an inert record, except the few things that rebuild tensors
and containers, which are rebuilt here. Torch's own loader is not used, even for storages: it
allocates what a file claims before it checks what the file holds.
"""

import io
import pickle
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np
import torch
from torch import Tensor

MAX_OPERATIONS = 3_000_000  # A 1024 px file has about 100,000.

_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Record(dict[Any, Any]):
    """Stands in for any object. It holds the object's items, and `state` its attributes."""

    named: ClassVar[str] = ""
    state: Any = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.arguments = arguments

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def append(self, item: Any) -> None:
        """The object was a kind of list, which nothing here needs."""


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, *rest: Any) -> Tensor:
    tensor = storage.as_strided(size, stride, offset)
    if tensor.numel() > storage.numel():  # Strides of zero could make a few bytes into terabytes.
        raise pickle.UnpicklingError("a tensor is larger than its storage")
    return tensor


def _number(dtype: Record, content: Any) -> Any:
    kind = dtype.arguments[0]
    known = kind in ("f2", "f4", "f8", "i4", "i8", "b1") and isinstance(content, bytes)
    return np.frombuffer(content, kind)[0].item() if known else None


class _Exact:
    """A file that refuses to read past its end, rather than allocate what a length claims."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, io.SEEK_END)
        file.seek(0)

    def read(self, count: int) -> bytes:
        if not 0 <= count <= self.size - self.file.tell():
            raise EOFError
        return self.file.read(count)

    def readline(self) -> bytes:
        return self.file.readline(4096)


class _Steps(dict[int, Callable[..., None]]):
    """The unpickler's table of operations, with a count."""

    def __init__(self) -> None:
        super().__init__(pickle._Unpickler.dispatch)
        self.taken = 0
        # These allocate before reading, or reach copyreg's registry of classes.
        for code in (pickle.BYTEARRAY8, pickle.EXT1, pickle.EXT2, pickle.EXT4):
            del self[code[0]]
        self[pickle.BUILD[0]] = _build
        for code in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
            self[code[0]] = _shallow(self[code[0]])

    def __getitem__(self, code: int) -> Callable[..., None]:
        self.taken += 1
        if self.taken > MAX_OPERATIONS or code not in self:
            raise pickle.UnpicklingError("it is too long" if code in self else "it is no pickle")
        return super().__getitem__(code)


def _build(unpickler: Any) -> None:
    """Only records take a state. Anything else would have its attributes overwritten."""
    state = unpickler.stack.pop()
    if isinstance(unpickler.stack[-1], Record):
        unpickler.stack[-1].state = state


def _shallow(make_tuple: Callable[..., None]) -> Callable[..., None]:
    """Hashing nested tuples takes exponential time, or overflows the stack."""

    def depth(item: Any, left: int = 4) -> None:
        if isinstance(item, tuple):
            if left == 0 or (left < 4 and len(item) > 16):
                raise pickle.UnpicklingError("its tuples nest too deeply")
            for each in item:
                depth(each, left - 1)

    def step(unpickler: Any) -> None:
        make_tuple(unpickler)
        depth(unpickler.stack[-1])

    return step


class _Unpickler(pickle._Unpickler):
    """The Python unpickler: the C one sizes its memo by numbers in the file."""

    def __init__(self, file: _Exact, steps: _Steps, storage: Callable[[Any], Tensor] | None = None):
        super().__init__(file, encoding="latin1")
        self.dispatch, self.storage = steps, storage  # type: ignore[misc]
        self.records: dict[str, type] = {}
        self.inner_bytes_left = 2 * file.size

    def persistent_load(self, pid: Any) -> Tensor:
        if self.storage is None:
            raise pickle.UnpicklingError("it refers to a storage that it does not hold")
        return self.storage(pid)

    def find_class(self, module: str, name: str) -> Any:
        rebuilt = {
            "torch._utils._rebuild_tensor_v2": _tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
            "torch.storage._load_from_bytes": self._inner_storage,
            "numpy.core.multiarray.scalar": _number,
            "numpy._core.multiarray.scalar": _number,
        }
        named = f"{module}.{name}"
        if named not in self.records and len(self.records) < 1000:
            self.records[named] = type("Record", (Record,), {"named": named})
        return rebuilt.get(named) or self.records[named]

    def _inner_storage(self, content: object) -> Any:
        if not isinstance(content, bytes):
            return None
        self.inner_bytes_left -= len(content)
        if self.inner_bytes_left < 0:
            raise pickle.UnpicklingError("it repeats its storages")
        return _read_stream(_Exact(io.BytesIO(content)), self.dispatch)  # type: ignore[arg-type]


def _from_bytes(content: bytes, dtype: torch.dtype) -> Tensor:
    return (
        torch.from_numpy(np.frombuffer(content, np.uint8).copy()).view(dtype)
        if content
        else torch.empty(0, dtype=dtype)
    )


def _read_stream(file: _Exact, steps: _Steps) -> Any:
    """A plain pickle, or torch's format before 1.6: five pickles, then the storages' bytes."""
    first = _Unpickler(file, steps).load()
    if not (isinstance(first, int) and first == _LEGACY_MAGIC):
        return first
    storages: dict[str, Tensor] = {}
    claimed = 0

    def storage(pid: Any) -> Tensor:
        nonlocal claimed
        _, kind, key, _, count = pid[:5]
        if key not in storages:
            dtype = _DTYPES[kind.named.removeprefix("torch.")]
            claimed += int(count) * dtype.itemsize
            if not 0 <= claimed <= file.size:
                raise EOFError
            storages[key] = torch.zeros(count, dtype=dtype)
        return storages[key]

    _version, _system, content, keys = (_Unpickler(file, steps, storage).load() for _ in range(4))
    for key in keys:
        (count,) = struct.unpack("<q", file.read(8))
        target = storages[key]
        target.copy_(_from_bytes(file.read(count * target.element_size()), target.dtype))
    return content


def _read_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if sum(info.file_size for info in archive.infolist()) > 4 * path.stat().st_size:
            raise pickle.UnpicklingError("it unpacks to far more than its size")
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickles:
            raise pickle.UnpicklingError("it is a zip file of something else")
        storages: dict[str, Tensor] = {}

        def storage(pid: Any) -> Tensor:
            _, kind, key, *_ = pid
            if key not in storages:
                content = archive.read(pickles[0].removesuffix(".pkl") + "/" + key)
                storages[key] = _from_bytes(content, _DTYPES[kind.named.removeprefix("torch.")])
            return storages[key]

        return _Unpickler(_Exact(io.BytesIO(archive.read(pickles[0]))), _Steps(), storage).load()


def read_pickle(path: Path) -> Any:
    """What `pickle.load` or `torch.load` would give, with a `Record` for each object."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\3\4":
            return _read_stream(_Exact(file), _Steps())
    return _read_zip(path)
