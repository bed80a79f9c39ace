"""What submit.sh hands to sbatch. tests/slurm runs the same files on a real Slurm."""

import os
import re
import shutil
import subprocess

import pytest
from kit.project import Project, runs_sh, stand_in_row

# Each notes its arguments, one to a line.
SBATCH = 'for last; do :; done; printf "%s\\n" "$@" "gres:${SBATCH_GRES:-}" > "$last.given"; echo "7;cluster"'
GPUMATRIX = """echo "$@" >> calls; case $1 in plan) echo 1,2 ;; build) echo '"image": "a"'; exit 3 ;; esac"""


@pytest.fixture
def cluster(tmp_path):
    project = Project(tmp_path)
    project.write(stand_in_row("a"))
    return project


@runs_sh
def test_every_job_gets_the_account_qos_and_time_and_only_the_shards_get_gpus(cluster, tmp_path):
    options = "--account lab --qos high --time 1-12 --partition gpu --gpu-type a100 --gpus 2"
    cluster.run("ci", "slurm", *options.split(), "--backend", "apptainer", "--offline")
    shard, merge = ((tmp_path / f"slurm/{name}.sbatch").read_text() for name in ("shard", "merge"))
    for script in (shard, merge):
        asked = set(re.findall("#SBATCH (.*)", script))
        assert {"--account=lab", "--qos=high", "--time=1-12", "--partition=gpu"} <= asked
    assert ("--gres=gpu:a100:2\n" in shard, "--backend apptainer" in shard, "--gres" in merge) == (True, True, False)
    if shutil.which("shellcheck"):
        subprocess.run(["shellcheck", *(tmp_path / "slurm").iterdir()], check=True)

    for name, script in (("sbatch", SBATCH), ("gpumatrix", GPUMATRIX)):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    shared = ["-A", "other", "--qos=low", "--hold", "--comment", "two $words"]
    gpus = ["--gres", "gpu:h100:1", "-G1", "--gpus-per-node=1", "--mem-per-gpu", "9G", "-C", "a100"]
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "SBATCH_GRES": "gpu:1"}
    subprocess.run([tmp_path / "slurm/submit.sh", *gpus, *shared, "--", "-p", "cpu"], env=env, check=True)
    shard, merge = ((tmp_path / f"slurm/{name}.sbatch.given").read_text().splitlines() for name in ("shard", "merge"))
    assert shard == ["--array=1,2", "--parsable", *gpus, *shared, "slurm/shard.sbatch", "gres:gpu:1"]
    assert merge == ["--parsable", *shared, "-p", "cpu", "--dependency=afterany:7", "slurm/merge.sbatch", "gres:"]
    assert "build --matrix matrix.yaml --backend apptainer" in (tmp_path / "calls").read_text()

    subprocess.run([tmp_path / "slurm/submit.sh", "-C", "a100", "--", "--time=5"], env=env, check=True)
    assert (tmp_path / "slurm/merge.sbatch.given").read_text().splitlines()[1:4] == ["-C", "a100", "--time=5"]

    (tmp_path / "slurm/shard.sbatch.given").unlink()
    (tmp_path / "gpumatrix").write_text(f'#!/bin/sh\n[ "$1" != build ] || exit 3\n{GPUMATRIX}\n')
    assert subprocess.call([tmp_path / "slurm/submit.sh"], env=env) == 3
    assert not (tmp_path / "slurm/shard.sbatch.given").exists()


@pytest.mark.parametrize(
    "arguments", [["--account", "lab\nrm -r ."], ["--time", "4h"], ["--gpu-type", "a100", "--gpus", "0"]]
)
def test_what_sbatch_would_not_take_is_refused(cluster, arguments):
    assert f"{arguments[0]}: " in cluster.run("ci", "slurm", *arguments, status=2).stderr
    assert not (cluster.folder / "slurm").exists()
