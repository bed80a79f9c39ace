"""`check` on Dockerfiles: the order of installs, base images, the line of a finding, and its fix."""

import io
import json
import tarfile
import uuid

import pytest
from kit.dependencies import chosen, faults, gap_codes
from kit.engine import containers_of

from gpumatrix.backends.docker.engine import connect

PYTHON = "FROM python:3.11-slim\n"
A100 = ("--gpu", "A100", "--driver", "580")
RTX_5090 = ("--gpu", "RTX 5090", "--driver", "580")


@pytest.fixture
def project(checkout):
    """A checkout that reaches no container engine."""
    checkout.env["DOCKER_HOST"] = f"unix://{checkout.folder}/no-engine"
    return checkout


def changed_lines(row):
    return [line for line in row["patch"].splitlines() if line.startswith("+") and not line.startswith("+++")]


def test_a_later_line_keeps_upgrades_replaces_or_removes_a_package(project):
    lines = [
        "RUN pip install plain==1.0 capped==1.0 torch==7.1.1 numpy==1.26",
        "RUN pip install arrays plain && pip install --upgrade numpy",
        "RUN pip install trainer && pip uninstall -y capped",
    ]
    project.put({"Dockerfile": PYTHON + "\n".join(lines)})
    versions = chosen(project.row(*A100))
    assert [versions.get(name) for name in ("plain", "numpy", "torch", "capped")] == ["1.0", "2.0", "7.1.0", None]


def test_the_line_that_upgrades_numpy_is_at_fault(project):
    project.put(
        {"Dockerfile": f"{PYTHON}RUN pip install torch==7.0.0 'numpy<2'\nRUN pip install plain \\\n  numpy==2.0\n"}
    )
    row = project.check_and_fix(*A100)
    assert (faults(row), changed_lines(row)) == ([("numpy-abi", "Dockerfile:4")], ["+  numpy==1.26"])


def test_the_base_image_must_have_the_cudnn_that_tensorflow_needs(project):
    base = "ARG CUDA=12.4.1\nFROM example.org/nvidia/cuda:${CUDA}-runtime-ubuntu22.04\n"
    lines = "COPY . .\nRUN pip install -r requirements.txt\n"
    project.put({"Dockerfile": base + lines, "requirements.txt": "tensorflow==5.0.0\n"})
    row = project.check_and_fix(*A100)  # the only row: the requirements are checked as a part of the image
    assert faults(row) == [("library-not-found", "Dockerfile:2")]
    assert changed_lines(row) == ["+ARG CUDA=12.6.3", "+FROM example.org/nvidia/cuda:${CUDA}-cudnn-runtime-ubuntu22.04"]
    assert any("According to NVIDIA's Dockerfiles" in note for note in row["notes"])


def test_a_variable_that_lets_an_old_tensorflow_use_a_new_protobuf_is_honoured(project):
    install, variable = "tensorflow-cpu==4.0.0 protobuf==4.24.4", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
    project.put({"Dockerfile": f"{PYTHON}RUN pip install {install}\n"})
    assert faults(project.row(status=1)) == [("import-crash", "Dockerfile:2")]
    project.put({"Dockerfile": f"{PYTHON}RUN pip install {install}\nENV {variable}=python TOKEN=secret\n"})
    row = project.row()
    assert (faults(row), row["env"][variable], "TOKEN" in row["env"]) == ([], "python", False)


def test_an_image_that_refuses_the_driver(project):
    project.put({"Dockerfile": "FROM nvidia/cuda:12.6.3-base-ubuntu22.04\nRUN pip install torch==7.1.0\n"})
    row = project.check_and_fix("--gpu", "RTX 3090", "--driver", "550")
    assert (faults(row), changed_lines(row)) == (
        [("driver-too-old", "Dockerfile:1")],
        ["+FROM nvidia/cuda:12.4.1-base-ubuntu22.04"],
    )


def test_gaps_have_their_lines_and_hide_no_fault(project):
    project.put({"Dockerfile": "FROM example.org/team/base:1\nRUN pip install torch==7.1.0\nRUN ./setup.sh\n"})
    row = project.row(*A100, status=4)
    assert [(gap["code"], gap["line"]) for gap in row["gaps"]] == [("unknown-image", 1), ("unread-line", 3)]


@pytest.mark.long
def test_a_tolerated_failure_and_variables_that_matter_are_gaps(project):
    lines = [
        "RUN pip install plain==99 || true",
        "RUN pip install torch==7.1.0",
        "RUN pip install --target /deps plain",
        "ENV CUDA_VISIBLE_DEVICES=-1 PYTHONPATH=/deps",
    ]
    project.put({"Dockerfile": PYTHON + "\n".join(lines)})
    row = project.row(*A100, status=4)
    assert (faults(row), sorted(gap["line"] for gap in row["gaps"])) == ([], [2, 4, 5])


