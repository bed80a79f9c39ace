import compileall
import gc
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from kit.conda import channels  # noqa: F401
from kit.engine import EngineRelay
from kit.field import fill
from kit.index import Index
from kit.mine import build_tools, mine  # noqa: F401
from kit.project import STAND_IN_TORCH, Project
from kit.registry import registry  # noqa: F401
from kit.servers import ENGINES, started, tools
from kit.wheels import make_wheel
from uv import find_uv_bin

from gpumatrix.conformance.catalogue import SUITE_FOLDER
from gpumatrix.conformance.scratch import variables_for
from gpumatrix.model.row import DEFAULT_PYTHON, Indexes
from gpumatrix.sources.conda.channels import Channels
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.system.cache import INDEX_METADATA
from gpumatrix.system.download import download
from gpumatrix.system.uv import uv_environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # as the command does; collecting tests and reading the atlas make many objects but no garbage

# These send POSIX signals, or run a pipeline's steps in bash.
if sys.platform == "win32":
    collect_ignore = ["commands/test_survival.py", "commands/test_pull_request.py", "conformance/test_runner.py"]

ON_REQUEST = ("emulated", "engines", "field", "slurm")  # folders that have nox sessions of their own
LONG_TEST_SECONDS = 1800
REAL_FRAMEWORKS = [
    "torch==2.8.0",
    "tensorflow[and-cuda]==2.20.0",
    "jax[cuda12]==0.10.2",
    "torchvision==0.23.0",
    "numba",
    "opencv-python-headless",
    "pytest",
]
IMPORT_FRAMEWORKS = "import gc; gc.disable(); import pytest, torchvision, numba.cuda, cv2, jax, tensorflow, keras"


def pytest_addoption(parser):
    parser.addoption("--engine", choices=ENGINES, help="start this engine, and run the tests that depend on one")
    parser.addoption("--projects", type=int, default=8, help="how many projects to compare with each installer")
    parser.addoption("--first-project", type=int, default=0, help="the seed of the first of those")


def runs_on(engine, item):
    if only := item.get_closest_marker("only_on"):
        return engine in only.args
    return bool(item.get_closest_marker("docker")) and (engine != "apptainer" or "backend" in item.fixturenames)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if engine := config.getoption("engine"):
        items[:] = [item for item in items if runs_on(engine, item)]
    # Tests that share the engine's base image, one real environment or the atlas's site go to one worker.
    for item in items:
        if "wheels_of_pytest" in item.fixturenames:
            item.add_marker(pytest.mark.network)
        if {"empty", "env", "suite"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.miniature)
        if (
            item.get_closest_marker("frameworks")
            or item.get_closest_marker("long")
            or item.path.parent.name in ON_REQUEST
        ):
            item.add_marker(pytest.mark.timeout(LONG_TEST_SECONDS))
        if item.path.parent.name == "differential":
            item.add_marker(pytest.mark.timeout(300 + 30 * config.getoption("projects")))
        if item.path.parent.name == "public":
            item.add_marker(pytest.mark.public)
        if item.get_closest_marker("docker") or "base_image" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("docker"))
        elif item.get_closest_marker("frameworks"):
            item.add_marker(pytest.mark.xdist_group("frameworks"))
        elif item.get_closest_marker("browser") or "atlas_site" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser"))
    # Real frameworks take gigabytes, so their tests run together, and last.
    items.sort(key=lambda item: bool(item.get_closest_marker("frameworks")))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUMATRIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        # Otherwise a busy machine, or a real framework's size, would decide which fixes `check` finds.
        patch.setenv("GPUMATRIX_FIX_BUDGET", "86400")
        patch.setenv("GPUMATRIX_FIX_DOWNLOAD_BUDGET", "1TB")
        # uv starts each `python` that it finds on the way to one that fits, and a version manager's are slow scripts.
        first, _, rest = os.environ["PATH"].partition(os.pathsep)
        patch.setenv("PATH", os.pathsep.join([first, str(Path(sys.executable).resolve().parent), rest]))
        for name in ("UV_PYTHON", "UV_PROJECT_ENVIRONMENT"):  # nox sets them, and a pasted command would install there
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def compiled_suite():
    """Compile the suite, as pip would. It writes no bytecode beside itself, so each process would compile it anew."""
    compileall.compile_dir(SUITE_FOLDER, quiet=2)


