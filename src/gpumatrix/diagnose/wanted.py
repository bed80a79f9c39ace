"""What an environment is expected to be."""

from dataclasses import dataclass

from gpumatrix.conformance.probe.facts import Expected


@dataclass(frozen=True)
class Wanted:
    cuda: str | None = None  # version prefixes that what is loaded must match
    cudnn: str | None = None
    frameworks: tuple[str, ...] = ()  # empty: whatever is installed
    is_row: bool = False  # fixes then say what to put in the row, and no text holds a local path
    cpu_build: bool = False
    gpu_count: int = 0  # GPUs that the backend passed in

    @property
    def expected(self) -> Expected:
        return {
            "cuda": self.cuda,
            "cudnn": self.cudnn,
            "frameworks": list(self.frameworks),
            "cpu_build": self.cpu_build,
        }