@pytest.mark.long
def test_a_fault_in_an_included_file_and_a_build_argument(project):
    text = f"{PYTHON}ARG FILE=old\nCOPY old.txt new.txt /\nRUN pip install -r /$FILE.txt\n"
    project.put({"gpu.Dockerfile": text, "old.txt": "plain\ntorch==7.1.0\n", "new.txt": "torch==7.2.0\n"})
    assert project.row("gpu.Dockerfile", "--build-arg", "FILE=new", *RTX_5090)["verdict"] == "predicted-ok"
    assert faults(project.check_and_fix("gpu.Dockerfile", *RTX_5090)) == [("gpu-unsupported", "old.txt:2")]


@pytest.mark.long
def test_a_library_path_is_added_and_then_understood(project):
    project.put({"Dockerfile": f'{PYTHON}RUN pip install "tensorflow[and-cuda]==5.1.0"\nCMD ["python", "a.py"]\n'})
    folder = "/usr/local/lib/python3.11/site-packages/nvidia/cusolver/lib"
    assert changed_lines(project.check_and_fix(*A100)) == [f'+ENV LD_LIBRARY_PATH="{folder}"']


@pytest.mark.long
def test_replacing_the_torch_of_ngc_leaves_its_torchvision(project):
    base = "FROM example.org/nvidia/pytorch:23.10-py3\n"
    project.put({"Dockerfile": f"{base}RUN pip install torch plain\n"})
    assert "torch" not in chosen(project.row(*A100))
    project.put({"Dockerfile": f"{base}RUN pip install plain\nRUN pip install trainer\n"})
    assert faults(project.row(*A100, status=1)) == [("binary-mismatch", "Dockerfile:3")]


@pytest.mark.long
def test_pytorchs_image_is_judged_by_its_tag_whether_or_not_the_index_has_its_release(project):
    project.put(
        {"Dockerfile": "FROM pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime\nRUN pip install torch==2.8.0 plain\n"}
    )
    assert project.row(*RTX_5090)["torch"] == "2.8.0"
    project.put({"Dockerfile": "FROM pytorch/pytorch:2.1.2-cuda12.1-cudnn8-runtime\nRUN pip install torch plain\n"})
    row = project.check_and_fix(*RTX_5090)
    assert faults(row) == [("gpu-unsupported", "Dockerfile:1")]
    assert changed_lines(row) == ["+FROM pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"]


@pytest.mark.long
def test_the_build_of_torch_is_changed_on_its_own_line(project, builds):
    lines = f"RUN pip install torch==7.1.0 --extra-index-url {builds['cpu']}\nRUN pip install trainer plain\n"
    project.put({"Dockerfile": PYTHON + lines})
    row = project.row(*A100, status=1)
    assert (chosen(row)["torch"], faults(row)) == ("7.1.0+cpu", [("cpu-only-build", "Dockerfile:2")])


@pytest.mark.long
def test_a_conflict_names_the_line_that_cannot_be_installed(project):
    project.put({"Dockerfile": f"{PYTHON}RUN pip install plain\nRUN pip install torch==7.2.0 vision==1.1\n"})
    row = project.check_and_fix(*A100)
    assert faults(row) == [("pin-conflict", "Dockerfile:3")]
    assert changed_lines(row) == ["+RUN pip install torch==7.2.0 vision==1.2"]


@pytest.mark.long
def test_a_folder_keeps_its_other_rows_and_skips_an_unrelated_dockerfile(project):
    project.put({"requirements.txt": "torch==7.1.0\n", "web.Dockerfile": "FROM node:22\nRUN npm ci\n"})
    assert list(project.rows("check", *A100)) == ["requirements.txt"]
    project.put({"Dockerfile": f"{PYTHON}COPY . .\nRUN pip install -r requirements.txt\n"})
    assert list(project.rows("check", *A100)) == ["requirements.txt", "Dockerfile"]
    assert "apply only to a Dockerfile" in project.run("check", "requirements.txt", "--target", "a", status=2).stderr


@pytest.mark.long
def test_each_environment_with_gpu_software_has_a_row(project):
    lines = "RUN python -m venv /old && /old/bin/pip install torch==7.1.0\nRUN pip install torch==7.2.0\n"
    project.put({"Dockerfile": PYTHON + lines})
    rows = project.rows("check", *RTX_5090, status=1)
    assert {name: faults(row) for name, row in rows.items()} == {
        "Dockerfile": [],
        "Dockerfile[/old]": [("gpu-unsupported", "Dockerfile:2")],
    }


@pytest.mark.long
def test_pip_keeps_what_conda_installed_on_an_earlier_line(project):
    lines = "RUN conda install -y python=3.11 numpy=1.26\nRUN conda install plain && pip install torch==7.0.0 arrays\n"
    project.put({"Dockerfile": f"FROM condaforge/miniforge3\n{lines}"})
    row = project.row(*A100)
    assert "numpy" not in chosen(row)
    assert {package["name"] for package in row["would_install_conda"]} >= {"numpy", "plain"}
    project.put({"Dockerfile": f"FROM condaforge/miniforge3\n{lines}RUN pip install -U numpy\n"})
    assert faults(project.check_and_fix(*A100)) == [("numpy-abi", "Dockerfile:4")]


