"""Builds `stand_in.c`, which is preloaded and answers for NVIDIA's libraries under the unpatched PyTorch.

    python tests/gpu_stand_in/library.py COMMAND...    runs a command on it

Its kernels only take time, by a formula, and its memory reads as zeros. These variables change it:

    STANDIN_SLOWDOWN  multiplies each kernel's time (1)
    STANDIN_GPUS      1 or 2 (1)
    STANDIN_SPIN      waiting spins, as CUDA does; 0 sleeps, so that tests can share cores (1)
    STANDIN_TUNED     the time of the convolution that only cudnn.benchmark finds (0.6)
    STANDIN_READINGS  a folder of files that replace NVML's readings, to plant a hot, lost or shared card
    STANDIN_MAJOR, STANDIN_MEMORY   the compute capability (8), and the bytes of memory (24e9)
"""

import contextlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("platlib"))
HEADERS = [*(f"nvidia/{part}/include" for part in ("cu13", "cudnn", "nccl")), "triton/backends/nvidia/include"]
IMPORTERS = ("torch_cuda", "c10_cuda", "torch_python", "torch_cpu", "caffe2_nvrtc")
IMPORTED = r" ((?:_*cuda[A-Z]|cu[A-Z]|cublas|cudnn|nccl|cupti)\w*)"
# These return something other than a status, so the real libraries answer.
LEFT_REAL = (
    r"Error(String|Name)|GetLastError(?<!cudaGetLastError)|ResultString|CallbackName"
    r"|(?<!Runtime)(?<!Driver)GetVersion|CudartVersion|GetProperty|^cuFile"
)
LOOKED_UP_LATER = """
    cuInit cuCtxGetLimit cuCtxSetLimit cuOccupancyMaxActiveClusters cuTensorMapEncodeIm2col nvmlInit nvmlInit_v2
    nvmlInitWithFlags nvmlShutdown nvmlSystemGetCudaDriverVersion_v2 nvmlDeviceGetHandleByPciBusId_v2
    nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetComputeRunningProcesses
"""


def can_be_built():
    return all((PACKAGES / folder).is_dir() for folder in HEADERS)


def build(folder):
    """Whatever PyTorch imports and `stand_in.c` lacks returns success."""
    libraries = [PACKAGES / f"torch/lib/lib{name}.so" for name in IMPORTERS]
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True)
    names = {name for name in re.findall(IMPORTED, symbols) if not re.search(LEFT_REAL, name)}
    rest = folder / "rest.c"
    stubs = (f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in {*names, *LOOKED_UP_LATER.split()})
    rest.write_text("".join(stubs))
    options = ["-O1", "-w", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1"]
    sources = [Path(__file__).with_name("stand_in.c"), rest, *(f"-I{PACKAGES / each}" for each in HEADERS)]
    subprocess.run(["cc", *options, "-o", folder / "libcuda.so.1", *sources], check=True)
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return folder


@contextlib.contextmanager
def device(folder):
    """The variables under which processes share one new device."""
    segment = subprocess.check_output(["ipcmk", "-M", "1M", "-p", "0600"], text=True).split()[-1]
    try:
        yield {"STANDIN_SHM": segment, "LD_PRELOAD": str(folder / "libcuda.so.1"), "LD_LIBRARY_PATH": str(folder)}
    finally:
        subprocess.run(["ipcrm", "-m", segment], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as built, device(build(Path(built))) as variables:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, **variables}))
