"""The Triton kernel where there is no GPU: interpreted on the CPU, and compiled for two generations."""

import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from awkward_rows import assert_same_scores, awkward_rows
from packaging.version import Version

from demur_core.distributions import score_rows
from demur_core.gpu import fused
from demur_core.gpu.reference import reference_rows

triton = pytest.importorskip("triton")

from demur_core.gpu import triton_kernels  # noqa: E402

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(autouse=True)
def nothing_trusted_yet(monkeypatch):
    monkeypatch.setattr(fused, "_trusted", {})


if not INTERPRETED:

    @pytest.mark.skipif(
        Version(triton.__version__).release < (3, 7) and Version(np.__version__).release >= (2, 5),
        reason="this Triton's interpreter does not work with this NumPy",
    )
    def test_in_the_interpreter():
        """Triton reads the variable when it is imported, so these tests need a process of their own."""
        command = [sys.executable, "-m", "pytest", __file__, "-q", "-k", "interpreted", "-W", "ignore"]
        run = subprocess.run(
            command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
        )
        assert (run.returncode, "skipped" in run.stdout) == (0, False), run.stdout[-3000:]

else:

    @pytest.mark.parametrize("dtype", fused.FLOAT_TYPES)
    def test_interpreted_it_agrees_with_the_reference(dtype, monkeypatch):
        monkeypatch.setattr(triton_kernels, "TILES_AT_ONCE", 2)  # so that joining takes several rounds
        assert fused.is_trusted(torch.device("cpu"), dtype)
        logits = awkward_rows(np.random.default_rng(0), 2 * triton_kernels.TILE + 5, dtype)
        for unit in ("bits", "nats") if dtype == torch.float32 else ("bits",):
            whole = fused.wide_rows(logits, unit)
            assert_same_scores(whole, reference_rows(logits, False, unit)[0])
        assert torch.equal(fused.wide_rows(logits[3:4].float(), unit).table, whole.table[:, 3:4])


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("float_type", ["fp16", "bf16", "fp32"])
def test_it_compiles_with_wide_loads(capability, float_type):
    def compiled(kernel, pointers, constants, warps):
        signature = {
            name: "constexpr" if name in constants else pointers.get(name, "i32") for name in kernel.arg_names
        }
        source = triton.compiler.ASTSource(kernel, signature, constants, {(0,): [["tt.divisibility", 16]]})
        target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
        return triton.compile(source, target, {"num_warps": warps}).asm

    first = compiled(
        triton_kernels.summarise_tiles,
        {"logits": f"*{float_type}", "summaries": "*fp32"},
        {"VECTOR": 8, "STEPS": triton_kernels.STEPS, "LANES": triton_kernels.LANES},
        triton_kernels.WARPS,
    )
    second = compiled(
        triton_kernels.join_tiles,
        {"summaries": "*fp32", "results": "*fp64"},
        {"TILE": triton_kernels.TILE, "BLOCK": triton_kernels.TILES_AT_ONCE},
        1,
    )
    assert [each["cubin"][:4] for each in (first, second)] == [b"\x7fELF"] * 2
    assert f"ld.global.v{4 if float_type == 'fp32' else 2}.b32" in first["ptx"]  # four logits at once


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_a_kernel_that_is_missing_or_wrong_gives_way_to_the_reference(fault, monkeypatch, caplog, device):
    def faulty(logits, in_bits):
        if fault == "missing":
            raise ModuleNotFoundError("No module named 'triton'")
        rows, _ = reference_rows(logits, False)
        return torch.cat([rows.table * (1 + 1e-4), rows.top[None]])

    monkeypatch.setattr(triton_kernels, "wide_rows", faulty)
    logits = awkward_rows(np.random.default_rng(0), 2000, torch.float32).to(device)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert_same_scores(score_rows(logits), reference_rows(logits, False)[0])
    assert ["reference" in record.message for record in caplog.records] == [True]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", fused.FLOAT_TYPES)
def test_on_a_gpu_it_is_used_and_needs_no_large_temporary(dtype):
    logits = torch.randn(64, 151_936, dtype=dtype, device="cuda")
    assert fused.is_trusted(logits.device, dtype)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    score_rows(logits)
    assert torch.cuda.max_memory_allocated() - before < logits.nbytes / 50
