"""Each way in which an installer departs from a plain resolution. tests/differential compares with the real tools."""

import hashlib

import pytest
from kit.dependencies import chosen, faults, gap_codes, poetry_command, pyproject
from kit.field import add_torch
from kit.index import Index

from gpumatrix.frameworks.builds import public_address

pytestmark = [pytest.mark.miniature, pytest.mark.slow]

PLAIN, CPU, CUDA = "7.1.0", "7.1.0+cpu", "7.1.0+cu124"


def torch_of(checkout, *arguments, status=0):
    return chosen(checkout.row(*arguments, status=status)).get("torch")


def test_a_later_index_url_drops_earlier_extra_indexes(checkout, shelf, builds):
    lines = [f"--extra-index-url {builds['cpu']}", f"--index-url {shelf.url}", "torch==7.1.0"]
    checkout.put({"dropped.txt": "\n".join(lines), "kept.txt": "\n".join(reversed(lines))})
    assert (torch_of(checkout, "dropped.txt"), torch_of(checkout, "kept.txt")) == (PLAIN, CPU)


def test_a_list_that_a_constraints_file_includes_gives_requirements(checkout):
    checkout.put({"requirements.txt": "-c a.txt", "a.txt": "-r b.txt", "b.txt": "torch==7.1.0"})
    assert torch_of(checkout) == PLAIN


def test_one_hash_demands_hashes_of_all(checkout, shelf):
    digest = hashlib.sha256((shelf.folder / "arrays-1.0-py3-none-any.whl").read_bytes()).hexdigest()
    checkout.put({"requirements.txt": f"arrays==1.0 --hash=sha256:{digest}"})
    row = checkout.row(status=1)
    assert (faults(row), "numpy" in row["findings"][0]["message"]) == (
        [("install-refused", "requirements.txt:1")],
        True,
    )
    checkout.run("check", "--installer", "uv")


def test_an_upper_bound_on_python_holds_for_pip_and_not_for_uv(checkout):
    checkout.put({"requirements.txt": "capped", "pinned.txt": "capped==2.0"})
    assert [chosen(checkout.row("--installer", tool))["capped"] for tool in ("pip", "uv")] == ["1.0", "2.0"]
    assert "requires Python <3.11" in checkout.row("pinned.txt", "--python", "3.11", status=1)["findings"][0]["message"]
    assert checkout.row("pinned.txt")["python"] == "3.10"


def test_pips_own_settings_apply(checkout, builds):
    checkout.put({"requirements.txt": "torch==7.1.0", "pip.conf": f"[global]\nextra-index-url = {builds['cu124']}"})
    checkout.env["PIP_CONFIG_FILE"] = "pip.conf"
    assert torch_of(checkout) == CUDA
    checkout.env["PIP_EXTRA_INDEX_URL"] = builds["cpu"]
    assert torch_of(checkout) == CPU


@pytest.mark.parametrize(("option", "version"), [("--only-final :all:", "2.0"), ("--all-releases plain", "3.0rc1")])
def test_pips_options_for_pre_releases(checkout, option, version):
    checkout.put({"requirements.txt": f"{option}\nplain"})
    assert chosen(checkout.row()) == {"plain": version}


def test_a_folder_of_links_is_also_sought_in_the_working_folder(checkout):
    links = Index(checkout.folder / "wheels")
    links.close()
    links.add("plain", "9.0")
    checkout.put({"app/requirements.txt": "-f wheels\nplain"})
    assert chosen(checkout.row("app")) == {"plain": "9.0"}


def uv_project(builds, settings="", index="explicit = true"):
    tables = f'[tool.uv]\n{settings}\n[[tool.uv.index]]\nname = "own"\nurl = "{builds["cpu"]}"\n{index}\n'
    return pyproject("torch==7.1.0", more=tables)


SOURCE = 'sources.torch.index = "own"'


@pytest.mark.parametrize(
    ("settings", "index", "files", "version"),
    [
        (SOURCE, "explicit = true", {}, CPU),
        (f"{SOURCE}\nno-sources = true", "explicit = true", {}, PLAIN),
        (f'{SOURCE}\nno-sources-package = ["torch"]', "explicit = true", {}, PLAIN),
        ("", "", {"uv.toml": ""}, PLAIN),
        ('exclude-newer = "2021-01-01"', "exclude-newer = false", {}, CPU),
    ],
)
def test_uvs_settings(checkout, builds, settings, index, files, version):
    checkout.put({"pyproject.toml": uv_project(builds, settings, index), **files})
    assert torch_of(checkout) == version


