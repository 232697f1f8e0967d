"""Writes a file whole or not at all, and leaves nothing behind if the process is killed."""

import fcntl
import glob
import os
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trtx._errors import TrtxError

_DRAFT_NAME = 50  # characters of up to four bytes each, which leaves room in a name of 255 bytes


def write_atomically(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Replace a file only once its successor is wholly on the disk."""
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is a folder, a pipe or a device")
        target = Path(os.path.realpath(path))
        prefix = f".{target.name[:_DRAFT_NAME]}."
        _remove_abandoned(target.parent, prefix)
        draft = target.with_name(f"{prefix}{uuid.uuid4().hex}.tmp")
        try:
            descriptor, named = _open_locked(draft)
            with os.fdopen(descriptor, "wb") as file:
                if target.exists():
                    os.fchmod(descriptor, stat.S_IMODE(target.stat().st_mode))
                file.writelines(parts)
                file.flush()
                os.fsync(descriptor)
                if not named:  # Python follows the link in /proc only if it is given some dir_fd
                    os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TrtxError(f"Cannot write {path}: {error.strerror or error}. Nothing was changed.") from error


def _open_locked(draft: Path) -> tuple[int, bool]:
    """A new file, and whether it has the draft's name yet. One without a name vanishes with its process."""
    while True:
        try:
            descriptor, named = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), False
        except OSError:  # NFS, for one, has no files without a name
            descriptor, named = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666), True
        with suppress(OSError):  # where nothing can be locked, no draft is taken for abandoned either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not named or draft.exists():
            return descriptor, named
        os.close(descriptor)  # another writer removed it before it was locked


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """A draft is locked for as long as its writer lives."""
    for draft in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 32}.tmp"):
        with suppress(OSError), draft.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()
