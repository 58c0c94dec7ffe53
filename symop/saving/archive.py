"""The container: a zip of manifest.json, graph.json and arrays/N.npy, with a checksum for each."""

from __future__ import annotations

import errno
import hashlib
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from symop.graph.dtypes import DTYPES
from symop.graph.errors import FormatError
from symop.graph.lengths import LARGEST_SIZE
from symop.graph.nodes import Array
from symop.graph.parameters import integer, members, unexpected
from symop.saving import limits

FORMAT, VERSION = "symop function", 1
_MANIFEST, _GRAPH = "manifest.json", "graph.json"
_CHUNK = 2**22
_ZIP_MAGIC, _NPY_MAGIC = b"PK\x03\x04", b"\x93NUMPY\x01\x00"
_NPY_DTYPES = {np.dtype(name).newbyteorder("<").str: name for name in DTYPES}
_NPY_HEADER = re.compile(
    r"\{'descr': '(.{3})', 'fortran_order': False, 'shape': \(((?:[0-9]{1,19}(?:, |,)?){0,64}+)\), \} *\n"
)


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def _encoded(document: Any) -> bytes:
    data = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    limits.at_most(len(data), limits.LARGEST_JSON, "bytes of JSON")
    return data


def array_from_bytes(data: bytearray, name: str, shape: tuple[int, ...]) -> Array:
    """The array whose little-endian elements, in C order, are `data`."""
    limits.at_most(len(shape), limits.MOST_AXES, "axes in an array")
    kind = np.dtype(name)
    if math.prod(shape) * kind.itemsize != len(data) or math.prod(filter(None, shape)) >= LARGEST_SIZE:
        raise FormatError(f"{len(data)} bytes are not an array of {name} with the shape {shape}")
    if name == "bool" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
        raise FormatError("an array of bools holds a byte that is neither 0 nor 1")
    return np.frombuffer(data, kind.newbyteorder("<")).astype(kind, copy=False).reshape(shape)


def little_endian(array: Array) -> Array:
    """`array`, as a file holds it."""
    if array.dtype == bool:
        array = array.view(np.uint8) != 0
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _npy(array: Array) -> list[Any]:
    """The header and the data of version 1.0 of NumPy's format."""
    array = little_endian(array)
    header = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    header += " " * (-(len(_NPY_MAGIC) + len(header) + 3) % 64) + "\n"
    start = _NPY_MAGIC + len(header).to_bytes(2, "little") + header.encode()
    return [start, array.reshape(-1).view(np.uint8)]


def write_archive(file: IO[bytes], document: Any, arrays: Sequence[Array], release: str) -> None:
    """Writes the zip. The same function gives the same bytes."""
    limits.at_most(len(arrays), limits.MOST_ARRAYS, "arrays")
    contents = {_GRAPH: [_encoded(document)], **{_array_name(i): _npy(a) for i, a in enumerate(arrays)}}
    digests = {}
    for name, parts in contents.items():
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        digests[name] = digest.hexdigest()
    manifest = {"format": FORMAT, "version": VERSION, "written_by": f"symop {release}", "sha256": digests}
    with zipfile.ZipFile(file, "w") as archive:
        for name, parts in {_MANIFEST: [_encoded(manifest)], **contents}.items():
            info = zipfile.ZipInfo(name)
            info.file_size, info.external_attr = sum(map(len, parts)), 0o644 << 16
            with archive.open(info, "w") as member:
                for part in parts:
                    member.write(part)


