"""CUDA source becomes a cubin without a driver, keeps IEEE arithmetic, and is cached."""

import shutil

import pytest

import symop as so
from symop.runtime import cache
from symop.runtime.cuda import compiler, libraries
from symop.runtime.cuda.compiler import Nvcc, compile_cubin, find_compiler
from tests.cuda.resources import has_compiler, resource_usage

pytestmark = pytest.mark.skipif(not has_compiler(), reason="needs NVRTC or nvcc")

SOURCE = """
template <class T> __device__ T same(T x) { if constexpr (sizeof(T) == 4) return x; }  // C++17, é
extern "C" __global__ void formula(float *x) { x[0] = same(x[1] * x[2] + x[3]) / sqrtf(x[4]); }
"""
CROWDED = """
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float *x) {
    float held[48];
    _Pragma("unroll") for (int i = 0; i < 48; i++) held[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < 48; i++) x[i] = held[47 - i];
}
"""
FUTURE = 990


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The sources that reach the compiler, from an empty cache."""
    monkeypatch.setenv("SYMOP_CACHE_DIR", str(tmp_path / "a b" / "é"))
    seen, build = [], compiler._compile
    monkeypatch.setattr(
        compiler, "_compile", lambda source, *rest: seen.append(source) or build(source, *rest)
    )
    return seen


def test_the_cache_tells_builds_apart_and_repairs_damage(builds, monkeypatch):
    cubin = compile_cubin(SOURCE, 80)
    assert cubin.startswith(b"\x7fELF") and compile_cubin(SOURCE, 80) == cubin and len(builds) == 1
    (entry,) = cache.entries()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert compile_cubin(SOURCE, 80) == cubin == compile_cubin(SOURCE, 80) and len(builds) == 2
    assert compile_cubin(SOURCE, 90) != cubin
    monkeypatch.setattr(find_compiler(), "version", (*find_compiler().version, 1))
    compile_cubin(SOURCE, 80)
    assert len(builds) == 4


def assert_ieee(ptx):
    assert ptx.endswith(b"\0") and b".entry formula" in ptx
    assert all(word in ptx for word in (b"mul.rn.f32", b"add.rn.f32", b"div.rn.f32", b"sqrt.rn.f32"))
    assert not any(word in ptx for word in (b"fma.", b".ftz", b".approx"))


def test_a_newer_device_gets_ptx_with_every_rounding_kept():
    assert_ieee(compile_cubin(SOURCE, FUTURE))
    with pytest.raises(so.DeviceError, match="cannot assemble"):
        resource_usage(SOURCE, FUTURE)


def test_an_older_device_is_refused():
    with pytest.raises(so.DeviceError, match="too old.*3.5"):
        compile_cubin(SOURCE, 35)


def test_an_error_is_not_buried_under_warnings():
    unused = "".join(f"__global__ void k{i}() {{ int unused; }}\n" for i in range(60))
    with pytest.raises(so.CompileError, match=r'program.cu\(61\): error.*"absent"'):
        compile_cubin(unused + "__global__ void last() { absent(); }", 80)


def test_resources_are_those_of_each_kernel():
    usage = resource_usage(SOURCE + CROWDED, 90)
    assert set(usage) == {"formula", "crowded"}
    assert usage["formula"].registers > 0 and usage["formula"].stack == usage["formula"].spills == 0
    assert usage["crowded"].registers == 32 and usage["crowded"].stack > 0 and usage["crowded"].spills > 0


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_serves_without_nvrtc(monkeypatch):
    monkeypatch.setattr(compiler, "load_library", lambda name, release: None)
    nvcc = find_compiler.__wrapped__()
    assert isinstance(nvcc, Nvcc)
    monkeypatch.setattr(compiler, "find_compiler", lambda: nvcc)
    assert resource_usage(SOURCE, 80)["formula"].spills == 0
    assert_ieee(compile_cubin(SOURCE, FUTURE))
    with pytest.raises(so.CompileError, match="(?s)nvcc failed.*stop here"):
        compile_cubin("#error stop here", 80)


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(compiler, "load_library", lambda name, release: None)
    monkeypatch.setattr(compiler, "toolkit_folders", list)
    monkeypatch.setattr(compiler, "find_compiler", find_compiler.__wrapped__)
    assert not has_compiler()
    with pytest.raises(so.DeviceError, match=r"no CUDA compiler.*\.\[cuda\]"):
        compile_cubin(SOURCE, 80)


def test_a_compiler_that_is_newer_than_the_driver_is_not_used(monkeypatch):
    newer = Nvcc.__new__(Nvcc)
    newer.version = (13, 0)
    monkeypatch.setattr(compiler, "_compilers", lambda releases: iter([newer] * (13 in releases)))
    for module in (compiler, libraries):
        monkeypatch.setattr(module, "driver_version", lambda: (12, 4))
    with pytest.raises(so.DeviceError, match="too old for nvcc 13.*CUDA 12.4.*nvrtc-cu12"):
        find_compiler.__wrapped__()
