"""Holds one Python environment of a Dockerfile's image, with the system around it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpumatrix.dependencies.dockerfile.reading import Dockerfile
from gpumatrix.dependencies.dockerfile.stage import CondaStep, Environment, PipInstall, ProjectInstall, Stage, Uninstall
from gpumatrix.frameworks import provided_by
from gpumatrix.subjects.dockerfile.replay import Memo
from gpumatrix.subjects.dockerfile.site import Site
from gpumatrix.subjects.project.resolved import ResolvedProject


@dataclass(frozen=True, kw_only=True)
class ResolvedDockerfile(ResolvedProject):
    dockerfile: Dockerfile
    environment: Environment
    site: Site
    other_environments: Sequence[str] = ()  # the prefixes of those that have GPU software too
    memo: Memo = field(default_factory=Memo)

    @property
    def stage(self) -> Stage:
        return self.dockerfile.stage

    @property
    def parts(self) -> Sequence[ResolvedProject]:
        return self.site.installs

    @property
    def install_steps(self) -> list[PipInstall | CondaStep | ProjectInstall]:
        """List the command behind each of `parts`."""
        steps = (step for step in self.environment.steps if not isinstance(step, Uninstall))
        return [step for step in steps if step.place not in self.site.failed]

    @property
    def has_known_system(self) -> bool:
        search_path = self.stage.variables.get("LD_LIBRARY_PATH")
        is_followed = not self.stage.unread and (not search_path or search_path.is_known)
        return is_followed and self.stage.image.source != "unknown"

    @property
    def framework_names(self) -> set[str]:
        return super().framework_names | set(filter(None, map(provided_by, self.site.preinstalled)))

    @property
    def is_editable(self) -> bool:
        return True

    @property
    def has_cuda(self) -> bool:
        return super().has_cuda or any(package.build for package in self.site.preinstalled.values())

    @property
    def site_packages(self) -> list[str]:
        """List the folders in the image that hold the environment's packages, starting with the one last used."""
        environment, library = self.environment, f"lib/python{self.python}"
        own = (
            f"/usr/local/{library}/dist-packages"
            if environment.prefix == "/usr"
            else f"{environment.prefix}/{library}/site-packages"
        )
        folders = (step.folder for step in reversed(environment.steps) if isinstance(step, PipInstall))
        return [*(f"{folder}/{library}/site-packages" if folder else own for folder in folders), own]
