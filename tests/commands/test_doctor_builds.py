"""`doctor --build`, `--nvcc` and `--gcc`, with miniature packages and compilers."""

import json

import pytest
from diagnose.planted import Planted
from kit import toolkits
from kit.sources import CUDA_SETUP, source_files
from kit.wheels import make_sdist, make_wheel

from gpumatrix.errors import InputError
from gpumatrix.model.platforms import LINUX, Python
from gpumatrix.model.row import Indexes
from gpumatrix.report.commands import preview
from gpumatrix.sources.pypi.requested import parse_request, prebuilt_for, read_request
from gpumatrix.sources.pypi.uv import Resolver

BUILDER = """
raise RuntimeError(CUDA_MISMATCH_MESSAGE)
logger.warning(CUDA_MISMATCH_WARN)
supported_arches = ['7.5', '9.0']
"""


def test_a_package_is_judged_before_it_is_built(tmp_path):
    env = Planted(tmp_path).install("torch")
    toolkits.write(env.site / "torch/utils/cpp_extension.py", BUILDER)
    toolkits.write(env.site / "torch/version.py", "cuda = '12.8'")
    toolkits.write(tmp_path / "my ops/setup.py", CUDA_SETUP)
    toolkits.write(tmp_path / "my ops/kernels.cu")
    compiler = str(toolkits.compiler(tmp_path / "g++", 12))
    variables = {"CUDA_HOME": str(toolkits.toolkit(tmp_path / "cuda", "13.0")), "CC": compiler, "CXX": compiler}

    def doctor(*options):
        done = env.run("doctor", "--python", env.python, "--gpu", "T4", "--json", *options, **variables)
        [row] = json.loads(done.stdout)["rows"]
        return done.returncode, row["findings"], " ".join(row["notes"])

    status, findings, notes = doctor()
    assert (status, findings, "refuses nvcc 13.0" in notes) == (0, [], True)

    status, [finding], _ = doctor("--build", "./my ops")
    assert (status, finding["code"], finding["package"]) == (1, "toolchain-mismatch", "my-ops")
    assert "cuda-nvcc-impl=12.8" in finding["fix"]
    assert f"--no-build-isolation --no-cache '{tmp_path}/my ops'" in finding["fix"]

    status, findings, notes = doctor("--build", "./my ops", "--nvcc", "12.4", "--gcc", "13")
    assert (status, findings, "another minor version" in notes) == (0, [], True)
    assert "To install my-ops: export TORCH_CUDA_ARCH_LIST=7.5 && " in notes


def test_the_release_that_the_installer_would_take_is_read(index, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    index.add("ops", "1.0")
    make_sdist(index.folder, "ops", "2.0", source_files("ops", "2.0"))

    def read(text):
        return read_request(parse_request(text, "--build"), Resolver("3.11", Indexes()), "--build")

    newest, older = read("Ops[fast]"), read("ops<2")
    assert (newest.requirement, newest.package.tree.gpu_source) == ("ops[fast]==2.0", "kernels.cu")
    assert (older.requirement, older.is_wheel) == ("ops==1.0", True)
    with pytest.raises(InputError, match="has no ops>2"):
        read("ops>2")


def test_a_wheel_that_fits_on_the_users_own_index_comes_first(monkeypatch, tmp_path):
    monkeypatch.setattr("os.environ", {"UV_FIND_LINKS": str(tmp_path), "UV_OFFLINE": "1", "HOME": str(tmp_path)})
    for version in ("1.0+cu12torch2.8", "1.0+cu12torch2.9", "2.0+cu12torch2.8"):
        make_wheel(tmp_path, "ops", version)
    asked = parse_request("ops==1.0", "--build")
    assert prebuilt_for(asked, Python("3.11"), "2.8.0", "12.8").requirement == "ops==1.0+cu12torch2.8"
    assert prebuilt_for(asked, Python("3.11"), "2.7.0", "12.8") is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a requirement"),
        ("--no-deps", "not a requirement"),
        ("ops\n--index-url x", "not a requirement"),
        ("./absent", "not a folder with setup.py"),
        ("~nobody-here/ops", "not a folder with setup.py"),
        ("./" + "x" * 5000, "not a folder with setup.py"),
        ("ops @ https://example.org/ops.zip", "not a git repository's"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_request_is_refused_before_anything_runs(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_request(text, "--build")


def test_a_fix_that_is_saved_in_a_script_is_shown_step_by_step():
    command = f"echo 'a && b' && export A={'x' * 300}  # a remark"
    assert preview(command, LINUX) == ["#   echo 'a && b'", f"#   export A={'x' * 151}...", "# (a remark)"]
    assert preview("short && sweet", LINUX) == []
