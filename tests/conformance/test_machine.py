"""Tests of GPU detection, with a fake driver and fake system files. None of them uses a real GPU."""

import sys

import pytest
from kit.driver import H100, P100, T4, driver, uuid_of

from gpumatrix.conformance.cases import ALWAYS_AT_HAND, Case, devices_for, obstacle_to, on_device
from gpumatrix.conformance.catalogue import all_checks
from gpumatrix.conformance.driver_state import visible_among
from gpumatrix.conformance.machine import DriverReport
from gpumatrix.conformance.probe.driver import ask_host
from gpumatrix.conformance.probe.survey import survey


@pytest.fixture
def machine_with(monkeypatch, tmp_path):
    if sys.platform != "linux":
        pytest.skip("stands in for Linux's driver and sysfs")

    def read(libraries="", visible=None, bus=(), files=None):
        monkeypatch.setenv("LD_LIBRARY_PATH", libraries)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
        if visible is None:
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        for number, (vendor, kind, owner) in enumerate(bus):
            device = tmp_path / f"sys/bus/pci/devices/0000:0{number}:00.0"
            device.mkdir(parents=True)
            (device / "vendor").write_text(f"{vendor}\n")
            (device / "class").write_text(f"{kind}\n")
            if owner:
                (device / "driver").symlink_to(f"../../drivers/{owner}")
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        answer = survey()
        return DriverReport.of(answer | {"host": ask_host(tmp_path)} if "host" in answer else answer)

    return read


def on_bus(owner):
    return [("0x10de", "0x030200", owner)]


@pytest.mark.parametrize(
    ("setting", "visible"),
    [
        (None, [0, 1]),
        ("", []),
        ("-1", []),
        ("7", []),
        ("1,0", [1, 0]),
        ("0, 7,1", [0]),
        ("0,0", []),
        ("GPU-ab22", [1]),
        ("GPU-aa,GPU-ab", [0, 1]),
        ("GPU-a", []),
        ("NoDevFiles", []),
    ],
)
def test_visible_devices(setting, visible):
    assert visible_among(["GPU-aa11", "GPU-ab22"], setting) == visible


@pytest.mark.parametrize(
    ("settings", "cause", "cure"),
    [
        (
            {"nvml_error": 18, "cuda_error": 803},
            "upgrade without a reboot (nvmlInit returned 18, cuInit returned 803)",
            "Reboot",
        ),
        ({"nvml_error": 18}, "upgrade without a reboot", "Reboot"),
        ({"cuda_error": 803, "folder": "compat"}, "/compat/libcuda.so.1, is loaded instead", "cuda-compat"),
        ({"cuda_error": 802}, "Fabric Manager", "nvidia-fabricmanager"),
        ({"cuda_error": 804}, "GeForce", "cuda-compat"),
        ({"cuda_error": 999}, "suspend", "modprobe nvidia_uvm"),
        ({"cuda_error": 34}, "stub", "LD_LIBRARY_PATH"),
        ({"cuda_error": 100}, "CUDA cannot open", "MIG"),
        ({"cuda_error": 805}, "Multi-Process Service", "nvidia-cuda-mps-control"),
        ({"cuda_error": 12345}, "cuInit returned 12345", "dmesg"),
        ({"cuda_error": -1}, "crashed the process", "dmesg"),
        ({"nvml_error": 999, "cuda_error": 100}, "systemd", "Restart the container"),
        ({"without": "libcuda.so.1"}, "libcuda.so.1, is missing", "NVIDIA_DRIVER_CAPABILITIES"),
    ],
    ids=str,
)
def test_a_driver_that_does_not_start_has_its_cause_and_cure(machine_with, settings, cause, cure):
    machine = machine_with(driver(T4, **settings))
    assert cause in machine.trouble.cause
    assert cure in machine.trouble.cure
    assert machine.gpus == ()