@pytest.mark.parametrize("change", ["source", "address"])
def test_a_uv_lock_is_stale_once_a_source_or_an_address_changes(checkout, builds, change):
    checkout.put({"pyproject.toml": (text := uv_project(builds, SOURCE))})
    checkout.uv("lock")
    lock = checkout.text("uv.lock")
    assert torch_of(checkout, "--strict") == CPU
    old, new = (SOURCE, "") if change == "source" else (builds["cpu"], builds["cu124"])
    checkout.put({"pyproject.toml": text.replace(old, new)})
    row = checkout.row(status=4)
    assert (chosen(row)["torch"], gap_codes(row)) == (PLAIN if change == "source" else CUDA, ["stale-lock"])
    assert checkout.text("uv.lock") == lock


def test_a_uv_project_is_locked_for_a_python_that_is_not_installed_and_its_backend_never_runs(checkout):
    build = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n[tool.uv]\n'
    project = '[project]\nname = "a"\ndynamic = ["version"]\nrequires-python = "==3.14.*"\ndependencies = ["plain"]\n'
    checkout.put({"pyproject.toml": project + build, "own.py": f"open({str(checkout.folder / 'it-ran')!r}, 'w')"})
    row = checkout.row("--strict")
    assert (row["python"], chosen(row), (checkout.folder / "it-ran").exists()) == ("3.14", {"plain": "2.0"}, False)


def test_uv_locks_every_extra_together(checkout):
    checkout.put({"pyproject.toml": pyproject("torch", more='optional-dependencies.old = ["trainer"]\n[tool.uv]')})
    assert chosen(checkout.rows("check")["pyproject.toml"])["torch"] == PLAIN


def test_a_workspace_members_index_serves_only_its_sources(checkout, builds):
    member = pyproject("torch==7.1.0", name="part", more=f'[[tool.uv.index]]\nurl = "{builds["cpu"]}"')
    checkout.put({"pyproject.toml": '[tool.uv.workspace]\nmembers = ["part"]', "part/pyproject.toml": member})
    assert torch_of(checkout, "part") == PLAIN


def test_an_explicit_flat_index_serves_only_its_sources(checkout):
    links = Index(checkout.folder / "wheels")
    links.close()
    for name in ("plain", "capped"):
        links.add(name, "0.5")
    index = 'index = [{ name = "own", url = "wheels", format = "flat", explicit = true }]'
    checkout.put(
        {"pyproject.toml": pyproject("plain", "capped", more=f'[tool.uv]\n{index}\nsources.plain.index = "own"')}
    )
    assert chosen(checkout.row("--strict")) == {"plain": "0.5", "capped": "2.0"}


def test_an_override_for_the_requirements_of_one_package(checkout):
    override = '[tool.uv]\noverride-dependencies = [{ package.name = "trainer", dependencies = ["torch==7.2.0"] }]'
    checkout.put({"pyproject.toml": pyproject("trainer", more=override)})
    assert torch_of(checkout) == "7.2.0"


@pytest.mark.parametrize("settings", ['[pip]\nextra-index-url = ["{cpu}"]', 'torch-backend = "cpu"'])
def test_settings_for_uv_pip_apply_to_a_requirements_file(checkout, builds, settings):
    checkout.env["GPUMATRIX_TORCH_INDEX"] = builds["cpu"].removesuffix("/cpu")
    checkout.put({"requirements.txt": "torch==7.1.0", "uv.toml": settings.format(**builds)})
    assert (torch_of(checkout), torch_of(checkout, "--installer", "pip")) == (CPU, PLAIN)


def poetry_project(shelf, tables, *sources):
    listed = [("main", shelf.url, "primary"), *sources]
    text = "".join(f'[[tool.poetry.source]]\nname = "{n}"\nurl = "{u}"\npriority = "{p}"\n' for n, u, p in listed)
    return f"{tables}\n{text}"


def test_poetry_asks_a_supplemental_source_last(checkout, shelf, builds):
    tables = '[tool.poetry.dependencies]\npython = "^3.11"\ntorch = "7.1.0"'
    checkout.put({"pyproject.toml": poetry_project(shelf, tables, ("cpu", builds["cpu"], "supplemental"))})
    assert torch_of(checkout) == PLAIN


