import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from kit.project import Project, wait_until

ROWS = [
    {"name": "torch", "torch": "2.0.1", "packages": ["numpy<2"]},
    {"name": "tensorflow", "tensorflow": "2.15.1"},
]


def test_a_cancelled_task_shows_as_missing_and_is_all_that_runs_again(tmp_path, slurm):
    project = Project(tmp_path, **slurm, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    project.write(*ROWS)
    project.run("ci", "slurm", "--shards", "2", "--gpus", "0")

    def shell(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | project.env, text=True)

    def verdicts_at_the_end():
        wait_until(lambda: not shell("sh", "-c", "sleep 2; squeue --noheader"), 1200)
        rows = json.loads((project.out / "merged/results.json").read_text())["rows"]
        return {row["name"]: row["verdict"] for row in rows}

    try:
        assert "shards 1,2 as job 1." in shell("slurm/submit.sh")
        wait_until((project.out / "shards/2/logs/torch.log").exists)
        shell("scancel", "1_2")
        assert verdicts_at_the_end() == {"torch": "untested", "tensorflow": "cpu-verified"}
        finished = (project.out / "shards/1/results.json").stat().st_mtime

        assert "shards 2 as job" in shell("slurm/submit.sh")
        assert verdicts_at_the_end() == {"torch": "cpu-verified", "tensorflow": "cpu-verified"}
        assert (project.out / "shards/1/results.json").stat().st_mtime == finished
        assert (project.out / "site/index.html").exists()
    finally:
        shutil.rmtree(project.cache, ignore_errors=True)
