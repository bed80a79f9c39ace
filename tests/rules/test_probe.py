import csv
import io

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gpumatrix.conformance.common.names import cudnn_version, identity, library_family, symbol_family
from gpumatrix.conformance.fact_checks.conditions import cudnn_suffices
from gpumatrix.conformance.frameworks.jax import stray_plugins
from gpumatrix.conformance.probe.dependants import importable_name
from gpumatrix.conformance.probe.wheels import holds_code, record_entries

small = st.integers(0, 30)


@seed(2)
@given(st.integers(7, 12), small, st.integers(0, 99))
def test_cudnn_numbers_decode(major, minor, patch):
    minor = minor if major >= 9 else minor % 10
    encoded = major * (10000 if major >= 9 else 1000) + minor * 100 + patch
    assert cudnn_version(encoded) == f"{major}.{minor}.{patch}"


@seed(3)
@given(st.tuples(st.integers(8, 9), small, small), st.tuples(st.integers(8, 9), small, small))
def test_cudnn_needs_the_same_major_and_no_older_minor(compiled, loaded):
    texts = [".".join(map(str, version)) for version in (compiled, loaded)]
    assert cudnn_suffices(*texts) == (compiled[0] == loaded[0] and compiled[1] <= loaded[1])


@seed(4)
@given(st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\\"), min_size=1)))
def test_record_paths_survive_quoting(paths):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([path, "sha256=x", 1] for path in paths)
    assert [path for path, _ in record_entries(text.getvalue())] == paths


@pytest.mark.parametrize(
    ("installed", "is_guarded", "strays"),
    [
        ("0.6.2 0.6.2 0.6.2 0.6.2", True, {}),
        ("0.6.2 0.6.2 0.4.35 0.4.35", True, {"jax-cuda12-plugin": "0.6.2", "jax-cuda12-pjrt": "0.6.2"}),
        ("0.6.2 0.6.2 0.6.2 0.6.1", True, {"jax-cuda12-pjrt": "0.6.2"}),
        ("0.6.2 0.6.1 0.6.2 0.6.2", True, {"jax-cuda12-plugin": "0.6.1", "jax-cuda12-pjrt": "0.6.1"}),
        ("0.4.35 0.4.34 0.4.35 0.4.35", False, {}),
    ],
)
def test_which_plugin_a_jax_takes(installed, is_guarded, strays):
    versions = dict(zip(("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"), installed.split(), strict=True))
    assert stray_plugins(versions, "12", is_guarded=is_guarded) == strays


@pytest.mark.parametrize(
    ("path", "matters"),
    [
        ("nvidia/cudnn/lib/libcudnn.so.9", True),
        ("nvidia/cuda_nvcc/bin/ptxas", True),
        ("pynvml.py", True),
        ("nvidia/__init__.py", False),
        ("nvidia/cudnn/include/cudnn.h", False),
        ("tests/test_api.py", False),
        ("../../../bin/tensorboard", False),
        ("LICENSE", False),
    ],
)
def test_which_shared_files_matter(path, matters):
    assert holds_code(path) == matters


def test_names():
    assert identity("torch/lib/libcudart-d0da41ae.so.11.0") == identity("/usr/lib/libcudart.so.11.8.89")
    families = [library_family(name) for name in ("libcudnn_graph.so.9", "libcusparseLt.so.0", "libcuda.so.1")]
    assert families == ["cudnn", "cusparselt", None]
    symbols = ("__nvJitLinkComplete_12_4", "cudnnGetLibConfig", "cudaGraphAddNode", "iJIT_NotifyEvent")
    assert list(map(symbol_family, symbols)) == ["nvjitlink", "cudnn", "cuda-runtime", None]


def test_a_package_in_a_folder_that_a_pth_file_adds_is_imported_by_its_own_name(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path / "dsl" / "packages")
    names = [importable_name(str(tmp_path), name) for name in ("dsl.packages.cutlass", "dsl.other")]
    assert names == ["cutlass", "dsl.other"]
