"""Reading chosen files of a remote wheel."""

import hashlib
import random
import zipfile

import pytest

from gpumatrix.errors import MachineError
from gpumatrix.model.lock import Wheel
from gpumatrix.sources.wheels.python_sources import WheelSources
from gpumatrix.sources.wheels.reader import WheelReader


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))


def published(index, files, **options):
    path = index.add("lib", "1.0", files=files, **options)
    data = path.read_bytes()
    wheel = Wheel(name="lib", version="1.0", file=path.name, sha256=hashlib.sha256(data).hexdigest(), size=len(data))
    return wheel, lambda _: f"{index.origin}/files/{path.name}"


@pytest.mark.parametrize("serves_ranges", [True, False])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_any_choice_of_files_is_read_as_it_was_written(index, serves_ranges, compression):
    rng = random.Random(0)
    files = {f"lib/m{n}{rng.choice(['.py', '.so'])}": rng.randbytes(rng.choice([0, 50, 90_000])) for n in range(20)}
    wheel, address = published(index, {**files, "lib/data.json": "{}"}, compression=compression)
    index.serves_ranges = serves_ranges
    sources = WheelSources(WheelReader())

    assert sources.listing(wheel, address).checksums.keys() == files.keys()
    for count in (1, 5, 20):
        chosen = rng.sample(sorted(files), count)
        assert sources.read(wheel, address, [*chosen, "lib/absent.py"]) == {path: files[path] for path in chosen}


def test_neighbours_take_one_request_once_the_listing_is_cached(index):
    sources = {f"lib/m{n}.py": f"x = {n}" for n in range(50)}
    wheel, address = published(index, {**sources, "lib/large.so": random.Random(0).randbytes(500_000)})
    WheelSources(WheelReader()).listing(wheel, address)
    before, reader = index.count("lib"), WheelReader()

    assert len(WheelSources(reader).read(wheel, address, sources)) == 50
    assert index.count("lib") == before + 1
    assert 0 < reader.traffic.downloaded < 5_000


def test_damaged_bytes_are_an_error(index):
    wheel, address = published(index, {"lib/a.py": "x = 1"})
    WheelSources(WheelReader()).listing(wheel, address)
    index.faults["lib"].append("swap")

    with pytest.raises(MachineError, match="cannot be read as a wheel"):
        WheelSources(WheelReader()).read(wheel, address, ["lib/a.py"])
