"""The Triton kernels: on a GPU if there is one, interpreted on the CPU, and compiled for two generations."""

import logging
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from awkward_rows import assert_agree, assert_same_scores, awkward_rows
from packaging.version import Version
from plain_pixels import assert_as_plain, assert_identical, made_up, scored

from demur_core.arrays import host
from demur_core.classification import score_logits, score_probs
from demur_core.distributions import score_rows
from demur_core.errors import InputError
from demur_core.gpu import fused, members, pixels
from demur_core.gpu.reference import mean_and_variance_of_probs, reference_rows
from demur_core.quick_scores import score_quickly
from demur_core.regression import moments_of_members
from demur_core.rounding import rounded

triton = pytest.importorskip("triton")

from demur_core.gpu import triton_classifiers, triton_kernels, triton_members, triton_pixels  # noqa: E402

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
POINTERS = {torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.float64: "*fp64"}
PIXEL_VARIANTS = [
    pixels.Variant(False, False, False, False, "pixels", 32),
    pixels.Variant(True, False, True, True, "classes", 256),
    pixels.Variant(False, True, True, True, "neither", 4),
]

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def normal(*shape, dtype=torch.float32):
    return (4 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(DEVICE, dtype)


@pytest.mark.skipif(
    Version(triton.__version__).release < (3, 7) and Version(np.__version__).release >= (2, 5),
    reason="this Triton's interpreter does not work with this NumPy",
)
def test_in_the_interpreter():
    """Triton reads the variable when it is imported, so these tests need a process of their own."""
    command = [sys.executable, "-m", "pytest", f"{__file__}::TestRunning", "-q", "-W", "ignore"]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert (run.returncode, "skipped" in run.stdout) == (0, False), run.stdout[-3000:]


@pytest.mark.skipif(
    not INTERPRETED and not torch.cuda.is_available(), reason="needs a GPU or the interpreter"
)
class TestRunning:
    @pytest.fixture(autouse=True)
    def nothing_gives_way(self, caplog):
        yield
        assert not caplog.get_records("call")

    @pytest.fixture
    def untried(self, monkeypatch):
        """The interpreter is slow, so only some tests run the trials."""
        monkeypatch.setattr(fused, "passes_trial", lambda *_: True)

    @pytest.mark.parametrize("dtype", fused.FLOAT_TYPES)
    def test_wide_rows_agree_with_the_reference(self, dtype, monkeypatch, untried):
        monkeypatch.setattr(triton_kernels, "TILES_AT_ONCE", 2)  # so that joining takes several rounds
        logits = awkward_rows(np.random.default_rng(0), 2 * triton_kernels.TILE + 5, dtype).to(DEVICE)
        unit = "nats" if dtype == torch.float32 else "bits"
        whole = score_rows(logits, unit)
        assert_same_scores(whole, reference_rows(logits, False, unit)[0])
        assert torch.equal(score_rows(logits[3:4].float(), unit).table, whole.table[:, 3:4])

    def test_the_trials_pass(self):
        assert fused.is_trusted(DEVICE, torch.bfloat16, is_spaced=True)
        for shape in ((1, 3), (2, 1, 10)):
            assert fused.classifier_rows(normal(*shape, dtype=torch.float16), False, "bits") is not None

    def test_a_view_of_token_logits_is_read_in_place(self, untried, monkeypatch):
        logits = normal(2, 3, 1032, dtype=torch.bfloat16)
        views = [logits[:, :-1], logits[:, 1:, 3:], logits[:, :2].mT.contiguous().mT]
        expected = [score_rows(view.contiguous()).table for view in views]
        monkeypatch.setattr(torch.Tensor, "reshape", None)
        for view, table in zip(views, expected, strict=True):
            assert torch.equal(score_rows(view).table, table)

    @pytest.mark.parametrize(
        ("width", "dtype"),
        [
            (2, torch.float64),
            (5, torch.float32),
            (10, torch.bfloat16),
            (300, torch.float16),
            (1100, torch.float64),
        ],
    )
    def test_a_classifiers_rows_agree_with_the_exact_code(self, width, dtype, untried, monkeypatch):
        monkeypatch.setattr(fused, "BLOCK_WIDTHS", fused.BLOCK_WIDTHS[: 4 if INTERPRETED else None])
        rng = np.random.default_rng(width)
        rows = awkward_rows(rng, width, dtype)
        passes = awkward_rows(rng, width, torch.float64)[:11] + torch.tensor(rng.normal(size=(3, 11, width)))
        assert_agree(rows.to(DEVICE), unit="nats")
        probs = rows.double().softmax(-1)[:11]
        if INTERPRETED and dtype == torch.bfloat16:  # it misreads that type's subnormal numbers
            probs[probs < torch.finfo(dtype).tiny] = 0
        assert_agree(probs.to(DEVICE, dtype), are_probs=True)
        assert_agree(passes.to(DEVICE, dtype))
        assert_agree(passes.softmax(-1).to(DEVICE, dtype), are_probs=True, unit="nats")

    @pytest.mark.parametrize("shape", [(7,), (70, 10), (4, 5, 100), (2, 4100)])
    def test_ordinary_rows_need_no_exact_code_and_the_device_has_their_rounded_scores(
        self, shape, untried, monkeypatch
    ):
        monkeypatch.setattr("demur_core.quick_scores.QuickScores.score_exactly", None)
        quick = assert_agree(normal(*shape))
        assert np.array_equal(rounded(quick.scores.table), quick.scores.table)
        assert quick.on_device.table[: len(quick.scores)].tolist() == quick.scores.table.tolist()
        assert quick.on_device.top.tolist() == quick.prediction.tolist()

    def test_neither_the_batch_nor_its_layout_moves_a_bit(self, untried):
        logits = normal(3, 70, 10, dtype=torch.bfloat16)
        whole = score_quickly(logits).scores.table
        sliced = torch.nn.functional.pad(logits.float(), (1, 2, 0, 1))[:, :-1, 1:-2]
        for view in (sliced, logits.permute(2, 1, 0).contiguous().permute(2, 1, 0)):
            assert np.array_equal(score_quickly(view).scores.table, whole)
        assert np.array_equal(score_quickly(logits[:, 66:67]).scores.table, whole[:, 66:67])

    def test_rows_near_a_threshold_are_settled_on_the_device_too(self, untried):
        logits = normal(3, 4100)
        exact, quick = rounded(host(score_logits(logits).scores["entropy"])), score_quickly(logits)
        assert quick.scores["entropy"][1] != exact[1]
        quick.settle_near("entropy", exact[1:2])
        assert quick.scores["entropy"][1] == quick.on_device.table[0, 1].item() == exact[1]

    @pytest.mark.parametrize("shape", [(1, 2, 20), (2, 2, 20), (1, 1, 4100)])
    def test_a_fault_is_refused_as_the_exact_code_refuses_it(self, shape, untried):
        faults = [(False, math.nan), (False, math.inf), (False, None)]
        faults += [(True, fault) for fault in (math.nan, -1e-3, 0.5, math.inf)]
        for are_probs, fault in faults:
            outputs = torch.full(shape, 1 / shape[-1], device=DEVICE)
            outputs[..., 0] += 0.01  # or the tie alone would have it scored again
            outputs[0, :, 1] += 0.005
            if fault is None:
                outputs[-1, -1] = -math.inf
            else:
                outputs[-1, -1, -2] = fault
            with pytest.raises(InputError) as exact:
                (score_probs if are_probs else score_logits)(outputs)
            with pytest.raises(InputError) as quick:
                score_quickly(outputs, are_probs)
            assert (quick.value.path, quick.value.problem) == (exact.value.path, exact.value.problem)

    @pytest.mark.parametrize(
        ("shape", "dtype"),
        [((3, 300), torch.float64), ((20, 9, 5), torch.bfloat16), ((7, 5, 70), torch.float32)],
    )
    @pytest.mark.parametrize("has_variances", [False, True])
    def test_members_moments_are_the_cpus_to_the_bit(self, shape, dtype, has_variances):
        given = normal(*shape, dtype=dtype)[:, :-1]
        given[:, 2] = given[0, 2].clone()
        variances = np.asfortranarray(host(given.float().abs())) if has_variances else None
        found, expected = members.reduce_members(given, variances), moments_of_members(host(given), variances)
        for moment, exact in zip(found.moments, expected, strict=True):
            assert moment is exact is None or np.array_equal(host(moment), exact)
        assert np.array_equal(host(found.std), np.sqrt(expected.total_var))
        both = np.stack([expected.total_var, expected.epistemic_var]).reshape(2, given.shape[1], -1)
        np.testing.assert_allclose(found.mean_variances, both.mean(-1), rtol=1e-14)
        assert np.flatnonzero(found.identical).tolist() == [2]

    @pytest.mark.parametrize("fault", [math.nan, math.inf, -1.1e100])
    def test_faulty_members_are_left_to_the_general_code(self, fault, untried):
        good = normal(3, 4, 70, dtype=torch.float64).abs()
        bad = good.clone()
        bad[2, 3, 69] = fault
        assert members.reduce_members(1e98 * good, good) is not None
        for given in ((bad, None), (good, bad), (good, -good), (good, good[:, 1:]), (good.long(), None)):
            assert members.reduce_members(*given) is None

    @pytest.fixture
    def small_parts(self, monkeypatch):
        """Have a small image take several parts, and joining them several rounds."""
        monkeypatch.setattr(triton_pixels, "TILE", 256)
        monkeypatch.setattr(triton_pixels, "STEPS", 2)

    @pytest.mark.parametrize(
        ("shape", "are_probs", "dtype"),
        [
            ((1, 2, 19, 5, 7), False, torch.float32),
            ((1, 1, 70, 3, 5), False, torch.bfloat16),
            ((3, 2, 4, 9, 15), False, torch.float64),
            ((2, 1, 5, 9, 9), True, torch.float16),
            ((1, 2, 1, 3, 1), True, torch.float32),
            ((2, 1, 1, 3, 4), False, torch.float32),
        ],
    )
    def test_pixels_agree_with_plain_numpy(self, shape, are_probs, dtype, untried, small_parts):
        values = torch.tensor(made_up(shape, are_probs)).to(DEVICE, dtype)
        if not are_probs:
            values[:, :, 0, 0, 0], values[:, :, :, 1, 0] = -math.inf, 0
            values[0, 0, 0, 2, 0] = math.inf if shape[2] == 1 else 60
        spaced = torch.cat([values, values], -1)[..., : shape[-1]]
        for view in (values.movedim(2, -1).contiguous().movedim(-1, 2), spaced, values):
            whole = scored(view, are_probs)
            assert whole.prediction.device == whole.doubt.device == values.device
            assert_as_plain(whole, values, are_probs)
        assert_identical(scored(values[:, -1:], are_probs), whole, slice(-1, None))

    @pytest.mark.parametrize(
        ("pixel", "are_probs"),
        [
            ([-math.inf] * 2, False),
            ([-0.1, 1.1], True),
            ([0.5, 0.6], True),
            ([1, math.nan], True),
            ([2], True),
        ],
    )
    def test_a_faulty_pixel_is_refused(self, pixel, are_probs, untried, small_parts):
        values = torch.tensor(made_up((1, 2, len(pixel), 2, 3), are_probs), device=DEVICE)
        values[0, 1, :, 1, 2] = torch.tensor(pixel)
        with pytest.raises(InputError, match="image 1, row 1, column 2"):
            scored(values, are_probs)

    @pytest.mark.parametrize("variant", PIXEL_VARIANTS)
    def test_the_trials_for_pixels_pass(self, variant, small_parts):
        assert fused.passes_trial(pixels._try_pixels, DEVICE, torch.float16, variant)


def compiled(kernel, pointers, constants, warps, capability=90, **options):
    types = dict.fromkeys(("results", "of_each_pass", "powers", "moments", "sums"), "*fp64") | pointers
    signature = {
        name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names
    }
    aligned = [name for name in types if name in signature and name not in kernel.do_not_specialize]
    hints = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = triton.compiler.ASTSource(kernel, signature, constants, hints)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    code = triton.compile(source, target, {"num_warps": warps, **options}).asm
    assert code["cubin"][:4] == b"\x7fELF"
    return code


def pointers_to_compile(columns):
    """Each variant takes a second or two, so all float types are compiled at one width, unless asked."""
    return list(POINTERS.values()) if columns == 64 or os.environ.get("ALL_VARIANTS") else ["*bf16"]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("dtype", fused.FLOAT_TYPES)
def test_the_kernel_for_wide_rows_compiles_with_wide_loads(capability, dtype):
    def tiles(is_spaced, vector):
        pointers = {"logits": POINTERS[dtype], "summaries": "*fp32"}
        constants = {"STEPS": triton_kernels.STEPS, "LANES": triton_kernels.LANES}
        constants |= {"IS_SPACED": is_spaced, "VECTOR": vector}
        return compiled(triton_kernels.summarise_tiles, pointers, constants, triton_kernels.WARPS, capability)

    four_logits_at_once = f"ld.global.v{dtype.itemsize}.b32"
    assert four_logits_at_once in tiles(False, 8)["ptx"]
    if capability == 90:
        assert four_logits_at_once not in tiles(False, 1)["ptx"] + tiles(True, 1)["ptx"]
    constants = {"TILE": triton_kernels.TILE, "BLOCK": triton_kernels.TILES_AT_ONCE}
    compiled(triton_kernels.join_tiles, {"summaries": "*fp32"}, constants, 1, capability)


@pytest.mark.parametrize("kernel", ["score_each_pass", "score_mean_of_passes"])
@pytest.mark.parametrize("columns", fused.BLOCK_WIDTHS)
def test_the_kernels_for_classifiers_compile_with_one_layout_for_every_float_type(kernel, columns):
    constants, layouts = {"ROWS": max(triton_classifiers.BLOCK // columns, 1), "COLUMNS": columns}, set()
    for pointer in pointers_to_compile(columns):
        code = compiled(
            getattr(triton_classifiers, kernel), {"outputs": pointer}, constants, triton_classifiers.WARPS
        )
        layouts.add(tuple(line for line in code["ttgir"].splitlines() if line.startswith("#blocked")))
    assert len(layouts) == 1


@pytest.mark.parametrize("has_variances", [False, True])
@pytest.mark.parametrize("columns", members.BLOCK_WIDTHS)
def test_the_kernel_for_members_compiles_to_plain_arithmetic(columns, has_variances):
    constants = {"HAS_VARIANCES": has_variances, "ROWS": triton_members.BLOCK // columns, "COLUMNS": columns}
    for pointer in pointers_to_compile(columns):
        pointers = {"members": pointer, "variances": pointer}
        kernel, warps = triton_members.combine_members, triton_members.WARPS
        code = compiled(kernel, pointers, constants, warps, **triton_members.OPTIONS)["ptx"]
        assert ("div.rn.f64" in code, "sqrt.rn.f64" in code, "fma." in code) == (True, True, False)


@pytest.mark.parametrize(
    ("variant", "pointer"), list(zip(PIXEL_VARIANTS, ["*fp32", "*bf16", "*fp64"], strict=True))
)
def test_the_kernels_for_pixels_compile(variant, pointer):
    constants = {name.upper(): value for name, value in variant._asdict().items()}
    constants |= {"PIXELS": triton_pixels.TILE // variant.classes, "STEPS": triton_pixels.STEPS}
    if not variant.has_positive:
        constants["is_positive"] = None
    pointers = {"outputs": pointer, "prediction": "*i64", "doubts": "*fp32", "positive_probs": "*fp32"}
    pointers |= {"is_positive": "*i8"} if variant.has_positive else {}
    compiled(triton_pixels.score_parts, pointers, constants, triton_pixels.WARPS, **triton_pixels.OPTIONS)
    constants = {"CLASSES": variant.classes, "PARTS": constants["PIXELS"]}
    compiled(triton_pixels.join_parts, {}, constants, triton_pixels.WARPS)


@pytest.mark.parametrize("are_probs", [False, True])
@pytest.mark.parametrize("shape", [(1, 2, 5, 9, 7), (3, 2, 1, 9, 7), (2, 1, 300, 2, 2)])
def test_without_a_sound_kernel_torch_scores_pixels(shape, are_probs, monkeypatch, caplog, device):
    def faulty(values, positive, variant):
        maps, table = pixels._by_torch(values, variant.are_probs, positive)
        table[:, 0] *= 1 + 1e-4
        return maps, table

    monkeypatch.setattr(fused, "_trusted", {})
    monkeypatch.setattr(pixels, "_by_triton", faulty)
    monkeypatch.setattr(triton_pixels, "TILE", 16)
    monkeypatch.setattr(pixels, "_BLOCK_NUMBERS", 100)
    values = torch.tensor(made_up(shape, are_probs), device=device)
    assert_as_plain(scored(values, are_probs), values, are_probs)
    assert ("its results differ" in caplog.text) == (shape[2] <= max(pixels.CLASS_BLOCKS))
    values[-1, 0, 0, 1, 1] = math.nan
    with pytest.raises(InputError, match="image 0, row 1, column 1"):
        scored(values, are_probs)


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_a_kernel_that_is_missing_or_wrong_gives_way_to_the_reference(fault, monkeypatch, caplog, device):
    def faulty(outputs, *_):
        if fault == "missing":
            raise ModuleNotFoundError("No module named 'triton'")
        rows, _ = reference_rows(outputs.reshape(-1, outputs.shape[-1]), False)
        return torch.cat([rows.table * (1 + 1e-4), rows.top[None].view(torch.float64)])

    monkeypatch.setattr(fused, "_trusted", {})
    monkeypatch.setattr(triton_kernels, "wide_rows", faulty)
    monkeypatch.setattr(triton_classifiers, "classifier_rows", faulty)
    monkeypatch.setattr("demur_core.quick_scores._EXACT_NUMBERS", 9000)
    logits = awkward_rows(np.random.default_rng(0), 2000, torch.float32).to(device)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert_same_scores(score_rows(logits), reference_rows(logits, False)[0])
            assert assert_agree(logits).on_device is None
    assert ["reference" in record.message for record in caplog.records] == [True, True]


@pytest.mark.parametrize("form", [host, torch.as_tensor])
def test_without_a_kernel_a_view_of_token_logits_is_scored_in_blocks(form, monkeypatch, device):
    monkeypatch.setattr("demur_core.arrays._BLOCK_ELEMENTS", 200)
    view = torch.randn(5, 4, 30, generator=torch.Generator().manual_seed(0)).to(device)[:, :-1]
    expected = reference_rows(view.reshape(-1, 30), False)[0]
    assert_same_scores(score_rows(form(view)), expected)


@pytest.mark.parametrize("n_passes", [1, 3])
def test_probabilities_on_the_device_are_the_exact_codes(n_passes, monkeypatch, device):
    monkeypatch.setattr("demur_core.arrays._BLOCK_ELEMENTS", 200)
    logits = torch.randn(n_passes, 9, 30, generator=torch.Generator().manual_seed(0)).to(device)
    for outputs, score in ((logits, score_logits), (1.01 * logits.softmax(-1), score_probs)):
        moments = mean_and_variance_of_probs(outputs, score is score_probs)
        torch.testing.assert_close(moments, tuple(score(outputs)[1:3]), rtol=1e-11, atol=0)


@needs_a_gpu
@pytest.mark.parametrize("dtype", fused.ALL_FLOAT_TYPES)
@pytest.mark.parametrize("shape", [(1, 65, 151_936), (30, 257, 1000), (1, 2049, 1000)])
def test_on_a_gpu_the_kernels_are_used_and_need_no_large_temporary(shape, dtype):
    logits = normal(*shape, dtype=dtype)[:, :-1]
    assert score_quickly(logits).on_device is not None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    score_quickly(logits)
    if dtype in fused.FLOAT_TYPES and shape[-1] > 1000:
        score_rows(logits)
    assert torch.cuda.max_memory_allocated() - before < logits.nbytes / 10
