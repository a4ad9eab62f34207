"""Holding a helper's job to its share of memory, whatever the estimates made from its shapes have missed."""

import mmap
from pathlib import Path

from demur.errors import LimitError


def check_job_memory(pid: int | None, reply_bytes: int, most_mb: float) -> None:
    """Refuse a job if its helper, with the worker's copy of its reply, takes more than `most_mb`."""
    if _own_bytes(pid) + reply_bytes > most_mb * 2**20:
        raise LimitError(
            f"The job needs over {most_mb:g} MB of memory. Send tensors as bytes, send fewer items, "
            "or raise DEMUR_JOB_MEMORY_MB."
        )


def _own_bytes(pid: int | None) -> int:
    """Read a process's resident memory, less the files that it maps. Only Linux tells; elsewhere it is 0."""
    try:
        pages = Path(f"/proc/{pid}/statm").read_text().split()
    except OSError:
        return 0
    resident, of_files = int(pages[1]), int(pages[2])
    return (resident - of_files) * mmap.PAGESIZE
