"""Only wheels whose binaries may use CUDA or a framework are downloaded, and finding that out reads little."""

import random

import pytest
from diagnose.planted import fatbin, library
from kit.extensions import extension

from gpumatrix.model.lock import Wheel
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.system.files import file_sha256

STATIC_RUNTIME = "int dlopen(), shm_open(), shm_unlink(); void *calls[] = {dlopen, shm_open, shm_unlink};"
LARGE = 1_500_000


def plain(source="int x;"):
    return library("_C.so", source, "-Wl,--no-as-needed", "-lc").read_bytes()


def padded(binary, size=LARGE):
    return binary + random.Random(0).randbytes(size)


def names_erased(binary):
    """Overwrite the start of the file after its headers, as patchelf does when it moves the names to the end."""
    return binary[:700] + b"X" * 2000 + binary[2700:]


@pytest.fixture
def published(index, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))

    def publish(files, requires=()):
        file = index.add("sample", "1.0", requires, files)
        size, url = file.stat().st_size, f"{index.origin}/files/{file.name}"
        return Wheel(name="sample", version="1.0", file=file.name, sha256=file_sha256(file), size=size), lambda _: url

    return publish


CASES = {
    "plain": (lambda: {"s/_C.so": padded(plain())}, [], False),
    "plain, in a package that requires a framework": (lambda: {"s/_C.so": padded(plain())}, ["torch"], False),
    "links to a framework that it does not require": (lambda: {"s/_C.so": padded(extension())}, [], True),
    "links to the driver": (lambda: {"s/_C.so": padded(extension(needs=("libcuda.so.1",)))}, [], True),
    "has CUDA's static runtime": (lambda: {"s/_C.so": padded(plain(STATIC_RUNTIME))}, [], True),
    "is small, and only uses the same calls": (lambda: {"s/_C.so": padded(plain(STATIC_RUNTIME), 99_000)}, [], False),
    "is small, with GPU code": (lambda: {"s/_C.so": plain(fatbin([80]))}, [], True),
    "bundles CUDA": (lambda: {"s.libs/libcudart-d0da41ae.so.12": padded(plain())}, [], True),
    "was patched": (lambda: {"s/_C.so": padded(names_erased(plain()))}, [], False),
    "was patched, and requires a framework": (lambda: {"s/_C.so": padded(names_erased(plain()))}, ["jax"], True),
    "is a DLL named after CUDA": (lambda: {"s/ops_cuda.pyd": padded(b"MZ")}, [], True),
    "is not a binary": (lambda: {"s/_C.so": b"INPUT(libother.so)"}, [], False),
    "is the smallest of many": (
        lambda: {f"s/_{n}.so": padded(plain(), 9000) for n in range(9)} | {"s/_C.so": extension()},
        ["torch"],
        True,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gpu_use_is_found_from_a_small_part_of_the_wheel(published, case):
    files, requires, expected = CASES[case]
    reader = WheelReader()
    use = reader.gpu_use(*published(files(), requires))
    assert (use.is_possible, use.is_assumed) == (expected, case == "was patched")
    assert reader.traffic.downloaded < LARGE / 6


def test_the_answer_is_cached(published, index):
    wheel, address = published({"s/_C.so": padded(extension())})
    assert WheelReader().gpu_use(wheel, address).is_possible
    index.close()
    assert WheelReader().gpu_use(wheel, address).is_possible


def test_a_wheels_directory_is_fetched_once_for_all_readers(published, index):
    wheel, address = published({f"sample/module_{number:060}.py": str(number) for number in range(2000)})
    first, second = WheelReader(), WheelReader()
    facts = first.read(wheel, address(wheel))
    requests = index.count("sample")
    assert second.read(wheel, address(wheel)) == facts
    assert (index.count("sample"), second.traffic.downloaded) == (requests, 0)
    with first.opened(wheel, address(wheel)) as one, second.opened(wheel, address(wheel)) as other:
        assert (one.read(f"sample/module_{7:060}.py"), other.read(f"sample/module_{900:060}.py")) == (b"7", b"900")
        assert other.start_dir > max(info.header_offset for info in other.infolist())
