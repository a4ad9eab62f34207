"""Compiles every loop ahead of time, for an image that will run on other machines.

Run as a module, it writes the code beside the package. It does so for each family that this CPU belongs to,
which is a set of instructions that many CPUs share.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import llvmlite.binding

from demur.engine.in_process import Engine
from demur_core.compiled import cpu_families
from demur_core.learned import loops


def load_every_loop() -> None:
    """Compile or load the loops that a server starts with, and those that only some requests need."""
    with Engine() as engine:
        engine.warm_up()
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
