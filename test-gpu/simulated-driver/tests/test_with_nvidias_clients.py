"""Checks the simulated driver, and the guard on it, with NVIDIA's own clients and headers."""

import json
import re
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import unittest
from pathlib import Path

REPO = Path(__file__).resolve().parents[3]
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
HEADERS = NVIDIA / "cu13/include"
GUARD = REPO / "build/common/libgpu_mem_guard.so"
TERMS = "version:2,step:0,card:,job_mib:1024,step_mib:1024,ledger:"
GUARDED = ["env", f"LD_PRELOAD={GUARD}", f"SLURM_GPU_MEM_GUARD={TERMS}"]
SLICE = {"profile": "3g.20gb", "memory_mib": 19968, "gi": 2}
MACHINE = {
    "context_mib": 300,
    "gpus": [
        {"name": "Tesla T4", "minor": 3, "memory_mib": 15360, "reserved_mib": 360, "cpus": [0, 65]},
        {"name": "NVIDIA A100", "minor": 0, "memory_mib": 40960, "links": [0], "slices": [SLICE]},
    ],
}
PRELUDE = """
import pynvml as nvml
from cuda.bindings import driver as cu
MIB = 1 << 20
def ok(result):
    assert result[0] == cu.CUresult.CUDA_SUCCESS, result
    return result[-1]
def refused(result):
    assert result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY, result
def start():
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
def fails(error, call, *arguments):
    try:
        call(*arguments)
    except error:
        return
    raise AssertionError(f"{call} gave no {error}")
"""


