"""The files of a run: an .npz of plain arrays with a JSON header, its journal, and its lock."""

import contextlib
import glob
import json
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

VERSION = 3
Header = dict[str, Any]  # JSON
Arrays = dict[str, np.ndarray]
_SYNC_SECONDS = 1.0


class CheckpointError(ValueError):
    """A checkpoint is damaged, in use, or belongs to another run. The file is left as it was."""


@contextlib.contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Missing or misshapen arrays mean a damaged file."""
    try:
        yield
    except (KeyError, ValueError, IndexError) as error:
        raise CheckpointError(f"{path} is damaged: its arrays do not fit the method ({error})") from error


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}.{ending}")


def write(path: Path, header: Header, arrays: Arrays) -> None:
    """Whenever the process dies, the file holds either all of the old contents or all of the new."""
    text = np.array(json.dumps({"format": "jbsa checkpoint", "version": VERSION, **header}))
    for left_by_a_kill in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        left_by_a_kill.unlink(missing_ok=True)
    draft = _beside(path, f"{secrets.token_hex(4)}.draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            np.savez_compressed(file, allow_pickle=False, header=text, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[Header, Arrays]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            header = json.loads(str(arrays.pop("header")))
            version, _ = header["version"], header["identity"].keys()
        except Exception as error:  # zipfile, zlib and NumPy each fail in ways of their own
            raise CheckpointError(f"{path} is damaged or is not a jbsa checkpoint: {error}") from error
    if version not in range(1, VERSION + 1):
        raise CheckpointError(f"{path} has format version {version}, and this jbsa reads up to {VERSION}; upgrade jbsa")
    return header, arrays


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system lets go of the lock when its process dies."""
    lock = filelock.FileLock(_beside(path, "lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CheckpointError(f"{path} is in use by another run; wait for that to end, or pass another path") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows refuses, and removes it on release
            os.unlink(lock.lock_file)
        lock.release()


class Journal:
    """Records of one size, added since the file was last written. Each ends in a checksum with the file's token."""

    def __init__(self, path: Path, token: str) -> None:
        self.path, self.salt, self.synced_at = path.with_name(f"{path.name}.journal"), zlib.crc32(token.encode()), 0.0

    def read(self, size: int) -> list[bytes]:
        """Up to the first record that is torn, or of another file."""
        data, records = self.path.read_bytes() if self.path.exists() else b"", []
        for at in range(0, len(data), size + 4):
            if self._sealed(record := data[at : at + size]) != data[at : at + size + 4]:
                break
            records.append(record)
        return records

    def add(self, records: list[bytes]) -> None:
        with self.path.open("ab") as file:
            file.write(b"".join(map(self._sealed, records)))
            if time.monotonic() >= self.synced_at + _SYNC_SECONDS:  # a kill loses nothing either way; a power cut might
                file.flush()
                os.fsync(file.fileno())
                self.synced_at = time.monotonic()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _sealed(self, record: bytes) -> bytes:
        return record + zlib.crc32(record, self.salt).to_bytes(4, "little")
