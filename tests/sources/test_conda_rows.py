"""Locking rows with real uv and rattler, against an index and a channel of small packages."""

from datetime import date

import pytest
from kit.conda import distribution
from kit.field import nvidia

from gpumatrix.errors import InputError, MachineError
from gpumatrix.frameworks.from_conda import row_variables
from gpumatrix.model.row import Indexes
from gpumatrix.sources.rows.locking import lock_row
from gpumatrix.subjects.matrix.listing import open_matrix


def add_old_tensorflow(index, version, cuda, cudnn):
    info = [("is_cuda_build", True), ("cuda_version", cuda), ("cudnn_version", cudnn[0])]
    macros = {"TF_CUDA_VERSION": f'"{cuda}"', "CUDNN_MAJOR": cudnn[0], "CUDNN_MINOR": cudnn[2], "CUDNN_PATCHLEVEL": 0}
    header = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    files = {
        "tensorflow/python/platform/build_info.py": f"build_info = collections.OrderedDict({info})\n",
        "tensorflow/include/third_party/gpus/cuda/cuda_config.h": header,
    }
    index.add("tensorflow", version, files=files)


@pytest.fixture
def lock(project, index, channels, monkeypatch):
    """Returns a function that locks a row, given its keys. The row is then in the function's `row`."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    channels.add_python()
    for cuda in ("10.2.89", "11.2.2", "11.8.0"):
        channels.add("cudatoolkit", cuda)
    for cudnn, cuda in (("7.6.5", "10.2"), ("8.1.0", "11"), ("8.4.1", "11"), ("8.9.7", "11")):
        channels.add("cudnn", cudnn, depends=[f"cudatoolkit {cuda}.*"])
    for version, day in (("1.0", "2020-01-01"), ("2.0", "2024-01-01")):
        channels.add("numpy", version, files=distribution("numpy", version), date=day)
    torch = distribution("torch", "2.5.1.post3")
    channels.add("pytorch", "2.5.1", "cuda112", ["__cuda", "cudatoolkit >=11.2", "numpy"], torch, build_number=1)
    channels.add("pytorch", "2.5.1", "cpu", ["numpy"], torch)
    add_old_tensorflow(index, "2.10.1", "11.2", "8.1")
    add_old_tensorflow(index, "2.13.1", "11.8", "8.6")
    files = {"torch/version.py": "cuda = '10.2'\n", "torch/lib/libcudart-80664282.so.10.2": ""}
    index.add("torch", "1.7.1", files=files)

    def locked(as_of=None, previous=None, **keys):
        project.write({"python": "3.11", **keys})
        (locked.row,) = open_matrix(project.folder / "matrix.yaml").rows
        return lock_row(locked.row, Indexes(), as_of=as_of, previous=previous)

    return locked


def conda(locked):
    return {package.name: package.version for package in locked.conda if package.name != "python"}


def wheels(locked, start=""):
    return {wheel.name: wheel.version for wheel in locked.wheels if wheel.name.startswith(start)}


def test_the_classic_row_takes_cuda_from_conda_and_keeps_the_published_torch(lock):
    locked = lock(torch="1.7.1", tensorflow="2.10", cuda="11.2", cudnn="8.1")
    assert conda(locked) == {"cudatoolkit": "11.2.2", "cudnn": "8.1.0"}
    assert (wheels(locked, "t"), locked.torch_build) == ({"tensorflow": "2.10.1", "torch": "1.7.1"}, None)
    assert row_variables(lock.row, locked.summary())["LD_LIBRARY_PATH"] == "{conda-prefix}/lib"
    assert "127.0.0.1" not in locked.model_dump_json()


def test_a_framework_that_uses_the_systems_cuda_gets_what_it_needs(lock):
    assert conda(lock(tensorflow="2.10"))["cudatoolkit"] == "11.2.2"
    assert conda(lock(tensorflow="2.13")) == {"cudatoolkit": "11.8.0", "cudnn": "8.9.7"}
    assert conda(lock(tensorflow="2.10", conda=["cudatoolkit 11.8"]))["cudatoolkit"] == "11.8.0"
    assert not lock(tensorflow="2.10", base_image="example.org/cuda").conda


def test_a_library_that_has_wheels_comes_from_them_and_is_put_on_the_path(lock, index):
    nvidia(index, "11.8", "8.6")
    locked = lock(tensorflow="2.13", cuda="11.8", cudnn="8.6")
    assert not locked.conda
    assert "{site-packages}/nvidia/cusolver/lib" in row_variables(lock.row, locked.summary())["LD_LIBRARY_PATH"]
    mixed = lock(tensorflow="2.10", cuda="11.2", cudnn="8.6", env={"LD_LIBRARY_PATH": "/own"})
    assert (conda(mixed), wheels(mixed, "nvidia")) == ({"cudatoolkit": "11.2.2"}, {"nvidia-cudnn-cu11": "8.6.0"})
    path = row_variables(lock.row, mixed.summary())["LD_LIBRARY_PATH"]
    assert path == "/own:{site-packages}/nvidia/cudnn/lib:{conda-prefix}/lib"


def test_condas_libraries_replace_the_wheels_that_a_framework_pins(lock, index):
    index.add("tensorflow", "2.14.0", [*nvidia(index, "11.8", "8.7"), "nvidia-nccl-cu11"])
    index.add("nvidia-nccl-cu11", "2")
    locked = lock(tensorflow="2.14", cuda="11.8", cudnn="8.4")
    assert conda(locked) == {"cudatoolkit": "11.8.0", "cudnn": "8.4.1"}
    assert wheels(locked, "nvidia") == {"nvidia-nccl-cu11": "2"}


def test_cuda_that_conda_has_for_its_own_packages_stays_off_the_library_path(lock, index):
    index.add("torch", "2.1.0", nvidia(index, "11.8", "8.7"))
    locked = lock(torch="2.1", conda=["cudnn"])
    assert "nvidia-cudnn-cu11" in wheels(locked)
    assert "LD_LIBRARY_PATH" not in row_variables(lock.row, locked.summary())


def test_cuda_12_comes_from_conda_as_its_separate_packages(lock, index, channels):
    index.add("tensorflow", "2.18.0", nvidia(index, "12.5", "9.3"))
    libraries = "cuda-cudart cuda-cupti cuda-nvrtc cuda-nvcc-tools libcublas libcufft libcurand libcusolver libcusparse"
    for cuda in ("12.2", "12.9"):
        channels.add("cuda-version", cuda, noarch="generic")
        for name in (*libraries.split(), "libnvjitlink"):
            channels.add(name, cuda, depends=[f"cuda-version {cuda}.*"])
    locked = lock(tensorflow="2.18", cuda="12.2")
    assert (len(conda(locked)), set(conda(locked).values())) == (11, {"12.2"})
    assert wheels(locked, "nvidia") == {"nvidia-cudnn-cu12": "9.3.0"}


def test_a_torch_with_cuda_linked_in_needs_nothing_more(lock):
    locked = lock(torch="1.7.1", cuda="10.2", cudnn="7.6")
    assert (locked.conflict, locked.conda, locked.torch_build) == (None, (), None)


def test_wheels_are_resolved_on_top_of_conda_whatever_this_machine_has(lock, index, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "")
    index.add("metrics", "1", ["torch>=2", "numpy"])
    index.add("metrics", "2", ["torch>=3"])
    locked = lock(conda=["pytorch 2.5.1"], packages=["metrics"])
    assert [package.build for package in locked.conda if package.name == "pytorch"] == ["cuda112"]
    assert (wheels(locked, "metrics"), wheels(locked, "torch"), wheels(locked, "numpy")) == ({"metrics": "1"}, {}, {})
    assert locked.distributions["torch"] == "2.5.1.post3"
    assert "LD_LIBRARY_PATH" not in row_variables(lock.row, locked.summary())
    assert lock(conda=["pytorch 2.5.1"], packages=["metrics"]) == locked


def test_a_framework_that_comes_as_a_dependency_is_not_installed_twice(lock, index, channels):
    index.add("torch", "2.5.1")
    channels.add("timm", "1", depends=["pytorch"], files=distribution("timm", "1"))
    locked = lock(torch="2.5", conda=["timm"])
    assert (conda(locked)["pytorch"], wheels(locked, "torch")) == ("2.5.1", {})


def test_a_clash_with_a_package_that_the_row_asked_of_conda_is_a_conflict(lock, index):
    index.add("vision", "1", ["torch==3.0"])
    conflict = lock(conda=["pytorch 2.5.1"], packages=["vision"]).conflict
    assert conflict.code == "pin-conflict"
    assert conflict.message == "vision needs torch==3.0, but conda's pytorch installs torch 2.5.1.post3"
    assert lock(conda=["pytorch 2.5.1"], packages=["vision"]).conflict == conflict
    assert "cuDNN 7.6" in lock(conda=["pytorch * cuda*"], cudnn="7.6").conflict.message


def test_a_package_that_conda_only_brought_along_moves_to_suit_the_wheels(lock, index, channels):
    for version in ("1", "2"):
        channels.add("six", version, files=distribution("six", version))
        index.add("six", version)
    channels.add("tool", "1", depends=["six"])
    index.add("oldest", "1", ["numpy<2", "six<2"])
    assert lock(conda=["pytorch", "tool"], packages=["oldest"]).conda_provides["six"] == "1"
    index.add("older", "1", ["numpy<2"])
    assert conda(lock(conda=["pytorch"]))["numpy"] == "2.0"
    assert conda(lock(conda=["pytorch"], packages=["numpy<2"]))["numpy"] == "1.0"
    assert "numpy<2" in lock(conda=["pytorch", "numpy 2"], packages=["older"]).conflict.message


def test_relocking_keeps_the_builds_and_a_date_limits_them(lock):
    dated = lock(conda=["pytorch"], as_of=date(2021, 1, 1))
    assert conda(dated)["numpy"] == "1.0"
    assert conda(lock(conda=["pytorch", "cudnn"], previous=dated))["numpy"] == "1.0"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"tensorflow": "2.10", "cuda": "11.3"}, "CUDA 11.3 is neither on .*Did you mean 11.2.2 or 11.8.0"),
        ({"tensorflow": "2.10", "cudnn": "8.2"}, "cuDNN 8.2 is neither on .*Did you mean 8.1.0 or 8.4.1"),
        ({"conda": ["pytorch", "nunpy"]}, "fits 'nunpy'.*Check the name"),
        ({"conda": ["pytorch 2.5.1 rocm*"]}, "builds of 2.5.1 include cuda112, cpu"),
        ({"conda": ["pytorch * cuda*"], "torch": "2.4"}, "pytorch 2.4.*Did you mean 2.5.1"),
    ],
)
def test_a_package_that_does_not_exist_is_bad_input(lock, keys, words):
    with pytest.raises(InputError, match=f"(?s)matrix.yaml:\\d+: .*{words}"):
        lock(**keys)


def test_a_channel_that_is_down_is_the_machines_fault(lock, channels):
    channels.records.clear()
    with pytest.raises(MachineError, match="conda-forge did not respond"):
        lock(tensorflow="2.10", cuda="11.2")


@pytest.mark.usefixtures("lock")
def test_a_range_of_cuda_includes_the_releases_that_only_conda_has(project, index):
    nvidia(index, "11.8", "8.6")
    (project.folder / "matrix.yaml").write_text('grids: {tensorflow: "2.10", cuda: ">=11"}')
    assert [row.cuda for row in open_matrix(project.folder / "matrix.yaml").rows] == ["11.2", "11.8"]
