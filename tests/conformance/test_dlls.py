import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit.dlls import dll

from gpumatrix.conformance.binaries import dlls
from gpumatrix.conformance.binaries.binary import BinaryFile
from gpumatrix.conformance.binaries.dll_linker import DllLinker
from gpumatrix.conformance.common.names import identity, library_family
from gpumatrix.conformance.fact_checks.conditions import not_found_in
from gpumatrix.conformance.machine import DriverReport


def written(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / f"{name}.dll").write_bytes(data)
    return [BinaryFile((folder / f"{name}.dll").as_posix(), folder.name) for name in files]


@pytest.mark.parametrize(
    ("name", "family", "major"),
    [
        ("cudart64_110.dll", "cuda-runtime", "11"),
        ("CUDART64_12.DLL", "cuda-runtime", "12"),
        ("cublasLt64_11.dll", "cublas", "11"),
        ("cudnn_ops_infer64_8.dll", "cudnn", "8"),
        ("nvrtc64_112_0.dll", "cuda-nvrtc", "11"),
        ("nvJitLink_120_0.dll", "nvjitlink", "12"),
        ("cupti64_2025.2.1.dll", "cuda-cupti", ""),
        ("cudart64_12-0a1b2c3d4e5f.dll", "cuda-runtime", "12"),
    ],
)
def test_nvidias_names(name, family, major):
    assert (library_family(f"C:/x/{name}"), identity(name)[1]) == (family, major)


@pytest.mark.parametrize("name", ["torch_cuda.dll", "c10_cuda.dll", "msvcp140_1.dll", "nvcuda.dll"])
def test_other_names_are_of_no_family(name):
    assert library_family(name) is None


def test_the_linker_finds_a_dll_in_any_case_and_the_symbol_that_it_lacks(tmp_path):
    imports = {"C10.dll": ["kept", "gone"], "KERNEL32.dll": ["Sleep"], "nvcuda.dll": ["f"], "cudart64_12.dll": ["f"]}
    (root,) = written(tmp_path / "package", ext=dll(imports))
    (own,) = written(tmp_path / "torch", c10=dll({"vcruntime140.dll": ["memcpy"]}, {"kept": 0}))
    link = DllLinker([root, own], (), lambda _: None, None).link(root)
    assert (link.absent, link.off_path) == (["cudart64_12.dll"], [own])
    assert [(gap["provider_wheel"], gap["symbols"]) for gap in link.gaps] == [("torch", ["gone"])]


def test_a_failed_import_is_traced_to_the_dll_at_any_depth(tmp_path, monkeypatch):
    root, _ = written(tmp_path / "a", ext=dll({"middle.dll": ["f"]}), middle=dll({"leaf.dll": ["g"]}, {"f": 0}))
    written(tmp_path / "b", leaf=dll({}, {"other": 0}))
    monkeypatch.setenv("PATH", str(tmp_path / "b"))
    error = ImportError("DLL load failed while importing ext: The specified module could not be found.", path=root.path)
    (cause,) = dlls.causes_of(error)
    assert not_found_in(cause) == ["leaf.dll"] and "middle.dll needs it; Python does not search PATH" in cause
    monkeypatch.setattr(dlls, "added_folders", [(tmp_path / "b").as_posix()])
    assert dlls.causes_of(error) == [f"{tmp_path.as_posix()}/a/middle.dll: undefined symbol: g"]


def test_the_frameworks_own_words_are_traced_too(tmp_path):
    (root,) = written(tmp_path / "Ada's", fbgemm=dll({"libomp140.x86_64.dll": ["f"]}))
    errors = [
        OSError(f'[WinError 126] Module not found. Error loading "{root.path}" or one of its dependencies.'),
        ImportError("Could not find the DLL(s) 'msvcp140.dll or msvcp140_1.dll'. TensorFlow requires"),
        ValueError("something else"),
    ]
    said = [not_found_in("\n".join(dlls.causes_of(error))) for error in errors]
    assert said == [["libomp140.x86_64.dll"], ["msvcp140.dll", "msvcp140_1.dll"], []]


@given(st.integers(0, 1023), st.binary(max_size=8), st.integers(0, 1024))
def test_a_damaged_dll_is_read_as_far_as_it_goes(tmp_path_factory, at, noise, size):
    data = dll({"a.dll": ["f"]}, {"g": 0})
    folder = tmp_path_factory.getbasetemp() / "damaged-dll"
    (binary,) = written(folder, x=(data[:at] + noise + data[at + len(noise) :])[: size or None])
    assert len(binary.exports) < 1024 and len(binary.dynamic.needed) < 1024 and binary.code.units == 0


@pytest.mark.parametrize(("need", "words"), [("ipc", "error 801"), ("nccl", "NCCL, which Windows lacks")])
def test_windows_does_not_meet_the_needs_for_ipc_and_nccl(need, words):
    assert words in DriverReport(survey={"host": {"system": "Windows 11"}}).why_unmet(need)
