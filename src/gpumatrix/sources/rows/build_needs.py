"""Says what a row must provide to build a source tree: compilers, Python packages and variables. Nothing is run."""

import re
from dataclasses import dataclass

from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.dependencies.builds import cmake
from gpumatrix.dependencies.builds.plan import plan_build
from gpumatrix.dependencies.builds.tree import SourceTree
from gpumatrix.frameworks import provided_by
from gpumatrix.model.row import Row
from gpumatrix.model.source_build import BuildConditions
from gpumatrix.sources.pypi.release_metadata import parse_requirements

# Packages that are meant for `pip install --no-build-isolation` assume that these are installed, and do not say so.
_ASSUMED = ("pip", "setuptools", "wheel")
_ASSUMED_FOR_COMPILING = ("ninja", "packaging")
# Other modules that a script may import undeclared. An unknown module's name may be another project's on the index.
_KNOWN_MODULES = {
    "Cython": "cython",
    "cpuinfo": "py-cpuinfo",
    "skbuild": "scikit-build",
    "setuptools_scm": "setuptools-scm",
    "yaml": "pyyaml",
    **{name: name for name in ("cffi", "jinja2", "packaging", "psutil", "pybind11", "requests", "tomli")},
}
# The spelling of any other variable for architectures is not known.
_LISTS_NUMBERS = re.compile(r"[A-Z_]*(ARCHS|CUDA_ARCHITECTURES)")


@dataclass(frozen=True)
class BuildNeeds:
    compiles: bool
    has_cuda: bool
    requirements: tuple[str, ...]  # without the frameworks, because the build uses the row's own
    env: dict[str, str]
    architecture_variable: str | None = None
    architecture_choices: tuple[str, ...] = ()  # the only values of that variable that the script acts on, if known


def build_needs(tree: SourceTree, row: Row, *, is_unread: bool = False) -> BuildNeeds:
    """Return what the build needs in a row. Where its scripts leave that in doubt, its source files decide.

    A tree that could not be read, such as a very large one, gets every tool.
    """
    conditions = BuildConditions(row.interpreter, variables=dict(row.env))
    plan = plan_build(tree, conditions)
    may_have_cuda = is_unread or plan.has_cuda or bool(plan.doubt and tree.sources)
    compiles = may_have_cuda or bool(plan.compilation or (tree.sources and "setup.py" not in tree.texts))
    has_cuda = may_have_cuda and row.torch_build != "cpu"
    declared = [str(need) for need in parse_requirements(plan.build_requires) if not need.url]
    assumed = [*_ASSUMED, *filter(None, map(_KNOWN_MODULES.get, plan.undeclared_imports))]
    if compiles:
        assumed += _ASSUMED_FOR_COMPILING
        # These backends ask for their programs only once the build has started.
        assumed += ["cmake"] if cmake.TOP in tree.texts else []
        assumed += ["patchelf"] if "meson-python" in map(requirement_name, declared) else []
    requirements = (text for text in (*declared, *assumed) if not provided_by(requirement_name(text)))
    # Without this variable, flash-attn and the packages that copy its script first try to download a wheel.
    env = dict.fromkeys(
        re.findall(r"""["']([A-Z][A-Z0-9_]*_FORCE_BUILD)["']""", tree.texts.get("setup.py", "")), "TRUE"
    )
    switch = re.fullmatch(r"([A-Za-z_]\w*)=(\w+)", plan.compilation.get("switch", "")) if plan.compilation else None
    if switch and has_cuda:
        env[switch[1]] = switch[2]
    variable = plan.compilation.get("architecture_variable", "") if plan.compilation else ""
    own_variable = variable if _LISTS_NUMBERS.fullmatch(variable) else None
    choices = _architecture_choices(tree, row, own_variable) if own_variable else ()
    return BuildNeeds(compiles, has_cuda, tuple(dict.fromkeys(requirements)), env, own_variable, choices)


def _architecture_choices(tree: SourceTree, row: Row, variable: str) -> tuple[str, ...]:
    """Return the architectures that a script acts on, if it ignores others. flash-attn's has 80, but not 86 or 89."""

    def built_for(variables: dict[str, str]) -> list[str]:
        compilation = plan_build(tree, BuildConditions(row.interpreter, variables=variables)).compilation
        return compilation.get("architectures", []) if compilation else []

    others = {name: value for name, value in row.env if name != variable}
    usual = built_for(others)
    unusual = next((name for name in ("89", "86", "87") if name not in usual), None)
    return tuple(usual) if unusual and unusual not in built_for({**others, variable: unusual}) else ()
