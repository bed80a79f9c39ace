import csv
import io

import pytest
from diagnose import planted
from hypothesis import given, seed
from hypothesis import strategies as st

from gpumatrix.conformance.common.fatbin import gpu_code
from gpumatrix.conformance.common.linker import embedded_path
from gpumatrix.conformance.common.names import cudnn_version, identity, library_family, symbol_family
from gpumatrix.conformance.frameworks.jax import stray_plugins
from gpumatrix.conformance.probe.rules import cudnn_suffices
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
@given(st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1)))
def test_record_paths_survive_quoting(paths):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([path, "sha256=x", 1] for path in paths)
    assert [path for path, _ in record_entries(text.getvalue())] == paths


@seed(5)
@given(st.data())
def test_a_damaged_library_is_read_without_an_exception(tmp_path_factory, data):
    content = bytearray(planted.kernels((70, 90), 8, 7).read_bytes())
    structure = st.integers(0, 63) | st.integers(len(content) - 2000, len(content) - 1)
    for offset, byte in data.draw(st.dictionaries(structure, st.integers(0, 255))).items():
        content[offset] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.so"
    path.write_bytes(content)
    with path.open("rb") as file:
        code = gpu_code(file)
    assert all(isinstance(text, str) for texts in (*embedded_path(path), code.cubins, code.ptx) for text in texts)


@pytest.mark.parametrize(("ptx", "cuda"), [((7, 8), "11.8"), ((8, 3), "12.3"), ((8, 7), "12.8"), ((9, 4), "13.4")])
def test_a_fatbin_gives_its_architectures_and_the_toolkit_of_its_ptx(ptx, cuda):
    with planted.kernels((120, 75, 90), *ptx).open("rb") as file:
        assert gpu_code(file) == (["75", "90", "120"], ["120"], cuda)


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


def test_rpath_comes_before_the_variable_and_runpath_after():
    old = planted.library("libold.so", "int x;", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/a:/b")
    new = planted.library("libnew.so", "int x;", "-Wl,--enable-new-dtags,-rpath,/c")
    assert embedded_path(old) == ([f"{old.parent}/a", "/b"], [])
    assert embedded_path(new) == ([], ["/c"])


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