@pytest.fixture(scope="session", autouse=True)
def only_conda_forge(tmp_path_factory):
    """Send every other conda channel to a closed port, so that no test depends on whether it can be reached."""
    server = Channels().find("conda-forge")[0].addresses[0].rpartition("/")[0]
    settings = {"channel_alias": "http://127.0.0.1:9", "custom_channels": {"conda-forge": server}}
    condarc = tmp_path_factory.mktemp("conda") / "condarc.yml"
    condarc.write_text(json.dumps(settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDARC", str(condarc))
        patch.setenv("GIT_ALLOW_PROTOCOL", "file")  # `check` fetches git requirements
        yield


@pytest.fixture(scope="session", autouse=True)
def engine(pytestconfig):
    """The name of the one that the tests reach. Without --engine, that is the machine's own."""
    name = pytestconfig.getoption("engine") or "classic"
    with started(name) as variables, pytest.MonkeyPatch.context() as patch:
        for variable, value in variables.items():
            patch.setenv(variable, value)
        yield name


@pytest.fixture(scope="session")
def frameworks_python(tmp_path_factory):
    """An interpreter with the real frameworks and their neighbours. GPUMATRIX_TEST_PYTHON names a ready one."""
    if ready := os.environ.get("GPUMATRIX_TEST_PYTHON"):
        yield Path(ready)
        return
    root = tmp_path_factory.mktemp("frameworks")
    try:
        install = ["pip", "install", "--python", root, "--exclude-newer", "2026-12-26"]
        for arguments in (["venv", "--python", "3.11", root], [*install, *REAL_FRAMEWORKS]):
            subprocess.run([find_uv_bin(), "--quiet", "--no-cache", *arguments], env=uv_environment(), check=True)
        # The tests import less than half of the modules, so importing those is quicker than compiling them all.
        variables = {**os.environ, **variables_for(root), "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run([root / "bin/python", "-c", IMPORT_FRAMEWORKS], env=variables, check=True)
        yield root / "bin/python"
    finally:
        shutil.rmtree(root)


@pytest.fixture(scope="session")
def real_installers(tmp_path_factory):
    """The folder that holds the real `pip` and `poetry`."""
    root = tmp_path_factory.mktemp("installers")
    install = ["pip", "install", "--python", root, "--compile-bytecode", "pip>=26.3", "poetry>=2.5,<3"]
    for arguments in (["venv", "--python", sys.executable, root], install):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], env=uv_environment(), check=True)
    return root / ("Scripts" if sys.platform == "win32" else "bin")


@pytest.fixture(scope="session")
def wheels_of_pytest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    resolver = Resolver("3.11", Indexes())
    for wheel in resolver.locate(resolver.solve(["pytest"])):
        download(wheel.address, folder / wheel.file)
    return folder


@pytest.fixture(scope="session")
def usual_wheels(tmp_path_factory, wheels_of_pytest):
    """The real pytest, and stand-ins for NumPy and for torch 1.0, 2.0 and 3.0."""
    folder = shutil.copytree(wheels_of_pytest, tmp_path_factory.mktemp("usual"), dirs_exist_ok=True)
    make_wheel(folder, "numpy", "1.0")
    for version in ("1.0", "2.0", "3.0"):
        files = {"torch/__init__.py": STAND_IN_TORCH, "torch/bulk": random.Random(version).randbytes(3_000_000)}
        make_wheel(folder, "torch", version, files=files)
    return folder


@pytest.fixture(scope="session")
def field_wheels(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("field"))
    index.close()
    return fill(index).folder


@pytest.fixture
def new_index(tmp_path, usual_wheels):
    """Makes indexes that each hold a copy of the usual wheels."""
    made = []

    def new(**options):
        index = Index(tmp_path / f"index-{len(made)}", **options)
        made.append(index)
        shutil.copytree(usual_wheels, index.folder, dirs_exist_ok=True)
        return index

    yield new
    for index in made:
        index.close()


@pytest.fixture
def index(new_index):
    return new_index()


@pytest.fixture
def field(project, index, field_wheels):
    """A project whose index has torch 7.x, TensorFlow 5.x and JAX 3.x, with each kind of fault that wheels show."""
    project.env["GPUMATRIX_TORCH_INDEX"] = f"{index.origin}/absent"
    for wheel in index.folder.glob("torch-*"):
        wheel.unlink()
    shutil.copytree(field_wheels, index.folder, dirs_exist_ok=True)
    return index


@pytest.fixture(scope="session")
def interpreter_cache(tmp_path_factory):
    """A cache in which uv has described this machine's Pythons, so that it need not start them again in each test."""
    cache = tmp_path_factory.mktemp("interpreters")
    for request in ([sys.executable], ["--system", f"cpython-{DEFAULT_PYTHON}"]):
        find = ["python", "find", "--no-project", "--cache-dir", cache / INDEX_METADATA, *request]
        subprocess.run([find_uv_bin(), *find], capture_output=True)
    return cache


@pytest.fixture
def project(tmp_path, index, interpreter_cache):
    project = Project(tmp_path / "project", UV_DEFAULT_INDEX=index.url)
    shutil.copytree(interpreter_cache, project.cache)
    yield project
    project.close()


def one_debian(config):
    """Code that has several runs share the files of their base, which take long to make."""
    if not (config.getoption("engine") or os.environ.get("GPUMATRIX_TEST_TOOLS")):
        return ""
    return f"""
import filelock, pathlib, shutil
from gpumatrix.backends.image import debian
def once(python, scratch, extra=(), make=debian.make_root_filesystem, kept=pathlib.Path({str(tools() / "root.tar")!r})):
    if extra:
        return make(python, scratch, extra)
    with filelock.FileLock(kept.with_suffix(".lock")):
        return kept if kept.exists() else pathlib.Path(shutil.move(make(python, scratch), kept))
debian.make_root_filesystem = once
"""


@pytest.fixture(scope="session")
def base_image(tmp_path_factory, pytestconfig):
    """Has the default base pulled or made once, by a cache that lasts until every test is done with it."""
    owner = Project(tmp_path_factory.mktemp("base"))
    script = f"""{one_debian(pytestconfig)}
from gpumatrix.backends.docker import base, engine, images
connected = engine.connect()
print(base.Bases(connected, images.ImageStore(connected), print).get(None, "3.11").name)
"""
    said = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **owner.env}, text=True)
    yield said.splitlines()[-1]
    owner.close()


@pytest.fixture(scope="session")
def base_file(tmp_path_factory, pytestconfig):
    """The same for Apptainer."""
    owner = Project(tmp_path_factory.mktemp("base"))
    script = f"""{one_debian(pytestconfig)}
from gpumatrix.backends.apptainer import base, program
base.get_base(program.Apptainer(print), None, "3.11", print)
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **owner.env}, check=True)
    yield next(owner.cache.glob("apptainer/bases/*.sif"))
    owner.run("clean")


@pytest.fixture(params=["venv", pytest.param("docker", marks=pytest.mark.docker)])
def backend(request, engine, monkeypatch):
    if request.param == "docker" and engine == "apptainer":
        monkeypatch.setenv("GPUMATRIX_BASE_IMAGE", str(request.getfixturevalue("base_file")))
        return engine
    if request.param == "docker":
        request.getfixturevalue("base_image")
    return request.param


@pytest.fixture
def relay(project, base_image):
    relay = EngineRelay()
    project.env["DOCKER_HOST"] = relay.address
    yield relay
    relay.cut()
