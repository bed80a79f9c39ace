"""Describes an image from its configuration and from a tar archive of its files. Nothing in it is run."""

import io
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import HeaderParser
from typing import Any

from gpumatrix.conformance.binaries import elf
from gpumatrix.conformance.common.names import library_family, normalised, numbers, stem
from gpumatrix.dependencies.dockerfile.system_commands import library_path
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.image import DEFAULT_PATH, BaseImage, ImagePackage, ImagePython
from gpumatrix.model.result import Build
from gpumatrix.model.source_build import ABSENT, Compilers
from gpumatrix.model.versions import minor_release
from gpumatrix.nvidia.toolkit import DEFAULT_FOLDERS
from gpumatrix.sources.images.table import distribution_gcc, distribution_python
from gpumatrix.system import limits

_SITE = re.compile(r"(?P<prefix>.*)/lib(?:64)?/python(?P<version>3(?:\.\d+)?)/(?:site|dist)-packages(?=/)")
_PROGRAM = re.compile(r"/bin/(python|pip|conda|mamba)[\d.]*$")
_COMPILER = r"/bin/(nvcc|clang\S*)$|/gcc/[^/]+/[\d.]+/cc1(plus)?$|^/usr/include/python[^/]+/Python\.h$"
_LISTED = re.compile(rf"\.so(\.[\d.]+)?$|/conda-meta/[^/]+\.json$|/pyvenv\.cfg$|{_PROGRAM.pattern}|{_COMPILER}")
# The small files that say what the image has.
_READ = re.compile(
    r"^/etc/ld\.so\.conf|/os-release$|/bin/pip[\d.]*$|/pyvenv\.cfg$|/cudnn(_version)?(_v\d+)?\.h$|/\.condarc$"
    r"|-packages/[^/]+\.(dist-info/METADATA|egg-info(/PKG-INFO)?)$"
    r"|-packages/(torch|tensorflow(_core)?|jaxlib)/.*\b(version\.py|build_info\.py|CUDAConfig\.h|core/macros\.h|cuda_config\.h)$"
)
_LARGEST_FILE = limits.MB


@dataclass
class _Files:
    """The names, links and small text files of an image that matter."""

    paths: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, archive: tarfile.TarFile) -> "_Files":
        files = cls()
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps an object for each of a million files
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            if member.issym():
                files.links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.linkname))
            elif _LISTED.search(path) and not member.isdir():
                files.paths.add(path)
            if member.isfile() and member.size < _LARGEST_FILE and _READ.search(path):
                content = archive.extractfile(member)
                files.texts[path] = content.read().decode(errors="replace") if content else ""
            elif member.islnk() and (original := posixpath.normpath(f"/{member.linkname}")) in files.texts:
                files.texts[path] = files.texts[original]
        return files

    def resolve(self, path: str) -> str:
        """Follow the symbolic links in a path."""
        for _ in range(limits.NESTING):
            starts = [path[: found.end()] for found in re.finditer(r"/[^/]+", path)]
            if not (link := next(filter(self.links.__contains__, starts), None)):
                break
            path = posixpath.normpath(self.links[link] + path[len(link) :])
        return path


def describe_files(reference: str, inspected: Mapping[str, Any], archive: tarfile.TarFile) -> BaseImage:
    """Describe an image. `inspected` is what `docker inspect` says of it."""
    files, config = _Files.read(archive), inspected.get("Config") or {}
    variables = {"PATH": DEFAULT_PATH} | dict(text.partition("=")[::2] for text in config.get("Env") or ())
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', files.texts.get(files.resolve("/etc/os-release"), ""), re.M))
    pythons, libraries = list(_pythons(files, variables)), dict(_libraries(files))
    system_python = re.fullmatch(r".*/python(3\.\d+)", files.resolve("/usr/bin/python3"))
    system = release.get("ID", "").replace("rocky", "rockylinux").replace("rhel", "ubi") + release.get("VERSION_ID", "")
    roots = (python.prefix for python in pythons if python.is_conda and "/envs/" not in python.prefix)
    root = variables.get("MAMBA_ROOT_PREFIX") or next(roots, None)
    cuda = next((version for path, version in libraries.items() if stem(path) == "cudart"), None)
    has_compat = any(re.search(r"/compat/(lib[^/]*/)?libcuda\.so", path) for path in files.paths)
    return BaseImage(
        reference=reference,
        source="files",
        architecture=inspected.get("Architecture"),
        variables={name: value for name, value in variables.items() if _is_needed(name)},
        variable_names=tuple(variables),
        workdir=config.get("WorkingDir") or "/",
        distribution_python=system_python[1] if system_python else distribution_python(system),
        pythons=tuple(pythons),
        links=dict(_program_links(files)),
        conda_root=root,
        conda_channel=CONDA_FORGE if CONDA_FORGE in files.texts.get(f"{root}/.condarc", "") else "defaults",
        libraries=libraries,
        library_folders=tuple(dict.fromkeys([*_configured_folders(files), *DEFAULT_FOLDERS[1:]])),
        compat_cuda=cuda if has_compat else None,
        compilers=_compilers(files, cuda),
        distribution_gcc=distribution_gcc(system),
        summary=_summary(pythons, libraries, cuda),
    )


