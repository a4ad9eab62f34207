"""The cache of compiled loops saves time, and no fault in it costs more than a compilation."""

import importlib
import os
import resource
import signal
import subprocess
import sys

import llvmlite.binding
import numba
import pytest

from demur_core import compiled

HEAD = "from demur_core.compiled import compiled\n"
CONSTANT = "OFFSET = 0x1122334455667788\n"
INNER = HEAD + "from sample.constant import OFFSET\n@compiled()\ndef offset():\n    return OFFSET\n"
OUTER = HEAD + "from sample import inner\n@compiled()\ndef shifted(x):\n    return x + inner.offset()\n"
RIGHT = 0x1122334455667789


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Write a package of loops, and give the folder that NUMBA_CACHE_DIR names."""
    (tmp_path / "sample").mkdir()
    for name, source in {"constant": CONSTANT, "inner": INNER, "outer": OUTER}.items():
        (tmp_path / "sample" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    numba.config.reload_config()
    yield tmp_path / "cache"
    monkeypatch.undo()
    numba.config.reload_config()


def start():
    """Call the loop as a new process would, and give its result and whether it had to be compiled."""
    for name in ("sample", "sample.constant", "sample.inner", "sample.outer"):
        sys.modules.pop(name, None)
    loop = importlib.import_module("sample.outer").shifted
    return loop(1), bool(loop.stats.cache_misses)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    "one bit of the machine code": lambda content: content.replace(b"\x88\x77\x66\x55", b"\x88\x77\x66\x54"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_costs_one_compilation(cache, damage):
    assert [start(), start()] == [(RIGHT, True), (RIGHT, False)]
    for path in files(cache):
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert start()[0] == RIGHT
    assert start() == (RIGHT, False)


def test_a_disk_that_takes_no_more_costs_a_compilation_and_keeps_no_scraps(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        outcome = start()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert outcome == (RIGHT, True)
    assert {path.suffix for path in files(cache.parent)} == {".py"}


def test_a_change_to_what_a_loop_imports_is_noticed(cache):
    start()
    (cache.parent / "sample" / "constant.py").write_text("OFFSET = 5")
    assert start() == (6, True)


def test_code_that_was_built_elsewhere_for_the_family_of_this_cpu_is_used(cache):
    families = compiled.cpu_families(llvmlite.binding.get_host_cpu_features().flatten())
    if not families:
        pytest.skip("This CPU is older than any family")
    name, options = families[0]
    builder = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": options, "NUMBA_CACHE_DIR": ""}
    builder["PYTHONPATH"] = os.pathsep.join(sys.path)
    program = "from sample import outer; outer.shifted(1)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | builder, check=True)
    for source in cache.parent.rglob("*.py"):
        os.utime(source, (0, 0))  # an image's layers round the times of files
    assert start() == (RIGHT, False)
    assert not cache.exists()


def test_a_cpu_is_in_no_family_that_needs_a_feature_which_it_lacks():
    haswell = "+avx,+avx2,-avx512f,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,"
    haswell += "+sse4.2,+ssse3,+xsave"
    assert compiled.cpu_families(haswell) == [("x86-64-v3", "")]
    assert compiled.cpu_families(haswell.replace("+fma", "-fma")) == []