@pytest.mark.parametrize("cuda_error", [100, 999])
def test_a_module_that_is_not_loaded_is_a_fault_only_where_there_is_a_gpu(machine_with, cuda_error):
    libraries = driver(nvml_error=9, cuda_error=cuda_error)
    assert machine_with(libraries) == DriverReport()
    assert "modprobe nvidia" in machine_with(libraries, bus=on_bus(None)).trouble.cure


@pytest.mark.parametrize(
    ("libraries", "options", "words"),
    [
        (None, {"bus": on_bus(None)}, "The PCI bus has an NVIDIA GPU, but no driver"),
        (None, {"bus": on_bus("nouveau") * 2}, "2 NVIDIA GPUs, but the driver is nouveau"),
        (None, {"bus": on_bus("nvidia"), "files": {".dockerenv": ""}}, "container was started without GPUs"),
        ({"foreign": 1}, {"bus": on_bus("nvidia")}, "none is granted"),
    ],
)
def test_an_inaccessible_gpu_gets_a_note(machine_with, libraries, options, words):
    machine = machine_with(driver(**libraries) if libraries else "", **options)
    assert (machine.gpus, machine.trouble) == ((), None)
    assert words in machine.notes[0]


def test_other_devices_on_the_bus_are_no_gpus_of_ours(machine_with):
    assert machine_with(bus=[("0x10de", "0x040300", "snd"), ("0x8086", "0x030000", "i915")]) == DriverReport()


def test_hidden_gpus_are_told_from_absent_ones(machine_with):
    none, one = (machine_with(driver(P100, H100), visible) for visible in ("", "1"))
    assert (none.gpus, none.trouble, [gpu.uuid for gpu in one.gpus]) == ((), None, [uuid_of(1)])
    assert "hides this machine's GPUs (Tesla P100, NVIDIA H100)" in none.notes[0]
    assert "hides 1 of the 2" in one.notes[0]
    assert DriverReport.of(one.survey, note_hidden_gpus=False).notes == ()


def test_a_mig_instance_has_a_uuid_of_its_own(machine_with):
    assert machine_with(driver(H100, mig=1)).gpus[0].uuid == "MIG-a0000000-0000-0000-0000-000000000001"


IPC, DDP = "workers.cuda-tensor-in-child", "parallel.ddp-nccl"
SHARED = {f"coexistence.{part}shared-memory" for part in ("", "jax-torch-", "jax-tensorflow-")}
NCCL = {DDP, *(f"parallel.{name}" for name in ("ddp-nccl-one-rank", "mirrored-nccl", "jax-sharding-nccl"))}
NCCL.add("parallel.matches-one-device")


@pytest.mark.parametrize(
    ("settings", "files", "withheld", "reason"),
    [
        ({}, {}, set(), ""),
        ({}, {"proc/sys/kernel/osrelease": "5.15.1-microsoft-standard-WSL2"}, {IPC}, "WSL2"),
        ({"mode": 3}, {}, {IPC, DDP}, "exclusive compute mode"),
        ({"mig": 1}, {}, {IPC, "memory.torch-recovers", *NCCL}, "MIG"),
        ({"free_mb": 1500}, {}, {IPC, DDP, "libraries.torch-compile-inductor", *SHARED}, "2 GB of free"),
        ({"peers": "none"}, {}, {"parallel.peer-copies"}, "peer access"),
    ],
)
def test_what_a_machine_cannot_offer_is_not_run_and_not_required(
    machine_with, monkeypatch, settings, files, withheld, reason
):
    machine = machine_with(driver(H100, H100, **settings), files=files)
    monkeypatch.setattr("gpumatrix.conformance.cases.is_installed", lambda package: True)
    monkeypatch.setattr("gpumatrix.conformance.cases.lacking_tool", lambda need: None)
    left_out = {}
    for check in all_checks():
        for device in ("cpu", "cuda:1") if check.per_device and "gpu" not in check.needs else (None,):
            if obstacle := obstacle_to(on_device(Case(check.id, None, check.needs), device), machine, {}, (), ()):
                assert (obstacle.outcome, device != "cpu", {*check.needs} <= ALWAYS_AT_HAND) == ("not-run", True, False)
                assert obstacle.code == ("low-gpu-memory" if "free_mb" in settings else None)
                left_out[check.id] = reason in obstacle.reason
    assert (left_out, machine.unavailable()) == (dict.fromkeys(withheld, True), None)


