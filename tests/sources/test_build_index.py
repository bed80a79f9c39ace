"""Real uv against a default index and an index of PyTorch's builds, both on loopback."""

import zipfile
from datetime import date

import pytest

from gpumatrix.errors import MachineError
from gpumatrix.frameworks.builds import uv_options_for
from gpumatrix.model.row import Indexes, Row
from gpumatrix.sources.pypi.locked_files import locate_wheels
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.rows.locking import lock_row
from gpumatrix.sources.wheels.store import address_among
from gpumatrix.system.uv import knows_build


@pytest.fixture
def builds(index, new_index, monkeypatch):
    builds = new_index()
    builds.add("torch", "1.0+cu126", ["triton==2.0"])
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("GPUMATRIX_TORCH_INDEX", f"{builds.origin}/whl")
    return builds


def lock(build="cu126", **keys):
    return lock_row(Row("row", frameworks={"torch": "1.0"}, torch_build=build, **keys), Indexes())


def test_a_triton_that_only_the_mirror_has_is_taken_from_it(index, builds):
    index.add("triton", "1.0")
    assert "no version of triton==2.0" in lock().conflict.message
    builds.add("triton", "2.0")
    assert lock().summary().pins["triton"] == "2.0"


def test_a_locked_triton_is_found_on_whichever_index_has_that_file(index, builds):
    builds.add("triton", "2.0", files={"triton.py": "PyTorch's"})
    theirs = next(wheel for wheel in lock().wheels if wheel.name == "triton")
    index.add("triton", "2.0", files={"triton.py": "the default index's"})
    default = next(wheel for wheel in lock().wheels if wheel.name == "triton")
    offered = locate_wheels(Resolver("3.11", Indexes(), torch_build="cu126"), {"triton": "2.0"})
    assert address_among(offered, theirs).startswith(builds.origin)
    assert address_among(offered, default).startswith(index.origin)


def test_a_torchvision_that_another_package_brings_is_of_the_rows_build(index, builds, tmp_path):
    index.add("triton", "2.0")
    index.add("timm", "1.0", ["torchvision"])
    index.add("torchvision", "1.0", ["torch==1.0"])
    wheel = builds.add("torchvision", "1.0+cu126", ["torch==1.0+cu126"])
    assert lock(packages=("timm",)).summary().pins["torchvision"] == "1.0+cu126"
    Resolver("3.11", Indexes(), torch_build="cu126").install_into(tmp_path / "trial", {"torchvision": "1.0+cu126"})
    assert all((tmp_path / "trial" / name).exists() for name in zipfile.ZipFile(wheel).namelist())


def test_a_build_that_uv_has_no_name_for_is_taken_from_pytorchs_index_by_address(builds, monkeypatch):
    assert (knows_build("cu126"), knows_build("cu999")) == (True, False)
    monkeypatch.delenv("GPUMATRIX_TORCH_INDEX")
    monkeypatch.setattr("gpumatrix.frameworks.builds.builds_root", lambda _: f"{builds.origin}/whl")
    builds.add("torch", "1.0+cu999")
    assert lock("cu999").summary().pins["torch"] == "1.0+cu999"
    assert (uv_options_for("cu126")[0], uv_options_for("cu999")[1]) == ("--torch-backend", f"{builds.origin}/whl/cu999")


def test_a_refusal_that_uv_takes_for_a_missing_page_is_no_conflict(builds, monkeypatch):
    """uv takes a 403 for a 404 on PyTorch's own host only, so this index tells it 404 and tells us 403."""
    handler, has_others = builds._server.RequestHandlerClass, False
    page = handler._page

    def answer(self, package):
        if has_others and "/cu126/" in self.path:
            return page(self, package)
        return self._answer(404 if self.headers["User-Agent"].startswith("uv/") else 403)

    monkeypatch.setattr(handler, "_page", answer)
    with pytest.raises(MachineError, match="refusing this machine"):
        lock("cu125")
    has_others = True
    assert "PyTorch has no cu125 build" in lock("cu125").conflict.message


def test_a_date_needs_an_index_that_gives_upload_times(index, builds):
    index.bare = True
    with pytest.raises(MachineError, match=r"(?s)does not say when torch-\S+whl was uploaded.*Leave out --as-of"):
        lock_row(Row("row", frameworks={"torch": "1.0"}), Indexes(), as_of=date(2024, 6, 1))
