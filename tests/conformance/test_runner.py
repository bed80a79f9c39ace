"""The runner, on copies of the suite whose checks misbehave on purpose."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpumatrix.model.result import CheckResult

EVERY_ENDING = """
    @check("a.crashes")
    def test_crashes(): os.kill(os.getpid(), signal.SIGSEGV)
    @check("a.exits")
    def test_exits(): os._exit(0)
    @check("a.hangs")
    def test_hangs(): time.sleep(600)
    @check("a.fails")
    def test_fails(): raise ValueError("wrong")
    @check("a.skips", needs=("no_such_package",))
    def test_skips(): pass
    @check("a.lacks")
    def test_lacks(): not_run("needs a thing")
    @check("b.passes")
    def test_passes(device, note): note("noted")
"""
GATED = """
    @check("a.later", frameworks=("torch",))
    def test_later(device): pass
    @check("a.pair", needs=("two-gpus",), frameworks=("torch",))
    def test_pair(): pass
    @check("a.other", frameworks=("tensorflow",))
    def test_other(device): pass
    @check("a.both", frameworks=("torch", "tensorflow"))
    def test_both(device): pass
    @check("a.kernel", frameworks=("torch",), gate=True)
    def test_kernel(device): assert device != "cuda:1"
"""


@pytest.fixture
def gated(suite):
    suite.replace_checks(GATED)
    suite.install_empty("torch")
    suite.install_empty("tensorflow")
    suite.show_gpus(2)
    return suite


def not_passed(suite):
    return {case: outcome for case, outcome in suite.by_case("outcome").items() if outcome != "pass"}


def test_each_ending_is_its_own_outcome_and_the_rest_still_run(suite):
    suite.replace_checks(EVERY_ENDING)
    assert suite.run("--timeout", "2").returncode == 1
    assert suite.by_case("outcome") == {
        "a.crashes": "crash",
        "a.exits": "crash",
        "a.hangs": "timeout",
        "a.fails": "fail",
        "a.skips": "skip",
        "a.lacks": "not-run",
        "b.passes cpu": "pass",
        "b.passes cuda:0": "not-run",
    }
    details = suite.by_case("detail")
    assert "SIGSEGV" in details["a.crashes"]
    assert "test_hangs" in details["a.hangs"]
    assert (details["a.fails"], details["b.passes cpu"]) == ("ValueError: wrong", "noted")
    assert suite.by_case("needs")["b.passes cuda:0"] == ["gpu"]
    assert suite.result["error"] is None
    assert {CheckResult(**check).area for check in suite.result["checks"]} == {"a", "b"}


def test_only_selects_checks_and_the_suite_folder_is_left_untouched(suite):
    suite.replace_checks(EVERY_ENDING)
    suite.variables.pop("PYTHONDONTWRITEBYTECODE", None)
    suite.remove_bytecode()
    before = set(suite.folder.rglob("*"))
    assert suite.run("--only", "b.*", "--only", "a.lacks").returncode == 0
    assert {check["id"] for check in suite.result["checks"]} == {"a.lacks", "b.passes"}
    # Python caches `__main__` before any of our code runs.
    assert {path.name.split(".")[0] for path in set(suite.folder.rglob("*")) - before} <= {"__pycache__", "__main__"}


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL during a.b"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "SIGTERM during a.b"),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(5)", "SIGINT during a.b"),
        (
            "raise RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate')",
            "for lack of memory",
        ),
        ("os.write(2, b'F0000 CUDA_ERROR_OUT_OF_MEMORY\\n'); os.abort()", "died during a.b for lack of memory"),
        (
            "from ..support.peers import expect_clean_exit as x; x('a job', 1, 'CUDA out of memory')",
            "a job failed for lack of",
        ),
        ("raise MachineFault('the disk is full')", "the disk is full"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "No space left"),
        (
            "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 MiB')",
            "a.b could not finish for lack of memory",
        ),
        ("pass\nimport no_such_module", "no_such_module"),
    ],
)
def test_a_machine_fault_is_an_error_and_no_outcome(suite, body, error):
    suite.replace_checks(f"@check('a.b')\ndef test_b(): {body}")
    assert suite.run().returncode == 3
    assert error in suite.result["error"]
    assert suite.result["checks"] == []


@pytest.mark.parametrize("check_id", ["memory.b", "coexistence.shared-memory"])
def test_a_full_gpu_is_an_error_in_a_check_of_memory_too(suite, check_id):
    suite.replace_checks(f"@check('{check_id}')\ndef test_b(): raise RuntimeError('CUDA out of memory')")
    assert suite.run().returncode == 3


def test_the_core_areas_of_every_framework_come_first(gated):
    order = gated.root / "order"
    ids = ["memory.torch", "libraries.tensorflow", "parallel.torch", "casts.tensorflow", "to.torch", "detection.torch"]
    gated.replace_checks(
        "".join(
            f"@check({i!r}, frameworks=({i.partition('.')[2]!r},))\n"
            f"def test_{number}(): print({i!r}, file=open({str(order)!r}, 'a'))\n"
            for number, i in enumerate(ids)
        )
    )
    assert gated.run().returncode == 0
    assert order.read_text().split() == [ids[at] for at in (5, 4, 2, 3, 1, 0)]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_the_result_file_is_whole_when_the_run_is_cut_off(suite, stop):
    suite.replace_checks("@check('to.a')\ndef test_a(): pass\n@check('memory.b')\ndef test_b(): time.sleep(60)")
    with subprocess.Popen(suite.command(), env={**suite.variables, "TMPDIR": suite.root}) as process:
        assert wait_until(lambda: suite.out.exists() and "memory.b" in suite.result["error"])
        process.send_signal(stop)
    assert (suite.by_case("outcome"), suite.result["error"]) == (
        {"to.a": "pass"},
        "the run was cut off during memory.b",
    )


@pytest.mark.parametrize("arguments", [("--only", "typo"), ("--without", "mxnet=x"), ("--timeout", "0")])
def test_bad_arguments_exit_2(suite, arguments):
    done = suite.run(*arguments)
    assert done.returncode == 2
    assert arguments[0] in done.stderr.splitlines()[-1]


def test_a_failed_gate_stops_only_what_depends_on_it(gated):
    assert gated.run().returncode == 1
    assert not_passed(gated) == {
        "a.kernel cuda:1": "fail",
        "a.later cuda:1": "not-run",
        "a.pair": "not-run",
        "a.both cuda:1": "not-run",
    }
    assert gated.by_case("detail")["a.both cuda:1"] == "a.kernel failed on cuda:1"
    assert gated.result["gpus"] == [{"name": "Pretend", "compute_capability": "9.0"}] * 2


def test_without_lists_cases_as_not_run_with_the_reason(gated):
    assert gated.run("--without", "torch-gpu=no cuDNN", "--without", "tensorflow=a=b").returncode == 0
    outcomes, details = gated.by_case("outcome"), gated.by_case("detail")
    assert {case for case in outcomes if outcomes[case] == "pass"} == {"a.kernel cpu", "a.later cpu"}
    assert (details["a.later cuda:0"], details["a.other cpu"]) == ("no cuDNN", "a=b")


def test_facts_reach_the_checks_and_the_users_settings_do_not(suite):
    suite.replace_checks("@check('a.b')\ndef test_b(): assert False, os.environ['GPUMATRIX_FACTS']")
    suite.variables.update(PYTEST_ADDOPTS="--collect-only", PYTHONOPTIMIZE="1")
    assert suite.run("--facts", suite.root / "facts.json").returncode == 1
    assert suite.by_case("detail")["a.b"].startswith(str(suite.root / "facts.json"))


def test_plain_pytest_runs_the_suite(gated):
    command = [sys.executable, "-m", "pytest", gated.folder]
    done = subprocess.run(command, env=gated.variables, cwd=gated.root, capture_output=True, text=True)
    assert "1 failed, 9 passed, 3 skipped" in done.stdout


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="needs PR_SET_PDEATHSIG")
@pytest.mark.parametrize("through_a_parent", [False, True])
def test_the_worker_dies_with_the_runner_and_the_runner_with_its_parent(suite, through_a_parent):
    pids = suite.root / "pids"
    suite.replace_checks(f"""
        @check("a.waits")
        def test_waits():
            print(os.getpid(), os.getppid(), file=open({str(pids)!r}, "w"), flush=True)
            time.sleep(60)
    """)
    parent = ["sh", "-c", '"$@"; true', "sh"] if through_a_parent else []
    with subprocess.Popen([*parent, *suite.command()], env={**suite.variables, "TMPDIR": suite.root}) as process:
        assert wait_until(lambda: pids.exists() and pids.read_text())
        process.kill()
    assert wait_until(lambda: not any(map(is_running, pids.read_text().split())))


@pytest.mark.frameworks
def test_a_gpu_that_real_torch_cannot_see_is_one_failure(suite, frameworks_python):
    suite.show_gpus(1)
    globs = ["detection.torch-*", "parallel.scatter-*", "to.round-trip-is-exact"]
    assert suite.run(*(f"--only={glob}" for glob in globs), python=frameworks_python).returncode == 1
    stopped = not_passed(suite)
    assert stopped.pop("detection.torch-sees-gpus") == "fail"
    assert {suite.by_case("detail")[case] for case in stopped} == {"detection.torch-sees-gpus failed"}
    assert suite.by_case("outcome")["to.round-trip-is-exact cpu"] == "pass"
