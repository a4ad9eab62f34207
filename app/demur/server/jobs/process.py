"""Sets up the service's processes, so that request times are low and even and the processes end together.

A worker, which serves HTTP, calls `tune_process`. Its helpers, which run its large jobs, call
`end_with_the_parent` and `yield_to_small_calls`.
"""

import ctypes
import gc
import multiprocessing
import os
import platform
import sys
import threading

# How long a small call waits for a busy thread, each time that it needs the GIL back. Python's is 5 ms.
_GIL_TURN_SECONDS = 0.0005
# The numbers of mallopt's parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


def tune_process() -> None:
    """Tune the garbage collector, the GIL and the allocator for serving. Call it once all is loaded."""
    _keep_libraries_from_the_collector()
    sys.setswitchinterval(_GIL_TURN_SECONDS)
    if _IS_GLIBC:
        # Keep a body's worth of buffers between requests, in place of faulting fresh pages in for each.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**24)
        mallopt(_M_TRIM_THRESHOLD, 2**26)
        mallopt(_M_ARENA_MAX, 1)  # only the first arena can be trimmed


def _keep_libraries_from_the_collector() -> None:
    """Freeze the objects that exist now, and again after any later import.

    Otherwise a full collection would walk all the libraries' objects in the middle of some request.
    """
    n_modules = 0

    def freeze_after_imports() -> None:
        nonlocal n_modules
        if n_modules != len(sys.modules):
            n_modules = len(sys.modules)
            gc.freeze()

    def on_collection(phase: str, _: object) -> None:
        if phase == "stop":
            freeze_after_imports()

    freeze_after_imports()
    # Drop the callback of any earlier app in this process.
    gc.callbacks[:] = [
        callback for callback in gc.callbacks if getattr(callback, "__module__", "") != __name__
    ]
    gc.callbacks.append(on_collection)


def give_memory_back() -> None:
    """Return to the system the freed memory that `tune_process` lets the allocator keep."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def configure_torch(threads: int) -> None:
    """Set the variables that torch and transformers read when they are imported, if they ever are."""
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # the log is JSON lines
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)


def end_with_the_parent() -> None:
    """End this helper as soon as its worker has ended, even in the middle of a job."""
    parent = multiprocessing.parent_process()

    def wait() -> None:
        assert parent is not None
        parent.join()
        os._exit(1)

    if parent is not None:
        threading.Thread(target=wait, name="parent", daemon=True).start()


def yield_to_small_calls() -> None:
    """Lower this helper's priority, so that its worker's small calls come first when cores are short."""
    if hasattr(os, "nice"):
        os.nice(5)
