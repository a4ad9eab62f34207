import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))

# The tests' own workers fill the cores, so a library's threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

try:
    import torch

    DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
except ModuleNotFoundError:  # the check of the lowest versions leaves it out
    DEVICES = []


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    """The path of a file of real model outputs, which are not part of the project."""

    def path(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in the folder that REAL_DATA names")
        return DATA / name

    return path
