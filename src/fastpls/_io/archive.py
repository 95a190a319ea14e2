"""The container of a model file: a ZIP of one JSON manifest and raw arrays.

This module converts between a file and a tree of plain values, arrays and `StoredObject`s. It
knows no fastpls class. docs/model-format.md specifies the format.
"""

import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.validation import Array
from .atomic import open_atomic

FORMAT_VERSION = 2
MAX_FILE_BYTES = 8 * 2**30
MAX_MANIFEST_BYTES = 64 * 2**20
MAX_MEMBERS = 1000
ARRAY_KINDS = "biufSUMm"
_MANIFEST_NAME = "model.json"
_MEMBER_OVERHEAD_BYTES = 200
_READ_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class StoredObject:
    """An instance as a file describes it: a class name and its fields."""

    name: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class StoredSplitter(StoredObject):
    """One of scikit-learn's splitters: its class name and constructor parameters."""


@dataclass(frozen=True)
class StoredUnfitted(StoredObject):
    """An unfitted fastpls estimator that is a parameter: its class name and parameters."""


def _encode_value(value: Any, arrays: list[Array]) -> Any:
    """Return the JSON for `value`, appending its numeric arrays to `arrays`."""

    def encode_items(items: Any) -> list[Any]:
        return [_encode_value(item, arrays) for item in items]

    def encode_fields(fields: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(map(str, fields), encode_items(fields.values()), strict=True))

    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in ARRAY_KINDS:
            arrays.append(np.asarray(value, value.dtype.newbyteorder("<"), order="C"))
            return {"array": [len(arrays) - 1, arrays[-1].dtype.str, value.shape]}
        case np.ndarray() if value.ndim == 1:
            return {"objects": encode_items(value)}
        case tuple():
            return {"tuple": encode_items(value)}
        case list():
            return {"list": encode_items(value)}
        case dict():
            return {"dict": encode_fields(value)}
        case np.random.RandomState():
            return {"random": encode_items(value.get_state())}
        case StoredSplitter():
            return {"splitter": [value.name, encode_fields(value.fields)]}
        case StoredUnfitted():
            return {"unfitted": [value.name, encode_fields(value.fields)]}
        case StoredObject():
            return {"object": [value.name, encode_fields(value.fields)]}
        case _ if getattr(value, "format", None) == "csr":
            return {"csr": encode_items([value.data, value.indices, value.indptr, value.shape])}
    raise TypeError(
        f"A {type(value).__name__} cannot be saved. If it is a parameter, such as cv, replace it "
        "with set_params first."
    )


def write_archive(tree: Any, path: str | os.PathLike[str]) -> None:
    """Write `tree` to `path` atomically, as the current format version."""
    arrays: list[Array] = []
    document = _encode_value(tree, arrays)
    manifest = json.dumps({"format": "fastpls", "version": FORMAT_VERSION, "model": document})
    n_bytes = len(manifest) + sum(array.nbytes + _MEMBER_OVERHEAD_BYTES for array in arrays)
    if n_bytes > MAX_FILE_BYTES or len(manifest) > MAX_MANIFEST_BYTES or len(arrays) >= MAX_MEMBERS:
        raise ValueError(
            f"The model is too large to save: the limits are {MAX_FILE_BYTES >> 30} GB and "
            f"{MAX_MEMBERS} arrays. If cv is a long list of splits, replace it with set_params."
        )
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), manifest)
        for index, array in enumerate(arrays):
            content = array.reshape(-1).view(np.uint8).data
            archive.writestr(zipfile.ZipInfo(f"{index}.bin"), content)