def _compilers(files: _Files, cuda: str | None) -> Compilers:
    """Return an image's compilers. Its nvcc is taken to be of the same release as its CUDA runtime."""
    has_nvcc = any(path.endswith("/bin/nvcc") for path in files.paths)
    backends = [found for path in files.paths if (found := re.search(r"/gcc/[^/]+/([\d.]+)/cc1(plus)?$", path))]
    versions = sorted({found[1] for found in backends}, key=numbers)
    linked = re.search(r"gcc-(\d+)$", files.resolve("/usr/bin/gcc"))
    has_clang = any("/bin/clang" in path for path in files.paths)
    return Compilers(
        minor_release(cuda or "") if has_nvcc else ABSENT,
        linked[1] if linked else versions[0] if versions else None if has_clang else ABSENT,
        has_cxx=not backends or any(found[2] for found in backends),
        has_python_h=any(path.endswith("/Python.h") for path in files.paths),
    )


def _is_needed(variable: str) -> bool:
    """Return whether a variable's value may be cached. Others, such as an index's address, may hold a secret."""
    return bool(
        re.fullmatch(r"\w*(PATH|HOME|DIR|PREFIX|VERSION|ENV|USER|ARCH)|NVIDIA_(REQUIRE|DISABLE|DRIVER)\w+", variable)
    )


def _configured_folders(files: _Files) -> Iterator[str]:
    for path in sorted(path for path in files.texts if re.fullmatch(r"/etc/ld\.so\.conf(\.d/.*\.conf)?", path)):
        yield from (
            library_path(files.resolve(folder)) for folder in re.findall(r"^\s*(/\S*)", files.texts[path], re.M)
        )


def _libraries(files: _Files) -> Iterator[tuple[str, str]]:
    """Yield the path and version of each CUDA library outside the Python packages."""
    for path in sorted({*files.paths, *files.links}):
        is_elsewhere = re.search(r"/(stubs|pkgs|site-packages|dist-packages)/", path)
        if is_elsewhere or not library_family(path) or (real := files.resolve(path)) not in files.paths:
            continue
        version = real.partition(".so.")[2]
        if library_family(path) == "cudnn" and "." not in version:
            version = _cudnn_in_header(files, version)
        yield library_path(path), version


def _cudnn_in_header(files: _Files, major: str) -> str:
    for text in (text for path, text in files.texts.items() if "/cudnn" in path and "-packages/" not in path):
        parts = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", text)
        if len(parts) == 3 and parts[0] == major:
            return ".".join(parts)
    return ""


def _program_links(files: _Files) -> Iterator[tuple[str, str]]:
    """Yield the Python to which each program such as /usr/bin/pip3 leads, except inside an environment."""
    for path in filter(_PROGRAM.search, sorted({*files.paths, *files.links})):
        prefix = posixpath.dirname(posixpath.dirname(path))
        if _is_environment(files, prefix):
            yield from [(path, f"{prefix}/bin/python")] if path != f"{prefix}/bin/python" else []
        elif path in files.links:
            yield path, files.links[path] if _PROGRAM.search(files.links[path]) else files.resolve(path)
        elif interpreter := re.match(r"#! *(/\S*python[\d.]*)", files.texts.get(path, "")):
            yield path, interpreter[1]


def _is_environment(files: _Files, prefix: str) -> bool:
    return f"{prefix}/pyvenv.cfg" in files.paths or bool(_conda_packages(files, prefix))


def _conda_packages(files: _Files, prefix: str) -> dict[str, str]:
    records = (
        re.fullmatch(r"(.+)-([^-]+)-[^-]+\.json", path.removeprefix(f"{prefix}/conda-meta/"))
        for path in files.paths
        if path.startswith(f"{prefix}/conda-meta/")
    )
    return {record[1]: record[2] for record in records if record}