class Clients(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "state").mkdir()

    def run_on(self, machine, command, **variables):
        (self.folder / "gpus.json").write_text(json.dumps(machine))
        env = {
            "PATH": f"{self.folder}:/usr/bin:/bin",
            "LD_LIBRARY_PATH": str(REPO / "build/test"),
            "SIMULATED_GPUS": str(self.folder / "gpus.json"),
            **variables,
        }
        ran = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        self.assertEqual(ran.returncode, 0, ran.stdout + ran.stderr)
        return ran

    def python(self, code, prefix=(), machine=MACHINE, **variables):
        command = [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        return self.run_on(machine, command, **variables)

    def test_nvml_describes_the_machine(self):
        self.python("""
            fails(nvml.NVMLError_Uninitialized, nvml.nvmlDeviceGetCount)
            nvml.nvmlInit()
            t4, a100 = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
            assert (nvml.nvmlDeviceGetName(t4), nvml.nvmlDeviceGetMinorNumber(t4)) == ("Tesla T4", 3)
            assert nvml.nvmlDeviceGetComputeMode(t4) == nvml.NVML_COMPUTEMODE_DEFAULT
            assert list(nvml.nvmlDeviceGetCpuAffinity(t4, 2)) == [1, 2]
            memory = nvml.nvmlDeviceGetMemoryInfo(t4, nvml.nvmlMemory_v2)
            assert (memory.total, memory.reserved, memory.used) == (15360 * MIB, 360 * MIB, 0)
            assert nvml.nvmlDeviceGetMemoryInfo(t4).free == 15000 * MIB
            far_end = nvml.nvmlDeviceGetNvLinkRemotePciInfo(a100, 0)
            assert far_end.busId == nvml.nvmlDeviceGetPciInfo(t4).busId == "00000000:01:00.0"
            piece = nvml.nvmlDeviceGetMigDeviceHandleByIndex(a100, 0)
            assert nvml.nvmlDeviceGetGpuInstanceId(piece) == 2
            assert nvml.nvmlDeviceGetUUID(piece).startswith("MIG-")
            fails(nvml.NVMLError_NotFound, nvml.nvmlDeviceGetMigDeviceHandleByIndex, a100, 1)
            fails(nvml.NVMLError_NotSupported, nvml.nvmlDeviceGetMigMode, t4)
            fails(nvml.NVMLError_InvalidArgument, nvml.nvmlDeviceGetHandleByIndex, 2)
            fails(nvml.NVMLError_ArgumentVersionMismatch, nvml.nvmlDeviceGetMemoryInfo, t4, 7)
        """)

    def test_faults_have_nvmls_codes(self):
        for fault, error in [
            ("not_loaded", "DriverNotLoaded"),
            ("version_mismatch", "LibRmVersionMismatch"),
        ]:
            self.python(f"fails(nvml.NVMLError_{error}, nvml.nvmlInit)", machine={"fault": fault})
        lost = (
            "nvml.nvmlInit(); fails(nvml.NVMLError_GpuIsLost, nvml.nvmlDeviceGetHandleByIndex, 0)"
        )
        self.python(lost, machine={"gpus": [{"lost": True}]})

    def test_both_libraries_share_their_state(self):
        self.python("""
            import os
            start()
            ok(cu.cuMemAlloc(1000 * MIB))
            nvml.nvmlInit()
            [process] = nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(0))
            assert (process.pid, process.usedGpuMemory) == (os.getpid(), 1300 * MIB)
            assert cu.cuMemGetInfo()[1:] == (13700 * MIB, 15360 * MIB)
            refused(cu.cuMemAlloc(14000 * MIB))
        """)

    def test_the_guard_holds_nvidias_bindings(self):
        code = """
            start()
            nvml.nvmlInit()
            card = nvml.nvmlDeviceGetHandleByIndex(0)
            assert cu.cuMemGetInfo()[1:] == (724 * MIB, 1024 * MIB)
            assert ok(cu.cuDeviceTotalMem(0)) == 1024 * MIB
            for memory in nvml.nvmlDeviceGetMemoryInfo(card), nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2):
                assert (memory.total, memory.free, memory.used) == (1024 * MIB, 724 * MIB, 300 * MIB)
            pinned = cu.CUmemAllocationProp()
            pinned.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            def array(size):
                shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
                shape.Width, shape.Height, shape.Depth, shape.NumChannels = 1024, 128, size // MIB, 2
                shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
                return cu.cuArray3DCreate(shape)
            def graph(size):
                node = cu.CUDA_MEM_ALLOC_NODE_PARAMS()
                node.bytesize = size
                node.poolProps.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
                return cu.cuGraphAddMemAllocNode(ok(cu.cuGraphCreate(0)), None, 0, node)
            for allocate, free in [
                (cu.cuMemAlloc, cu.cuMemFree),
                (lambda size: cu.cuMemAllocManaged(size, 1), cu.cuMemFree),
                (lambda size: cu.cuMemAllocAsync(size, 0), lambda at: cu.cuMemFreeAsync(at, 0)),
                (lambda size: cu.cuMemCreate(size, pinned, 0), cu.cuMemRelease),
                (array, cu.cuArrayDestroy),
                (graph, lambda node: (0,)),
            ]:
                held = ok(allocate(512 * MIB))
                refused(allocate(256 * MIB))
                ok(free(held))
        """
        for per_thread in "01":
            ran = self.python(code, GUARDED, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
            self.assertIn("this job's share is 1024 MiB", ran.stderr)

    def test_the_guard_reads_nvidias_constants_and_records(self):
        code = """
            start()
            Place, Kind = cu.CUmemLocationType, cu.CUmemAllocationType
            free = lambda: cu.cuMemGetInfo()[1] // MIB
            stream, host = ok(cu.cuStreamCreate(1)), cu.CUmemLocation()
            host.type = Place.CU_MEM_LOCATION_TYPE_HOST
            pool = ok(cu.cuMemGetDefaultMemPool(host, Kind.CU_MEM_ALLOCATION_TYPE_PINNED))
            ok(cu.cuMemAllocFromPoolAsync(8192 * MIB, pool, stream))
            assert free() == 724
            refused(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, 800 * MIB))
            refused(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 4096))
            ok(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 2048))
            assert free() == 460
            node = cu.CUgraphNodeParams()
            node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC
            node.alloc.poolProps.location.type = Place.CU_MEM_LOCATION_TYPE_DEVICE
            node.alloc.bytesize = 100 * MIB
            ok(cu.cuGraphAddNode(ok(cu.cuGraphCreate(0)), None, None, 0, node))
            assert free() == 360
            ok(cu.cuMemAllocAsync(32 * MIB, stream))
            ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
            refused(cu.cuMemAllocAsync(400 * MIB, stream))
            ok(cu.cuMemAllocAsync(128 * MIB, stream))
            graph = ok(cu.cuStreamEndCapture(stream))
            ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), stream))
            reserved = cu.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
            assert (int(ok(cu.cuDeviceGetGraphMemAttribute(0, reserved))), free()) == (128 * MIB, 200)
        """
        self.python(code, GUARDED)

    def test_the_real_runtimes_lookups_come_through_the_guard(self):
        """Only the guard asks the driver's resolver again for the same name at its own version."""
        for runtime in "cuda_runtime/lib/libcudart.so.12", "cu13/lib/libcudart.so.13":
            with self.subTest(runtime):
                self.check_lookups_of(NVIDIA / runtime)

    def check_lookups_of(self, runtime):
        code = f"""
            import ctypes
            ctypes.CDLL("{runtime}").cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
        """
        counts = []
        for prefix in [(), GUARDED]:
            self.python(code, prefix, SIMULATED_LOOKUPS="1")
            log = self.folder / "state/lookups"
            counts.append([line.split()[0] for line in log.read_text().splitlines()])
            log.unlink()
        bare, guarded = counts
        self.assertGreater(len(bare), 300)
        for name in ["cuMemAlloc", "cuMemAllocAsync", "cuLibraryLoadData", "cuCtxSynchronize"]:
            self.assertGreater(guarded.count(name), bare.count(name), name)
        self.assertEqual(guarded.count("cuLaunchKernel"), bare.count("cuLaunchKernel"))


class Headers(unittest.TestCase):
    def source(self, *folders):
        return "".join(path.read_text() for name in folders for path in (REPO / name).rglob("*.rs"))

    def test_return_codes_are_those_of_the_headers(self):
        for file, header, prefix in [
            ("nvml.rs", "nvml.h", "NVML_ERROR_"),
            ("cuda/mod.rs", "cuda.h", "CUDA_ERROR_"),
            ("cuda/streams.rs", "cuda.h", "CUDA_ERROR_"),
            ("process.rs", "cuda.h", "CUDA_ERROR_"),
        ]:
            real = dict(re.findall(prefix + r"(\w+)\s*=\s*(\d+)", (HEADERS / header).read_text()))
            text = (REPO / "test-gpu/simulated-driver/src" / file).read_text()
            ours = dict(re.findall(r"const (?!VERSION)(\w+): c_int = (\d+);", text))
            self.assertTrue(ours and ours.items() <= real.items(), ours)

    def test_each_function_has_the_version_and_arity_of_cudatypedefs_h(self):
        header = "".join(path.read_text() for path in HEADERS.glob("cuda*Typedefs.h"))
        real = dict(re.findall(r"PFN_(\w+)\)\((.*)\);", header))
        ours = self.source("crates/guard/src", "test-gpu/simulated-driver/src")
        functions = re.findall(r"(\d+) fn (cu\w+)\(([^)]*)\)", ours)
        self.assertGreater(len(functions), 100)
        for since, name, arguments in functions:
            key = f"{name.split('_')[0]}_v{since}" + ("_ptsz" if name.endswith("_ptsz") else "")
            arity = 0 if real[key] == "void" else real[key].count(",") + 1
            self.assertEqual(arguments.count(": "), arity, name)


if __name__ == "__main__":
    unittest.main()
