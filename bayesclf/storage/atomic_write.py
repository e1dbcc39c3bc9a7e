"""Atomic replacement of a file."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """Write `content` to a temporary file, and rename it to `path`, so that a failure leaves `path` unchanged.

    An existing file keeps its mode and, where permitted, its owner and group. A pipe or a device is written directly.
    """
    if Path(path).exists() and not Path(path).is_file():
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory {str(target.parent)!r} does not exist. Create it first.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    existing_status = target.stat() if target.exists() else None
    try:
        temporary.touch(mode=0o600 if existing_status else 0o666)
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if existing_status:
            if os.name == "posix":
                for owner in (-1, existing_status.st_uid):
                    with suppress(PermissionError):  # only root may change the owner, or set a foreign group
                        os.chown(temporary, owner, existing_status.st_gid)
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
