"""A JSON Lines file that several threads and processes append to, and that a crash does not spoil.

A monitor's `Recorder` writes its episodes through it. A last line that a crash cut short is *torn*. The next
writer moves it to `<name>.torn`, so that the file can always be read.
"""

import json
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from demur_client.errors import DemurError

if sys.platform != "win32":
    import fcntl


class LineFile:
    """Appends whole lines to a file. A path that cannot be written is refused at once.

    The file is opened anew for each line, so it may be moved away between two.
    """

    def __init__(self, path: "str | os.PathLike[str]") -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.suffix.lower() == ".gz":
            raise DemurError(f"{self.path} would hold plain JSON Lines. Give it a name without .gz.")
        if self.path.exists() and not self.path.is_file():
            raise DemurError(f"{self.path} is no plain file. Name one, such as runs.jsonl.")
        with self._explaining_os_errors():
            if self.path.exists():
                self.path.open("a+b").close()
            else:
                tempfile.TemporaryFile(dir=self.path.parent).close()

    def append(self, line: bytes) -> None:
        """Put a line, with its line break, on the disk. If that fails, none of it stays."""
        with self._explaining_os_errors(), FileIO(self.path, "a+") as file, _locked(file):
            self._end_last_line(file)
            start = file.seek(0, os.SEEK_END)
            unwritten = memoryview(line)
            try:
                while unwritten:
                    n_written = file.write(unwritten)
                    unwritten = unwritten[n_written:]
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(start)
                raise

    def _end_last_line(self, file: FileIO) -> None:
        """Add a missing line break, or move a line that a crash cut short to a file of its own."""
        if file.seek(0, os.SEEK_END) == 0:
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = content.rfind(b"\n") + 1
            unended = content[start:]
        if _is_torn(unended):
            with self.path.with_name(f"{self.path.name}.torn").open("ab") as torn:
                torn.write(unended + b"\n")
            file.truncate(start)
        elif unended:
            file.write(b"\n")

    @contextmanager
    def _explaining_os_errors(self) -> Iterator[None]:
        """Raise any `OSError` as a `DemurError` that names the file."""
        try:
            yield
        except OSError as error:
            raise DemurError(f"{self.path} cannot be written: {error.strerror or error}.") from error


def _is_torn(unended: bytes) -> bool:
    """Say whether the bytes after the last line break are the start of a line that was never finished."""
    try:
        json.loads(unended)
    except ValueError:
        return unended.startswith((b"{", b"\0"))  # a power cut may leave zeros
    return False


@contextmanager
def _locked(file: FileIO) -> Iterator[None]:
    """Wait for the file's other writers, and keep them out meanwhile. Windows has no such lock."""
    if sys.platform == "win32":
        yield
        return
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would not free it while a forked child has the file