@pytest.mark.long
def test_conda_chooses_a_cpu_build_because_the_build_has_no_gpu(project):
    environment = "name: lab\nchannels: [conda-forge]\ndependencies: [python=3.11, pytorch=7.1]\n"
    lines = "COPY environment.yml .\nRUN conda env create -f environment.yml\n"
    project.put({"Dockerfile": f"FROM condaforge/miniforge3\n{lines}", "environment.yml": environment})
    row = project.check_and_fix("Dockerfile", *A100)
    assert faults(row) == [("cpu-only-build", "environment.yml:3")]
    assert changed_lines(row) == ["+ENV CONDA_OVERRIDE_CUDA=13.0"]


@pytest.mark.long
def test_a_pixi_workspace_is_installed_with_its_own_settings(project):
    workspace = (
        '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n[system-requirements]\ncuda = "13"\n'
    )
    workspace += '[dependencies]\npython = "3.11.*"\npytorch = "7.1.*"\n'
    project.put({"Dockerfile": "FROM ubuntu:24.04\nCOPY . .\nRUN pixi install\n", "pixi.toml": workspace})
    assert faults(project.check_and_fix("Dockerfile", *RTX_5090)) == [("gpu-unsupported", "pixi.toml:8")]


@pytest.mark.long
def test_a_build_argument_is_not_shown(project):
    project.put({"Dockerfile": f"{PYTHON}ARG KEY\nRUN pip install git+https://example.org/$KEY/kernels.git\n"})
    done = project.run("check", "--build-arg", "KEY=s3cretValue", "--json", status=4)
    assert gap_codes(json.loads(done.stdout)["rows"][0]) == ["direct-reference"]
    assert "s3cretValue" not in done.stdout + done.stderr


@pytest.fixture
def imported():
    """Import an image from files and symbolic links. It has no shell, so it cannot be run."""
    api, names = connect().api, []

    def make(files, links, *changes):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as archive:
            for path, text in {**files, **links}.items():
                member = tarfile.TarInfo(path)
                if path in links:
                    member.type, member.linkname = tarfile.SYMTYPE, text
                member.size = 0 if path in links else len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        names.append(f"gpumatrix-test-{uuid.uuid4().hex[:12]}/nvidia/cuda:12.6.3-cudnn-devel-ubuntu24.04")
        api.import_image_from_data(data.getvalue(), *names[-1].split(":"), changes=list(changes))
        return names[-1]

    yield make
    for name in names:
        api.remove_image(name)


@pytest.mark.docker
def test_the_files_of_an_image_count_and_not_its_tag(checkout, imported):
    site, toolkit = "usr/local/lib/python3.10/dist-packages", "usr/local/cuda-12.4/targets/x86_64-linux/lib"
    files = {
        "usr/bin/python3.10": "",
        "usr/local/bin/pip": "#!/usr/bin/python3\n",
        "etc/ld.so.conf.d/cuda.conf": "/usr/local/cuda/lib64\n",
        f"{toolkit}/libcudart.so.12.4.127": "",
        f"{toolkit}/libcusolver.so.11": "",
        f"{site}/torch-7.0.9+mine.dist-info/METADATA": "Name: torch\nVersion: 7.0.9+mine\n",
        f"{site}/torch/version.py": "cuda = '12.4'\n",
        f"{site}/torch/include/ATen/cuda/CUDAConfig.h": "arch=compute_80,code=sm_80",
    }
    links = {
        "usr/bin/python3": "python3.10",
        "usr/local/cuda": "cuda-12.4",
        "usr/local/cuda-12.4/lib64": "targets/x86_64-linux/lib",
        f"{toolkit}/libcudart.so.12": "libcudart.so.12.4.127",
        "usr/lib/x86_64-linux-gnu/libcudnn.so.9": "libcudnn.so.9.1.0",  # it leads nowhere
    }
    image = imported(files, links, "ENV NVIDIA_REQUIRE_CUDA=cuda>=12.4")
    checkout.put({"Dockerfile": f"FROM {image}\nRUN pip install torch plain\n"})
    row = checkout.row("--gpu", "RTX 3090", "--driver", "550")  # the tag alone would rule out this driver
    assert (row["python"], chosen(row), row["builds"]["torch"]["cubins"]) == ("3.10", {"plain": "2.0"}, ["80"])

    checkout.put({"Dockerfile": f"FROM {image}\nRUN pip install tensorflow[and-cuda]==5.0.0 --no-deps\n"})
    row = checkout.row("--gpu", "A100", "--driver", "535", status=1)
    assert [code for code, _ in faults(row)] == ["driver-too-old", "library-not-found"]
    assert "cannot load libcudnn.so.9," in row["findings"][1]["message"]
    assert containers_of(checkout) == []
