"""Each kind of fault on real wheels, through the real command, and then the fix that it printed."""

import json
import re

import pytest

DOCTOR = "gpumatrix doctor --python venv"
CUDA_12_5 = [
    "nvidia-cublas-cu12==12.5.3.2",
    "nvidia-cuda-cupti-cu12==12.5.82",
    "nvidia-cuda-nvrtc-cu12==12.5.82",
    "nvidia-cuda-runtime-cu12==12.5.82",
    "nvidia-cufft-cu12==11.2.3.61",
    "nvidia-curand-cu12==10.3.6.82",
    "nvidia-cusolver-cu12==11.6.3.83",
    "nvidia-cusparse-cu12==12.5.1.3",
    "nvidia-nvjitlink-cu12==12.5.82",
]
CUDNN_9_3 = "nvidia-cudnn-cu12==9.3.0.75"

HEALTHY = {
    "both-frameworks": (["torch==2.8.0", "tensorflow[and-cuda]==2.20.0"], [], "9.10.2.21"),
    "no-tensorrt": (["tensorflow[and-cuda]==2.16.2"], [], "8.9.7.29"),
    "cudnn-forced": (["torch==2.5.1", "tensorflow==2.18.1"], [CUDNN_9_3], "9.3.0.75"),
    "unmet-pins": (["torch==2.5.1", "tensorflow[and-cuda]==2.18.1"], [*CUDA_12_5, CUDNN_9_3], "9.3.0.75"),
}
FAULTY = {
    "two-cuda-majors": (
        ["torch==2.16.0", "tensorflow[and-cuda]==2.22.0"],
        ["file-collision"],
        ["nvidia-cudnn-cu12", "nvidia-nccl-cu13", "nvidia-nvshmem-cu12"],
    ),
    "old-cudnn": (["torch==2.5.1", "tensorflow==2.18.1"], ["cudnn-too-old"], ["cuDNN 9.3", "9.1.0"]),
    "search-path": (
        ["tensorflow[and-cuda]==2.16.1"],
        ["library-not-found"],
        ["libcublas.so", "libcublasLt.so", "libcudnn.so", "libcufft.so", "libcusolver.so", "libcusparse.so"],
    ),
    "cusolver": (["tensorflow[and-cuda]==2.21.0"], ["library-not-found"], ["nvidia/cusolver/lib"]),
    # This TensorFlow has the fault above as well.
    "triton-after-tensorflow": (
        ["tensorflow[and-cuda]==2.21.0", "triton==3.7.0"],
        ["library-not-found", "import-crash"],
        ["SIGSEGV", "The safe order is `import triton, tensorflow`"],
    ),
    "numpy-2": (["torch==2.2.2", "numpy>=2"], ["numpy-abi"], ["'numpy<2'"]),
}
FOR_THE_CPU = {"tensorflow==2.18.1": "library-not-found", "tensorflow-cpu==2.20.0": "cpu-only-build"}
SITE = "venv/lib/python3.11/site-packages"
OVER = "uv pip install --python venv --no-deps"
DAMAGE = {
    f"rm -r {SITE}/torch/nn/parallel": "has lost",
    f"mv {SITE}/torch-2.8.0.dist-info .; {OVER} torch==2.7.1; mv torch-2.8.0.dist-info {SITE}": "2.7.1 and 2.8.0",
    f"find {SITE}/torch -name '*.py' -delete; rm -r {SITE}/torch-*.dist-info": "gives the empty package",
}


def only_row(done):
    assert done.stdout, done.stderr
    [row] = json.loads(done.stdout)["rows"]
    return row