@pytest.mark.network
def test_poetrys_exclusive_extras_and_its_content_hash(checkout, shelf, builds, real_installers, tmp_path):
    tables = """
optional-dependencies = { cpu = ["torch==7.1.0"], cuda = ["torch==7.1.0"] }
[tool.poetry.dependencies]
torch = [
    { markers = "extra == 'cpu' and extra != 'cuda'", source = "cpu" },
    { markers = "extra == 'cuda' and extra != 'cpu'", source = "cuda" },
]"""
    sources = ("cpu", builds["cpu"], "explicit"), ("cuda", builds["cu124"], "explicit")
    checkout.put({"pyproject.toml": (text := pyproject("plain", more=poetry_project(shelf, tables, *sources)))})
    for _ in ("without a lock", "with one"):
        assert [torch_of(checkout, "--strict", "--extra", extra) for extra in ("cpu", "cuda")] == [CPU, CUDA]
        checkout.tool(*poetry_command(real_installers, tmp_path / "poetry"), "lock")
    checkout.put({"pyproject.toml": text.replace('"plain"', '"plain>=1"')})
    assert faults(checkout.row("--extra", "cpu", status=1)) == [("install-refused", "poetry.lock:1")]


def pylock(shelf, head, *files, marker=""):
    wheels = ", ".join(f'{{ url = "{shelf.origin}/files/{file}" }}' for file in files)
    package = f'[[packages]]\nname = "torch"\nversion = "7.1.0+cpu"\n{marker}\nwheels = [{wheels}]'
    return {"pylock.toml": f'lock-version = "1.0"\n{head}\n{package}'.replace("7.1.0+cpu", "7.1.0")}


WHEEL = "torch-7.1.0-py3-none-any.whl"


def test_a_pylock_for_other_environments_is_refused(checkout, shelf):
    head = "environments = [\"sys_platform == 'darwin'\"]"
    checkout.put(pylock(shelf, head, WHEEL, marker="marker = \"sys_platform == 'darwin'\""))
    assert faults(checkout.row(status=1)) == [("install-refused", "pylock.toml:2")]


def test_each_extra_of_a_pylock_is_judged(checkout, shelf):
    checkout.put(pylock(shelf, 'extras = ["gpu"]', WHEEL, marker="marker = \"'gpu' in extras\""))
    rows = checkout.rows("check", "--gpu", "RTX 5090", status=1)
    assert ("gpu-unsupported", "pylock.toml:4") in faults(rows["pylock.toml[gpu]"])


def test_a_wheel_variant_in_a_lock_is_a_gap(checkout, shelf):
    checkout.put(pylock(shelf, "", WHEEL.replace(".whl", "-cu128.whl")))
    assert gap_codes(checkout.row(status=4)) == ["wheel-variant"]


def test_a_mirror_does_not_stand_in_for_the_nightly_index(checkout, builds):
    checkout.env["GPUMATRIX_TORCH_INDEX"] = builds["cpu"].removesuffix("/cpu")
    checkout.put({"release.txt": f"--extra-index-url {public_address('cpu')}\ntorch==7.1.0"})
    checkout.put({"nightly.txt": f"--extra-index-url {builds['silent']}/nightly/cpu\ntorch==7.1.0"})
    assert torch_of(checkout, "release.txt", "--strict") == CPU
    assert gap_codes(checkout.row("nightly.txt", status=4)) == ["index-unavailable"]


def test_a_faulty_torch_that_only_an_extra_index_has_is_a_finding(checkout, tmp_path):
    private = Index(tmp_path / "private")
    try:
        add_torch(private, "7.5.0", "13.0", "9.12", architectures=(120,))
        checkout.put(
            {"requirements.txt": f"--extra-index-url {private.url}\ntorch==7.5.0\nvision==1.0; os_name == 'nt'"}
        )
        assert faults(checkout.row("--gpu", "Tesla K80", status=1))[0] == ("gpu-unsupported", "requirements.txt:2")
    finally:
        private.close()


def test_pip_gives_up_a_newer_dependency_before_the_package_that_was_asked_for(checkout, index):
    index.add("server", "0.1", ["codec"])
    index.add("server", "2.0", ["codec", "schema"])
    index.add("schema", "1.0", ["codec!=2.0"])
    for version in ("1.0", "2.0"):
        index.add("codec", version)
    checkout.put({"requirements.txt": f"--index-url {index.url}\nserver"})
    releases = chosen(checkout.row())
    assert releases["server"] == "2.0"
    assert chosen(checkout.row()) == releases  # from the cache


def test_pips_choice_is_the_same_when_it_comes_from_the_cache(checkout, index):
    for version in ("1.0", "2.0"):
        index.add("alpha", version)
    index.add("omega", "1.0")
    index.add("omega", "2.0", ["alpha!=2.0"])
    index.add("server", "1.0", ["omega", "alpha"])
    checkout.put({"requirements.txt": f"--index-url {index.url}\nserver"})
    releases = chosen(checkout.row())
    assert chosen(checkout.row()) == releases
    index.add("omega", "3.0")
    assert chosen(checkout.row()) == {"server": "1.0", "alpha": "2.0", "omega": "3.0"}
