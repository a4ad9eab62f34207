"""Compiles every loop ahead of time, for an image that will run on other machines.

Run as a module, it writes the code beside the package, for each family that this CPU belongs to.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import llvmlite.binding
import numpy as np

from demur.engine.in_process import Engine
from demur_core.arrays import Array
from demur_core.calibration import intervals, sets
from demur_core.compiled import cpu_families
from demur_core.learned import loops


def _batches(float_type: type) -> list[dict[str, Any]]:
    """List bodies that reach the loops for sigmoid outputs, DUQ and regression."""
    passes: Array = np.array([[[0.25]], [[0.5]]], float_type)
    return [
        {"logits": passes[0], "activation": "sigmoid"},
        {"logits": passes, "activation": "sigmoid"},
        {"kernels": passes[0]},
        {"members": passes, "variances": passes},
        {"lower": passes[0], "upper": passes[1]},
    ]


def load_every_loop() -> None:
    """Compile or load the loops that a server starts with, and those that only some requests need."""
    with Engine() as engine:
        engine.warm_up()
        for body in (*_batches(np.float32), *_batches(np.float64)):
            engine.score(body)
    intervals.paired_ends(np.zeros(1), np.ones(1), 1.0)
    intervals.moved_out(np.zeros(2), 1.0)
    sets.nonconformity(np.eye(2), "lac")
    loops.load_for_items()
    loops.load_for_episodes()
    loops.load_for_novelty()


def precompile() -> None:
    """Compile for each family in a new process, since numba reads its target once."""
    families = cpu_families(llvmlite.binding.get_host_cpu_features().flatten())
    if not families:
        print("This CPU is in no family that Demur compiles for, so each new container will compile.")
    for name, options in families:
        print(f"Compiling for {name}", flush=True)
        os.environ.update(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=options, NUMBA_CACHE_DIR="")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(load_every_loop).result()


if __name__ == "__main__":
    precompile()
