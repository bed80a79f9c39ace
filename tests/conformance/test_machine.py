import shutil
import subprocess

import pytest

from gpumatrix.conformance.cases import Case, devices_for
from gpumatrix.conformance.machine import Gpu, Machine, survey, visible_among

PRESENT = [Gpu("A", "GPU-aa11", "8.0"), Gpu("B", "GPU-ab22", "9.0")]
DRIVER_WITH_ONE_MIG_INSTANCE = r"""
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "A100 MIG 1g.5gb", size); return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0x11, 16); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? 8 : 0; return 0; }
"""


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        (None, "AB"),
        ("", ""),
        ("-1", ""),
        ("7", ""),
        ("1,0", "BA"),
        ("0, 7,1", "A"),
        ("0,0", ""),
        ("GPU-ab22", "B"),
        ("GPU-aa,GPU-ab", "AB"),
        ("GPU-a", ""),
        ("NoDevFiles", ""),
    ],
)
def test_visible_devices(setting, names):
    assert "".join(gpu.name for gpu in visible_among(PRESENT, setting)) == names


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_cudas_own_list_is_preferred_because_it_knows_mig(tmp_path, monkeypatch):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER_WITH_ONE_MIG_INSTANCE, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    machine = survey()
    assert machine.gpus == (Gpu("A100 MIG 1g.5gb", "GPU-11111111-1111-1111-1111-111111111111", "8.0"),)
    assert machine.driver_cuda == "12.8"


def test_mps_is_one_more_device_for_torch_alone():
    mac = Machine(apple_silicon=True)
    assert devices_for(Case("a.b", frameworks=("torch",)), mac) == ["cpu", "cuda:0", "mps"]
    assert "mps" not in devices_for(Case("a.b", frameworks=("tensorflow",)), mac)
    assert "mps" not in devices_for(Case("a.b", needs=("gpu",), frameworks=("torch",)), mac)
