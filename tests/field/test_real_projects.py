"""`check` on dependency files written after ten kinds of real project, each sound and then with one fault planted.

The versions come from the real index. PyTorch's own may answer or not.
"""

import os
import re
from dataclasses import dataclass, field

import pytest
from kit.dependencies import Checkout, faults, poetry_command, pyproject

from gpumatrix.frameworks.builds import build_index_address
from gpumatrix.system.download import read_page

A100 = ("--gpu", "A100", "--driver", "550")


@dataclass
class Case:
    files: dict[str, str]
    planted: tuple[str, str, str]  # in this file, this text becomes that
    fault: tuple[str, str]
    arguments: tuple[str, ...] = A100
    lock: str | None = None
    unjudged: list[str] = field(default_factory=list)
    has_gap: bool = False


CASES = {
    # torch 2.1 was compiled for NumPy 1.
    "diffusion-web-ui": Case(
        {
            "requirements_versions.txt": """
                --extra-index-url <cu121>
                torch==2.1.2
                torchvision==0.16.2
                numpy==1.26.4
                einops==0.7.0
                safetensors==0.4.2
                Pillow==10.2.0  # the previews
                pywin32==306; sys_platform == "win32"
                git+https://example.org/lab/clip.git@v1#egg=clip
            """
        },
        ("requirements_versions.txt", "numpy==1.26.4", "numpy==2.0.2"),
        ("numpy-abi", "requirements_versions.txt:4"),
        unjudged=["clip"],
        has_gap=True,
    ),
    # Each xformers pins the torch that it was built with.
    "llm-fine-tuner": Case(
        {
            "requirements.txt": """
                torch==2.8.0
                transformers==4.56.1
                peft==0.17.1
                xformers==0.0.32.post2
                flash-attn==2.8.3
            """
        },
        ("requirements.txt", "0.0.32.post2", "0.0.31"),
        ("pin-conflict", "requirements.txt:4"),
        (*A100, "--nvcc", "12.8", "--gcc", "13", "--no-build-isolation"),
        unjudged=["flash-attn"],
    ),
    # The builds for CUDA 12.6 have no code for Blackwell.
    "uv-with-cpu-and-cuda-extras": Case(
        {
            "pyproject.toml": pyproject(
                "numpy==2.2.6",
                more="""
                    [project.optional-dependencies]
                    cpu = ["torch==2.8.0"]
                    cuda = ["torch==2.8.0"]
                    [tool.uv]
                    conflicts = [[{ extra = "cpu" }, { extra = "cuda" }]]
                    sources.torch = [{ index = "plain", extra = "cpu" }, { index = "nvidia", extra = "cuda" }]
                    index = [
                        { name = "plain", url = "<cpu>", explicit = true },
                        { name = "nvidia", url = "<cu128>", explicit = true },
                    ]
                """,
            )
        },
        ("pyproject.toml", "<cu128>", "<cu126>"),
        ("gpu-unsupported", "pyproject.toml:11"),
        ("--gpu", "RTX 5090", "--driver", "580"),
    ),
    # The default torch 2.11 is built with CUDA 13, which needs driver 580.
    "uv-workspace-with-a-lock": Case(
        {
            "pyproject.toml": pyproject(
                "client",
                "torch==2.8.0",
                more='[tool.uv]\nworkspace.members = ["client"]\nsources.client.workspace = true\n',
            ),
            "client/pyproject.toml": pyproject("numpy==2.2.6", "msgpack==1.1.0", name="client"),
        },
        ("pyproject.toml", "2.8.0", "2.11.0"),
        ("driver-too-old", "pyproject.toml:7"),
        lock="uv",
    ),
    # torch 2.8 dropped Pascal.
    "poetry-service-with-a-lock": Case(
        {
            "pyproject.toml": """
                [tool.poetry]
                package-mode = false
                [tool.poetry.dependencies]
                python = "~3.11"
                numpy = "~2.2"
                torch = { version = "~2.6.0", optional = true }
                [tool.poetry.extras]
                rerank = ["torch"]
                [tool.poetry.group.dev.dependencies]
                iniconfig = "^2"
                [tool.gpumatrix]
                machines = [{ gpu = "GTX 1080 Ti", driver = "550" }]
            """
        },
        ("pyproject.toml", "~2.6.0", "~2.8.0"),
        ("gpu-unsupported", "pyproject.toml:6"),
        (),
        lock="poetry",
    ),
    # torchvision 0.19 pins torch 2.4.
    "conda-research-code": Case(
        {
            "environment.yml": """
                name: paper
                channels: [conda-forge]
                dependencies:
                  - python=3.11
                  - ffmpeg
                  - pip
                  - pip:
                      - torch==2.5.1
                      - torchvision==0.20.1
                      - numpy==2.1.3
                      - -e .
            """,
            "setup.py": "from setuptools import setup\nsetup(name='paper', install_requires=['tqdm==4.67.1'])\n",
        },
        ("environment.yml", "0.20.1", "0.19.1"),
        ("pin-conflict", "environment.yml:9"),
        ("environment.yml", *A100),
    ),
    # Before 2.7, no torch has code for Blackwell.
    "setup-py-library": Case(
        {
            "setup.py": """
                from setuptools import setup
                REQUIRED = [
                    "numpy>=1.24,<2.3",
                    "torch>=2.5.1,<2.9",
                ]
                setup(name="segmenter", python_requires=">=3.10", install_requires=REQUIRED)
            """
        },
        ("setup.py", "<2.9", "<2.7"),
        ("gpu-unsupported", "setup.py:4"),
        ("--gpu", "RTX 5090", "--driver", "580"),
    ),
    # Without its extra, JAX runs on the CPU.
    "jax-model": Case(
        {"pyproject.toml": pyproject("optax==0.2.5", "jax[cuda12]==0.6.2", "chex==0.1.90")},
        ("pyproject.toml", "jax[cuda12]", "jax"),
        ("cpu-only-build", "pyproject.toml:7"),
    ),
    # Without its extra, TensorFlow finds none of NVIDIA's libraries.
    "keras-with-includes-and-constraints": Case(
        {
            "requirements.txt": "-r requirements/gpu.txt\n-r requirements/common.txt\n",
            "requirements/gpu.txt": "-c constraints.txt\ntensorflow[and-cuda]\n",
            "requirements/common.txt": "keras\nh5py\nrich\n",
            "requirements/constraints.txt": "tensorflow<2.21,>=2.20\nkeras==3.11.3\n",
        },
        ("requirements/gpu.txt", "[and-cuda]", ""),
        ("library-not-found", "requirements/gpu.txt:2"),
    ),
    # torch 2.2 was compiled for NumPy 1.
    "hashed-deployment": Case(
        {"wanted.in": "numpy==1.26.4\ntorch==2.2.2\n"},
        ("wanted.in", "1.26.4", "2.0.2"),
        ("numpy-abi", "requirements.txt:numpy=="),
        lock="hashes",
    ),
}


