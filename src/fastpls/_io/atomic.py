"""Writes files atomically."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MAX_SYMLINK_DEPTH = 40


def _find_descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the open file descriptor that a path such as /dev/stdout refers to, or None."""
    descriptor_directories = {os.path.realpath(name) for name in ("/dev/fd", "/proc/self/fd")}
    link = Path(path)
    for _ in range(_MAX_SYMLINK_DEPTH):
        if link.name.isdecimal() and os.path.realpath(link.parent) in descriptor_directories:
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise an OSError that names the cause if `open_atomic` cannot write `path`."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"Cannot write {path}: it is a directory. Specify a file.")
    if _find_descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path)):
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {target.parent}.")
    # A rename ignores the target's permissions, and os.access ignores them for the superuser.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: the file is read-only.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the directory {target.parent} is read-only.")


def _copy_permissions(source: os.stat_result, descriptor: int) -> None:
    """Give an open file the owner, group and mode of `source`, and no additional readers."""
    for owner, group in ((-1, source.st_gid), (source.st_uid, -1)):
        with suppress(OSError):  # Either change can require privileges.
            os.fchown(descriptor, owner, group)
    mode = source.st_mode & 0o777
    if os.fstat(descriptor).st_gid != source.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.fchmod(descriptor, mode)


@contextmanager
def _open_replacement(target: Path) -> Iterator[BinaryIO]:
    temporary_path = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    status = target.stat() if target.exists() else None
    initial_mode = 0o666 if status is None else status.st_mode & 0o600
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, initial_mode)
        ) as file:
            yield file
            file.flush()
            if status is not None:
                _copy_permissions(status, file.fileno())
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _open_redirected_file(descriptor: int) -> Iterator[BinaryIO]:
    """Write at the descriptor's own offset, where opening its path would truncate the file.

    The content is spooled, because ZIP and MP4 writers seek, which append mode ignores.
    """
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        with open(descriptor, "wb", closefd=False) as file:
            shutil.copyfileobj(spool, file)


def open_atomic(path: str | os.PathLike[str]) -> AbstractContextManager[BinaryIO]:
    """Open a binary file that replaces `path` only if the block completes.

    A read-only target is rejected, and the new file is never more readable than the target.
    Pipes, devices and paths such as /dev/stdout are written to, not replaced.
    """
    check_writable(path)
    descriptor = _find_descriptor(path)
    if descriptor is not None:
        if os.path.isfile(path):
            return _open_redirected_file(descriptor)
        return open(descriptor, "wb", closefd=False)
    if os.path.exists(path) and not os.path.isfile(path):
        return open(path, "wb")
    return _open_replacement(Path(os.path.realpath(path)))