class _Decoder:
    """Converts the JSON of a manifest to a tree. Each array member may be used once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.used_indices: set[int] = set()

    def decode_value(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": [index, dtype, shape]}:
                return self.read_array(int(index), np.dtype(str(dtype)), shape)
            case {"objects": items}:
                return np.fromiter(self.decode_items(items), object)
            case {"tuple": items}:
                return tuple(self.decode_items(items))
            case {"list": items}:
                return self.decode_items(items)
            case {"dict": fields}:
                return self.decode_fields(fields)
            case {"random": items}:
                return _build_random_state(tuple(self.decode_items(items)))
            case {"splitter": [str(name), fields]}:
                return StoredSplitter(name, self.decode_fields(fields))
            case {"unfitted": [str(name), fields]}:
                return StoredUnfitted(name, self.decode_fields(fields))
            case {"object": [str(name), fields]}:
                return StoredObject(name, self.decode_fields(fields))
            case {"csr": items}:
                return _build_csr_array(*self.decode_items(items))
        raise ValueError(f"the manifest has an unknown value, {node!r:.60}")

    def decode_items(self, items: list[Any]) -> list[Any]:
        return [self.decode_value(item) for item in items]

    def decode_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode_value(node) for name, node in fields.items()}

    def read_array(self, index: int, dtype: np.dtype[Any], shape: list[int]) -> Array:
        member = self.archive.getinfo(f"{index}.bin")
        n_bytes = math.prod(map(int, shape)) * dtype.itemsize
        matches_member = dtype.kind in ARRAY_KINDS and n_bytes == member.file_size
        if not matches_member or index in self.used_indices:
            raise ValueError(f"array {index} does not match its description")
        if max(shape, default=0) >= 2**31:
            raise ValueError(f"array {index} has a dimension of 2**31 or more")
        self.used_indices.add(index)
        buffer = np.empty(n_bytes, np.uint8)
        with self.archive.open(member) as file:
            for start in range(0, n_bytes, _READ_CHUNK_BYTES):
                chunk = file.read(_READ_CHUNK_BYTES)
                buffer[start : start + _READ_CHUNK_BYTES] = np.frombuffer(chunk, np.uint8)
        return buffer.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _build_csr_array(data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format()
    return matrix


def _build_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    # NumPy does not check the position, and would read outside the 624-word key.
    if not 0 <= state[2] <= 624:
        raise ValueError("the position of a random state is out of range")
    random_state = np.random.RandomState()
    random_state.set_state(state)
    return random_state


def _read_manifest(archive: zipfile.ZipFile, n_file_bytes: int) -> dict[str, Any]:
    members = archive.infolist()
    if _MANIFEST_NAME not in archive.namelist():
        raise ValueError("it is a ZIP file of another kind")
    if (
        any(member.compress_type != zipfile.ZIP_STORED for member in members)
        or len(members) > MAX_MEMBERS
        or sum(member.file_size for member in members) > n_file_bytes
    ):
        raise ValueError("its members are compressed, too many, or larger than the file")
    if archive.getinfo(_MANIFEST_NAME).file_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest is over {MAX_MANIFEST_BYTES >> 20} MB")
    manifest = json.loads(archive.read(_MANIFEST_NAME))
    if manifest["format"] != "fastpls":
        raise ValueError("it is a ZIP file of another kind")
    return manifest


@contextmanager
def report_corruption(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert any error to a ValueError that names `path`: a foreign file can fail in any way."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is corrupt, or not a fastpls model file: {error}") from None


def read_archive(path: str | os.PathLike[str]) -> tuple[int, Any]:
    """Return the format version of the file at `path`, and its tree."""
    with open(path, "rb") as file:
        n_file_bytes = os.fstat(file.fileno()).st_size
        if n_file_bytes > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES >> 30
            raise ValueError(f"{path} is over the limit of {limit} GB for a model file.")
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a fastpls model file.")
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is truncated or corrupt: its ZIP directory is missing.")
        with report_corruption(path), zipfile.ZipFile(file) as archive:
            manifest = _read_manifest(archive, n_file_bytes)
            version = manifest["version"]
            if version in range(1, FORMAT_VERSION + 1):
                return version, _Decoder(archive).decode_value(manifest["model"])
    raise ValueError(
        f"{path} has format version {version!r}, and this fastpls reads versions 1 to "
        f"{FORMAT_VERSION}. If the file is newer, upgrade fastpls."
    )