@pytest.fixture(scope="module")
def poetry(tmp_path_factory, real_installers):
    return poetry_command(real_installers, tmp_path_factory.mktemp("poetry"))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_healthy_project_passes_and_a_planted_fault_is_found_and_fixed(case, tmp_path, request):
    checkout = Checkout(tmp_path, GPUMATRIX_CACHE=os.environ["GPUMATRIX_CACHE"])

    def put(files):
        for name, text in files.items():
            checkout.put({name: re.sub(r"<(cpu|cu\d+)>", lambda found: build_index_address(None, found[1]), text)})
        if case.lock == "hashes":
            checkout.uv("pip", "compile", "wanted.in", "--generate-hashes", "-o", "requirements.txt")
        relock()

    def relock():
        if case.lock == "uv":
            checkout.uv("lock")
        elif case.lock == "poetry":
            checkout.tool(*request.getfixturevalue("poetry"), "lock")

    def check(status):
        return list(checkout.rows("check", *case.arguments, status=status).values())

    put(case.files)
    names_builds = any(re.search(r"<(cpu|cu\d+)>", text) for text in case.files.values())
    lacks_index = names_builds and not read_page(f"{build_index_address(None, 'cpu')}/torch/")
    without_faults = 4 if case.has_gap or lacks_index else 0
    sound = check(without_faults)
    assert any(row["torch"] or row["tensorflow"] or row["jax"] for row in sound)
    assert [gap.split()[0].rstrip(":") for gap in sound[0]["unjudged"] if "did not answer" not in gap] == case.unjudged

    file, old, new = case.planted
    put({file: case.files[file].replace(old, new)})
    [broken] = (row for row in check(1) if row["findings"])
    assert faults(broken) == [(case.fault[0], numbered(case.fault[1], checkout))]

    checkout.apply(broken["patch"])
    relock()
    check(without_faults)


def numbered(place, checkout):
    """In a file that a tool wrote, a line is named by its start."""
    file, _, line = place.partition(":")
    lines = enumerate(checkout.text(file).splitlines(), 1)
    return place if line.isdigit() else next(f"{file}:{at}" for at, text in lines if text.startswith(line))