def test_a_check_that_lacks_gpu_memory_has_a_code(suite):
    suite.show_gpus(1, free_mb=1500)
    suite.replace_checks(
        "@check('a.large', needs=('gpu', 'spare-memory'))\ndef test_large(): pass\n"
        "@check('a.small', needs=('gpu',))\ndef test_small(): pass"
    )
    assert suite.run().returncode == 0
    codes = {check["id"]: (check["outcome"], check.get("code")) for check in suite.result["checks"]}
    assert codes == {"a.large": ("not-run", "low-gpu-memory"), "a.small": ("pass", None)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"free_mb": 300}, "only 300 MB"), ({"mode": 2}, "prohibited"), ({"cuda_error": 802}, "Fabric Manager")],
)
def test_the_suite_judges_nothing_on_a_gpu_that_cannot_be_had(suite, settings, words):
    suite.show_gpus(1, **settings)
    assert (suite.run().returncode, suite.result["checks"]) == (3, [])
    assert words in suite.result["error"]


def test_a_failure_on_a_gpu_that_has_filled_meanwhile_is_an_error(suite):
    sign = str(suite.root / "filled")
    suite.show_gpus(1, filled_when=sign)
    suite.replace_checks(f"""
        @check("a.b", needs=("gpu",))
        def test_b(): open({sign!r}, "w"); raise RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")
    """)
    assert (suite.run().returncode, suite.result["checks"]) == (3, [])
    assert "only 100 MB" in suite.result["error"]


@pytest.mark.parametrize(
    ("peers", "outcome", "words"),
    [
        ("work", "pass", "6 directions"),
        ("lose", "fail", "from GPU 2 to GPU 1"),
        ("hang", "timeout", "timed out after 3 s"),
    ],
)
def test_one_probe_of_peer_copies_decides_for_all_that_cross_gpus(suite, peers, outcome, words):
    suite.show_gpus(3, peers=peers)
    suite.install_empty("torch")
    crossing = ["to.torch-between-gpus", "parallel.scatter-even", "parallel.ddp-nccl"] * (peers != "work")
    suite.run("--timeout=3", "--only=parallel.peer-copies", *(f"--only={check_id}" for check_id in crossing))
    outcomes, details = suite.by_case("outcome"), suite.by_case("detail")
    assert outcomes == {"parallel.peer-copies": outcome, **dict.fromkeys(crossing, "not-run")}
    assert words in details.pop("parallel.peer-copies")
    assert set(details.values()) <= {"parallel.peer-copies failed"}


def test_a_hang_on_two_gpus_is_waited_for_once_and_no_longer_than_its_own_limit(suite):
    suite.show_gpus(2)
    suite.replace_checks(
        "".join(f"@check('a.{n}', needs=('two-gpus',), seconds=1)\ndef test_{n}(): time.sleep(60)\n" for n in "bc")
    )
    assert (suite.run().returncode, suite.by_case("outcome")) == (1, {"a.b": "timeout", "a.c": "not-run"})


def test_mps_is_one_more_device_for_torch_alone():
    mac = DriverReport(apple_silicon=True)
    assert devices_for(Case("a.b", frameworks=("torch",)), mac) == ["cpu", "cuda:0", "mps"]
    assert "mps" not in devices_for(Case("a.b", frameworks=("tensorflow",)), mac)
    assert "mps" not in devices_for(Case("a.b", needs=("gpu",), frameworks=("torch",)), mac)
