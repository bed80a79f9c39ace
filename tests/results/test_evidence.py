from kit.project import stand_in_row
from kit.results import result, write_results

from gpumatrix.model.result import Gpu
from gpumatrix.results.precedence import Measurements, best_first

T4, A100 = Gpu(name="T4", compute_capability="7.5"), Gpu(name="A100", compute_capability="8.0")
PREDICTION = result("predicted-ok", lock_digest="1")


def verdict_on(gpu, *results):
    return Measurements(results, [gpu]).overriding(PREDICTION).verdict


def test_the_result_from_the_same_kind_of_gpu_counts():
    results = result("broken", gpus=[A100], lock_digest="1"), result("gpu-verified", gpus=[T4], lock_digest="1")
    assert [verdict_on(gpu, *results) for gpu in (A100, T4)] == ["broken", "gpu-verified"]


def test_an_old_driver_is_no_fault_of_the_row():
    too_old = result("broken", gpus=[T4], codes=["driver-too-old"], lock_digest="1")
    assert verdict_on(T4, too_old, result("cpu-verified", lock_digest="1")) == "cpu-verified"


def test_a_fault_outlives_its_lock_and_a_pass_does_not():
    assert Measurements([result("broken", lock_digest="0")]).overriding(PREDICTION).stale
    assert Measurements([result("cpu-verified", lock_digest="0")]).overriding(PREDICTION) is None
    assert best_first([result("cpu-verified", stale=True), result("conflict")])[0].verdict == "conflict"


def test_a_run_keeps_what_a_gpu_gave_and_a_new_env_makes_a_row_missing(project):
    write_results(project.out / "results.json", result("gpu-verified", name="elsewhere", gpus=[T4]))
    project.write(stand_in_row("a"))
    project.run("run", "--backend", "venv")
    assert project.outcomes() == {"a": "checked", "elsewhere": "gpu-verified"}
    assert not project.rows("plan", "--missing-from", project.out)
    project.write(stand_in_row("a", env={"CHANGED": "1"}))
    assert list(project.rows("plan", "--missing-from", project.out)) == ["a"]
