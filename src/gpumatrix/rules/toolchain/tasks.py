"""Pairs each package that compiles code with the tools that it would use, and the machine that it compiles for."""

import re
from dataclasses import dataclass, replace

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compilation, Compiler, Nvcc, Toolchain, Tools, TorchRules
from gpumatrix.conformance.fact_checks.conditions import cpu_installs
from gpumatrix.inventory.sources import is_known
from gpumatrix.model.versions import minor_release
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules.fault import named

_MOMENTS = {"install": "when it is installed", "import": "when it is imported", "use": "when it runs"}
# What nvcc itself includes and links, whatever the source is.
_NVCC_FILES = ("cuda_runtime.h", "crt/host_config.h")
_TORCH_FILES = ("libcudart.so",)  # cpp_extension links every CUDA extension with -lcudart


@dataclass(frozen=True)
class Task:
    """One package's compilation in one environment."""

    package: str
    compilation: Compilation
    facts: Inventory
    expected: Expected
    target: Machine
    tools: Tools
    variables: dict[str, str]

    @classmethod
    def of(
        cls, package: str, compilation: Compilation, facts: Inventory, expected: Expected, target: Machine
    ) -> "Task":
        toolchain = compilation.get("toolchain") or facts.get("toolchain", {})
        tools = toolchain.get("builders", {}).get(compilation["builder"], {}) if is_known(facts, "toolchain") else {}
        return cls(package, compilation, facts, expected, target, tools, toolchain.get("variables", {}))

    @property
    def toolchain(self) -> Toolchain:
        return self.compilation.get("toolchain") or self.facts.get("toolchain", {})

    @property
    def torch(self) -> TorchRules | None:
        """The rules of torch's cpp_extension, if that runs the build."""
        return self.toolchain.get("torch") if self.compilation["builder"] == "torch" else None

    @property
    def is_install(self) -> bool:
        return self.compilation["when"] == "install"

    @property
    def uses_nvcc(self) -> bool:
        """Whether it compiles CUDA code. Beside a CPU build, a package that can do without CUDA does so."""
        return "nvcc" in self.compilation["tools"] and (self.compilation["need"] == "always" or self._is_for_gpu)

    @property
    def compiler_roles(self) -> list[str]:
        """The keys of `tools` that hold the compilers which it runs."""
        used = {
            "host": self.uses_nvcc,
            "cxx": "c++" in self.compilation["tools"],
            "cc": "cc" in self.compilation["tools"],
        }
        return [role for role, is_used in used.items() if is_used]

    @property
    def switch(self) -> dict[str, str]:
        """The variable that makes it compile its CUDA code even with no GPU, with the value to give it."""
        match = re.fullmatch(r"([A-Za-z_]\w*)=(.+)", self.compilation.get("switch", ""), re.ASCII)
        return {match[1]: match[2]} if match else {}

    @property
    def is_switched_on(self) -> bool:
        return bool(self.switch) and self.switch.items() <= self.variables.items()

    @property
    def is_required(self) -> bool:
        """Whether the package is of no use unless it can compile. Otherwise a problem is only a note."""
        need = self.compilation["need"]
        return need == "always" or self.is_switched_on or (need != "optional" and self._is_for_gpu)

    @property
    def capabilities(self) -> list[str]:
        return list(dict.fromkeys(gpu.compute_capability for gpu in self.target.gpus if gpu.compute_capability))

    @property
    def sees_no_gpu(self) -> bool:
        return self.is_install and self.expected.get("builds_without_gpu", False)

    @property
    def files(self) -> list[str]:
        """The toolkit's headers and libraries that it needs."""
        if not self.uses_nvcc:
            return self.compilation.get("files", []) if self.compilation["builder"] == "cupy" else []
        of_builder = _TORCH_FILES if self.compilation["builder"] == "torch" else ()
        return list(dict.fromkeys([*_NVCC_FILES, *of_builder, *self.compilation.get("files", ())]))

    @property
    def title(self) -> str:
        if "version" in self.compilation:
            return f"{self.package} {self.compilation['version']}".strip()
        return self.package if "requirement" in self.compilation else named(self.facts, self.package)

    @property
    def description(self) -> str:
        """A clause such as `flash-attn 2.8.3 needs to compile CUDA code when it is installed`."""
        if self.is_install and not self.compilation["tools"]:
            return f"{self.title} is built from source"
        language = "CUDA" if self.uses_nvcc else "C++" if "c++" in self.compilation["tools"] else "C"
        is_conditional = self.compilation["need"] == "if-gpu" and not self.is_install
        moment = _MOMENTS[self.compilation["when"]] + (" on a machine with a GPU" if is_conditional else "")
        return f"{self.title} needs to compile {language} code {moment}"

    def using(self, nvcc: Nvcc | None, compiler: Compiler | None) -> "Task":
        """Return this task with another nvcc or compiler. None keeps the present one."""
        tools, compilation = self.tools.copy(), self.compilation.copy()
        if nvcc:
            # A script that refuses one nvcc is taken to accept that of torch's own CUDA, or the oldest that it names.
            old, new = (minor_release(each.get("version", "")) for each in (tools.get("nvcc") or {}, nvcc))
            torch = self.toolchain.get("torch")
            is_too_old = numbers(old) < numbers(compilation.get("minimum_cuda", ""))
            if old != new and (is_too_old or not torch or new == torch["cuda"]):
                compilation.pop("refusal", None)
            tools.update({"nvcc": nvcc, "missing_files": []})
        if compiler:
            tools.update({"host": compiler, "cxx": compiler, "cc": compiler})
        return replace(self, tools=tools, compilation=compilation)

    def with_variables(self, variables: dict[str, str]) -> "Task":
        return replace(self, variables={**self.variables, **variables})

    @property
    def _is_for_gpu(self) -> bool:
        frameworks = self.facts["frameworks"]
        if not frameworks:
            return not self.expected.get("may_be_cpu")
        on_cpu = cpu_installs(self.facts, self.expected)
        return any(found["cuda_build"] is not False for name, found in frameworks.items() if name not in on_cpu)


def tasks_of(facts: Inventory, expected: Expected, target: Machine) -> list[Task]:
    """Return a task for each package that compiles code, whether or not it has to."""
    return [Task.of(name, found, facts, expected, target) for name, found in facts.get("compiles", {}).items()]