@pytest.mark.parametrize(("requirements", "overrides", "cudnn"), HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_environment_has_no_finding(workshop, requirements, overrides, cudnn):
    workshop.install(requirements, overrides)
    done = workshop.shell(f"{DOCTOR} --json")
    row = only_row(done)
    assert (done.returncode, row["findings"], row["installed"]["cudnn"]) == (0, [], cudnn)
    passed = {check["id"] for check in row["checks"] if check["outcome"] == "pass"}
    assert {"libraries.tensorflow-loader", "libraries.tensorflow-cudnn-version"} <= passed


@pytest.mark.parametrize(("requirements", "codes", "words"), FAULTY.values(), ids=FAULTY)
def test_a_fault_is_named_and_its_fix_clears_it(workshop, requirements, codes, words):
    workshop.install(requirements)
    before = workshop.shell(DOCTOR)
    print(before.stdout)
    assert before.returncode == 1, before.stderr
    assert re.findall(r"^([\w-]+): .*\n  - ", before.stdout, re.MULTILINE) == codes
    assert [word for word in words if word not in before.stdout] == []

    fixes = re.findall(r"^  Fix:\n(.*)$", before.stdout, re.MULTILINE)
    after = workshop.shell("\n".join([*fixes, f"{DOCTOR} --json"]))
    assert (only_row(after)["findings"], after.returncode) == ([], 0)


@pytest.mark.parametrize(("requirement", "code"), FOR_THE_CPU.items())
def test_a_cpu_install_is_a_fault_only_for_a_gpu(workshop, requirement, code):
    workshop.install([requirement])
    here = workshop.shell(DOCTOR)
    assert (here.returncode, "for the CPU alone" in here.stdout) == (0, True)
    [finding] = only_row(workshop.shell(f"{DOCTOR} --gpu T4 --json"))["findings"]
    assert finding["code"] == code
    assert only_row(workshop.shell(f"{finding['fix']}\n{DOCTOR} --gpu T4 --json"))["findings"] == []


def test_two_opencvs_are_a_note_and_each_damage_to_torch_is_repaired_by_its_fix(workshop):
    workshop.install(["torch==2.8.0", "opencv-python-headless==4.12.0.88"])
    done = workshop.shell(f"{OVER} opencv-contrib-python-headless==4.12.0.88\n{DOCTOR}")
    assert (done.returncode, "`import cv2` works" in done.stdout) == (0, True)
    for damage, words in DAMAGE.items():
        [finding] = only_row(workshop.shell(f"{damage}\n{DOCTOR} --json"))["findings"]
        print(finding)
        assert words in finding["message"]
        assert only_row(workshop.shell(f"{finding['fix']}\n{DOCTOR} --json"))["findings"] == []


def test_a_jax_plugin_of_another_release_is_named_and_its_fix_clears_it(workshop):
    workshop.install(["jax[cuda12]==0.6.2"])
    assert workshop.shell(DOCTOR).returncode == 0
    workshop.shell("uv pip install --python venv --no-deps jax-cuda12-plugin==0.4.35 jax-cuda12-pjrt==0.4.35")
    [finding] = only_row(workshop.shell(f"{DOCTOR} --json"))["findings"]
    assert (finding["code"], "jax-cuda12-plugin==0.6.2" in finding["message"]) == ("version-mismatch", True)
    assert only_row(workshop.shell(f"{finding['fix']}\n{DOCTOR} --json"))["findings"] == []


def test_conflicting_pins_are_named_and_the_fix_resolves_them(workshop):
    matrix = workshop.folder / "matrix.yaml"
    asked = {"python": "3.11", "torch": "2.4.1", "tensorflow": "2.16.2"}
    matrix.write_text(json.dumps({"rows": [asked]}))
    before = workshop.shell("gpumatrix run --backend venv --json")
    row = only_row(before)
    [finding] = row["findings"]
    print(finding)
    assert (before.returncode, row["verdict"], finding["code"]) == (1, "conflict", "pin-conflict")
    assert all(word in json.dumps(finding) for word in ("nvidia-nccl-cu12", "2.20.5", "2.19.3"))

    changes = dict(re.findall(r'(\w+): "([\d.]+)"', finding["fix"]))
    matrix.write_text(json.dumps({"rows": [asked | changes]}))
    after = workshop.shell("gpumatrix run --backend venv --json")
    assert (only_row(after)["findings"], after.returncode) == ([], 0)
