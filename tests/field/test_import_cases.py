"""Faults in Python's own imports, which `check` finds in real wheels without installing them."""

import json

import pytest

GEOMETRY = "from tensorflow_graphics.geometry.transformation import quaternion\n"
RENDERING = "from tensorflow_graphics.rendering.opengl import rasterization_backend\n"
# The requirements, the project's code, the code of the finding, and a part of the finding or of a note.
CASES = {
    "peft": (["peft==0.14.0", "transformers==4.39.3"], "", "import-crash", "EncoderDecoderCache"),
    "pyannote": (["pyannote.audio==3.4.0", "torch==2.9.1", "torchaudio==2.9.1"], "", "import-crash", "AudioMetaData"),
    "vllm": (["vllm==0.9.2", "transformers==4.55.0"], "from vllm import LLM\n", "import-crash", "aimv2"),
    "scikit-learn": (["torch==2.8.0", "scikit-learn==1.2.2", "numpy>=2"], "", "numpy-abi", "scikit-learn 1.2.2"),
    "tilelang": (["torch", "tilelang==0.1.8", "apache-tvm-ffi==0.1.12"], "", None, "named for another release"),
    "geometry": (["tensorflow-graphics"], GEOMETRY, None, "rasterizer_op.so"),
    "rendering": (["tensorflow-graphics"], RENDERING, "binary-mismatch", "rasterizer_op.so"),
}


@pytest.mark.parametrize("case", CASES)
def test_check_follows_imports(workshop, case):
    requirements, code, fault, text = CASES[case]
    project = workshop.folder / "project"
    project.mkdir()
    (project / "requirements.txt").write_text("\n".join(requirements))
    (project / "app.py").write_text(code)

    done = workshop.shell("gpumatrix check project --budget 0 --json")

    [row] = json.loads(done.stdout)["rows"]
    if fault:
        assert any(found["code"] == fault and text in json.dumps(found) for found in row["findings"]), row["findings"]
    else:
        assert row["findings"] == []
        assert any(text in note for note in row["notes"]), row["notes"]