@contextmanager
def _unzipping() -> Iterator[None]:
    """zipfile answers damage with errors of a dozen kinds."""
    try:
        yield
    except (FormatError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise FormatError(f"it is cut short or damaged ({error})") from None


def _parsed(data: bytearray, name: str) -> Any:
    # Python's parser recurses, so the depth is measured first.
    characters = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = characters[~np.logical_xor.accumulate(characters == ord('"'))] | 0x20
    brackets = outside[(outside == ord("{")) | (outside == ord("}"))]
    depth = np.cumsum(np.where(brackets == ord("{"), np.int8(1), np.int8(-1)), dtype=np.int32).max(initial=0)
    limits.at_most(int(depth), limits.DEEPEST_JSON, f"levels of nesting in {name}")
    try:
        return json.loads(data.decode())
    except ValueError as error:
        raise FormatError(f"{name} is not valid JSON ({error})") from None


class Archive:
    """An open file, whose manifest is in order. Each member is checked as it is read."""

    def __init__(self, file: IO[bytes]) -> None:
        if (magic := file.read(len(_ZIP_MAGIC))) != _ZIP_MAGIC:
            raise FormatError(
                "it is cut short" if _ZIP_MAGIC.startswith(magic) else "it is not a saved function"
            )
        with _unzipping():
            self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        limits.at_most(len(members) - 2, limits.MOST_ARRAYS, "arrays")
        room = max(limits.FREE_EXPANSION, limits.MOST_EXPANSION * file.seek(0, os.SEEK_END))
        self._unread = {member.filename: member for member in members}
        if _MANIFEST not in self._unread:
            raise FormatError(f"it is a zip with no {_MANIFEST}, and so not a saved function")
        # The manifest comes first, since a later format may have other limits.
        limits.at_most(self._unread[_MANIFEST].file_size, room, "bytes once it is expanded")
        self._digests = _digests(self._json(_MANIFEST, checked=False))
        limits.at_most(sum(member.file_size for member in members), room, "bytes once it is expanded")
        if len(self._unread) != len(members) - 1 or self._unread.keys() != self._digests.keys():
            raise FormatError("it has been altered: its members are not those that its manifest lists")

    def document(self) -> Any:
        """What graph.json holds."""
        return self._json(_GRAPH)

    def take(self, number: int) -> Array:
        """One array. None can be taken twice, so a small file cannot fill memory with copies."""
        name = _array_name(number)
        data = self._read(name)
        start = len(_NPY_MAGIC) + 2
        end = start + int.from_bytes(data[start - 2 : start], "little")
        header = _NPY_HEADER.fullmatch(data[start:end].decode("latin-1"))
        if not data.startswith(_NPY_MAGIC) or not header or header[1] not in _NPY_DTYPES:
            raise FormatError(f"{name} is not a little-endian array of numbers in C order")
        del data[:end]
        shape = tuple(map(int, re.findall("[0-9]+", header[2])))
        return array_from_bytes(data, _NPY_DTYPES[header[1]], shape)

    def finish(self) -> None:
        """Raises unless every member has been read."""
        for name in self._unread:
            raise FormatError(f"nothing in it uses its member {name!r:.60}")

    def _json(self, name: str, checked: bool = True) -> Any:
        if name in self._unread:
            limits.at_most(self._unread[name].file_size, limits.LARGEST_JSON, f"bytes in {name}")
        return _parsed(self._read(name, checked), name)

    def _read(self, name: str, checked: bool = True) -> bytearray:
        if (member := self._unread.pop(name, None)) is None:
            raise FormatError(f"its member {name:.60} is missing, or is used twice")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{name} is compressed by a method other than deflate")
        data = bytearray()
        with _unzipping(), self._zip.open(member) as stream:
            while chunk := stream.read(_CHUNK):
                data += chunk
        if checked and hashlib.sha256(data).hexdigest() != self._digests[name]:
            raise FormatError(f"it has been altered: {name} does not have the checksum in the manifest")
        return data


def _digests(manifest: Any) -> dict[str, Any]:
    if type(manifest) is not dict or manifest.get("format") != FORMAT:
        raise FormatError("it is not a saved function")
    if (version := integer(manifest.get("version"), 1)) > VERSION:
        raise FormatError(
            f"it is in version {version} of the format, written by {manifest.get('written_by')!r:.40}, "
            f"and this release reads up to version {VERSION}: upgrade symop"
        )
    *_, digests = members(manifest, "format", "version", "written_by", "sha256")
    if type(digests) is not dict:
        raise unexpected(digests, "an object of checksums")
    return digests