def _pythons(files: _Files, variables: Mapping[str, str]) -> Iterator[ImagePython]:
    programs = (re.fullmatch(r"(.*)/bin/python(3\.\d+)", path) for path in {*files.paths, *files.links})
    found: dict[tuple[str, str], dict[str, ImagePackage]] = {(p[1], p[2]): {} for p in programs if p and p[1]}
    system = re.fullmatch(r".*/python(3\.\d+)", files.resolve("/usr/bin/python3"))
    # The distribution's folders come first, since pip's own, under /usr/local and in the home folder, hide them.
    for path in sorted(files.texts, key=lambda path: (not path.startswith("/usr/lib"), "/.local/" in path, path)):
        if (site := _SITE.match(path)) and re.fullmatch(r"/[^/]+-info(/[\w-]+)?", path[site.end() :]):
            prefix, version = site["prefix"], system[1] if system and site["version"] == "3" else site["version"]
            if prefix.endswith("/.local") or (prefix == "/usr/local" and (prefix, version) not in found):
                prefix = next((p for p in ("/usr/local", "/usr") if (p, version) in found), prefix)
            package = _package(files, site[0], files.texts[path], variables)
            found.setdefault((prefix, version), {})[package.name] = package
    for (prefix, version), packages in sorted(found.items()):
        conda = _conda_packages(files, prefix)
        is_alias = conda and "python" in conda and numbers(conda["python"])[:2] != numbers(version)  # python3.1
        if "/pkgs/" not in prefix and not is_alias:
            is_virtual = f"{prefix}/pyvenv.cfg" in files.paths
            named = tuple(package for package in packages.values() if package.name and numbers(package.version))
            yield ImagePython(
                prefix=prefix,
                version=version,
                is_conda=bool(conda),
                is_virtual=is_virtual,
                packages=named,
                conda_packages=conda,
            )


def _package(files: _Files, site: str, metadata: str, variables: Mapping[str, str]) -> ImagePackage:
    headers = HeaderParser().parsestr(metadata)
    name, version = normalised(str(headers.get("Name", ""))), str(headers.get("Version", ""))
    requires = tuple(map(str, headers.get_all("Requires-Dist", ())))
    package = ImagePackage(name=name, version=version, requires=requires, is_from_index="+" not in version)
    if not (framework := provided_by(name)) or not FRAMEWORKS[framework].is_described_by(name):
        return package
    with suppress(KeyError, SyntaxError, *elf.DAMAGE), _as_wheel(files, site) as wheel:
        if any(
            path.endswith(("/version.py", "/build_info.py")) and path.startswith(framework) for path in wheel.namelist()
        ):
            build = FRAMEWORKS[framework].read_build(wheel, list(requires)).build
            return package.changed(build=build and _with_architectures(build, variables), is_cpu_build=not build)
    return package


def _with_architectures(build: Build, variables: Mapping[str, str]) -> Build:
    """Complete the build of a framework that was compiled in the image, from the variable that chose its GPUs."""
    listed = re.findall(r"(\d+)\.(\d[af]?)(\+PTX)?", variables.get("TORCH_CUDA_ARCH_LIST", ""))
    if build.cubins or build.ptx or "PYTORCH_BUILD_VERSION" not in variables:
        return build
    cubins = tuple(major + minor for major, minor, _ in listed)
    return build.changed(cubins=cubins, ptx=tuple(major + minor for major, minor, has_ptx in listed if has_ptx))


def _as_wheel(files: _Files, site: str) -> zipfile.ZipFile:
    """Pack the small files of a site-packages folder, so that the readers of wheels can read a framework's build."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for path in (path for path in {*files.texts, *files.paths} if path.startswith(f"{site}/")):
            wheel.writestr(path.removeprefix(f"{site}/"), files.texts.get(path, ""))  # a binary is left empty
    return zipfile.ZipFile(buffer)


def _summary(pythons: list[ImagePython], libraries: Mapping[str, str], cuda: str | None) -> str:
    packages = (package for python in pythons for package in python.packages if provided_by(package.name))
    cudnn = next(
        (version or "of unknown version" for path, version in libraries.items() if stem(path) == "cudnn"), None
    )
    parts = [f"{package.name} {package.version}" for package in packages]
    parts += [f"CUDA {cuda}" if cuda else "no system CUDA", *([f"cuDNN {cudnn}"] if cudnn else [])]
    return ", ".join(parts)
