"""The compilers that a user names, and those that an image's tag and packages give."""

import pytest

from gpumatrix.dependencies.dockerfile.names import BuildOptions
from gpumatrix.dependencies.dockerfile.reading import read_dockerfile
from gpumatrix.dependencies.texts import Texts
from gpumatrix.errors import InputError
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.source_build import Compilers
from gpumatrix.sources.images.tags import describe_tag
from gpumatrix.sources.pypi.fitting_wheels import label_fits
from gpumatrix.subjects.named_compilers import named_compilers
from gpumatrix.subjects.project.settings import read_settings

APT = "RUN apt-get install -y --no-install-recommends"


def test_options_take_precedence_over_settings(tmp_path):
    (tmp_path / "gpumatrix.toml").write_text("nvcc = 'None'\ngcc = 13")
    saved = read_settings(tmp_path, Texts()).compilers
    assert (saved, named_compilers("V12.4.131", None, saved)) == (Compilers("none", "13"), Compilers("12.4.131", "13"))


@pytest.mark.parametrize(("nvcc", "gcc"), [("12.7", None), ("", None), (">=12", None), (None, "130"), (None, "clang")])
def test_a_bad_version_names_its_option(nvcc, gcc):
    with pytest.raises(InputError, match="--gcc" if gcc else "--nvcc"):
        named_compilers(nvcc, gcc)


@pytest.mark.parametrize("line", ["nvcc = 12.10", "nvcc = '12.7'", "gcc = true", "no-build-isolation = 'yes'"])
def test_a_bad_setting_names_its_line(tmp_path, line):
    (tmp_path / "gpumatrix.toml").write_text(f"strict = true\n{line}")
    with pytest.raises(InputError, match=r"gpumatrix\.toml:2"):
        read_settings(tmp_path, Texts())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FROM nvidia/cuda:12.4.1-devel-ubuntu22.04", Compilers("12.4", "11", has_python_h=False)),
        ("FROM python:3.12-slim-bookworm", Compilers("none", "none")),
        ("FROM python:3.12-bookworm", Compilers("none", "12")),
        (f"FROM python:3.12-slim-bookworm\n{APT} gcc", Compilers("none", "12", has_cxx=False)),
        (f"FROM ubuntu:24.04\n{APT} cuda-nvcc-12-8 python3-dev", Compilers("12.8", "13", has_python_h=True)),
        ("FROM ubuntu:22.04\nRUN apt-get install -y python3-pip", Compilers("none", "11", has_python_h=True)),
        (f"FROM ubuntu:22.04\n{APT} python3-pip", Compilers("none", "none", has_python_h=False)),
        (f"FROM python:3.12-slim\n{APT} clang", Compilers("none", None)),
        ("FROM python:3.12-slim\nRUN ./install_cuda.sh", Compilers()),
        ("FROM example.org/unknown", Compilers()),
    ],
)
def test_the_compilers_of_an_image(tmp_path, text, expected):
    (file := tmp_path / "Dockerfile").write_text(text)
    dockerfile = read_dockerfile(file, Texts(), BuildOptions(), LINUX, lambda name, *_: describe_tag(name))
    assert dockerfile.stage.known_compilers == expected


@pytest.mark.parametrize(
    ("label", "torch", "fits"),
    [
        ("cu12torch2.8cxx11abitrue", "2.8.0", True),
        ("cu12torch2.8cxx11abifalse", "2.8.0", False),
        ("cu12torch2.5cxx11abifalse", "2.5.1", True),
        ("pt28cu128", "2.8.0", True),
        ("pt210cu128", "2.10.0", True),
        ("pt21cu121", "2.10.0", False),
        ("torch2.10cu128", "2.1.0", False),
        ("pt211cu128", "2.1.1", False),
        ("cu12torch2.6cxx11abitrue", "2.6.0", True),
        ("pt28cu118", "2.8.0", False),
        ("pt28cpu", "2.8.0", False),
        ("cu128", "2.8.0", False),
    ],
)
def test_a_wheels_label_must_name_this_torch_and_cuda(label, torch, fits):
    assert label_fits(label, torch, "12.8") is fits
