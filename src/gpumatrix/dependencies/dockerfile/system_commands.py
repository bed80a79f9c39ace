"""Follows the commands that change the system in an image: its package manager, links, copies and downloads."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from gpumatrix.conformance.common.names import library_family
from gpumatrix.dependencies.dockerfile.command import Arguments, Command, Outcome
from gpumatrix.dependencies.dockerfile.compiler_packages import version_in_name, with_package, without_package
from gpumatrix.dependencies.dockerfile.container_files import Download, is_under
from gpumatrix.dependencies.dockerfile.cuda_packages import libraries_in
from gpumatrix.dependencies.dockerfile.text import UNKNOWN, UNKNOWN_TEXT, Text, Word
from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.model.source_build import Compilers
from gpumatrix.nvidia.toolkit import SYSTEM_FOLDER, TOOLKIT_FOLDER

_CUDA_FILES = re.compile(
    r"cudnn|libcu(blas|dart|fft|rand|solver|sparse)|nvidia/.*lib|(^|/)cuda[\d.-]*(/lib(64)?)?(/\*)?$"
)
_UNKNOWN_LIBRARIES = "gpumatrix does not know which CUDA libraries this provides"


def library_path(path: str) -> str:
    """Return the one spelling that gpumatrix uses for a path in the CUDA toolkit's or the system's library folder."""
    path = re.sub(r"^/usr/local/cuda[\d.-]*/(lib64|targets/[\w-]+/lib)(?=/|$)", TOOLKIT_FOLDER, path)
    return re.sub(r"^(/usr)?/lib(64|/\w+-linux-gnu)?(?=/|$)", SYSTEM_FOLDER, path)


def _package_manager(command: Command) -> Outcome:
    arguments = Arguments.parse(command.words[1:], ("-o", "-t", "-c", "--option", "--target-release"))
    action, *_ = (*arguments.values, "")
    if command.program in ("dpkg", "rpm"):
        packages = arguments.operands if arguments.has("-i", "--install", "-U") else ()
    else:
        packages = arguments.operands[1:] if action in ("install", "reinstall", "add") else ()
    takes_recommended = (
        command.program.startswith("apt") and "install-recommends" not in " ".join(command.values).lower()
    )
    for word in packages:
        _install(command, word)
        name = word.value.partition("=")[0]
        _set_compilers(command, with_package(command.stage, name, takes_recommended=takes_recommended))
    for word in arguments.operands[1:] if action in ("remove", "purge", "autoremove", "erase") else ():
        _set_compilers(command, without_package(command.stage.compilers, word.value))
        removed = libraries_in(word.value, "")
        if removed is None and command.stage.libraries and not re.search("-dev|cudnn|compat|nsight", word.value):
            command.unread("it is not known which CUDA libraries it removes", word=word)
        removed = removed or {}
        if "cudnn" in word.value and "dev" not in word.value:
            removed = {path: "" for path in command.stage.libraries if library_family(path) == "cudnn"}
        if "-dev" not in word.value:
            _set_libraries(command, {path: v for path, v in command.stage.libraries.items() if path not in removed})
    return Outcome(True if packages or action in ("update", "upgrade", "clean") else None)


def _install(command: Command, word: Word) -> None:
    stage = command.stage
    name, _, version = re.sub(r"^([^_]*)_([^_]*)_.*\.deb$", r"\1=\2", posixpath.basename(word.value)).partition("=")
    if python := re.fullmatch(r"python(3\.\d+|3(?=-|$))(-.*)?|(python-is-python3|pip)", name):
        environment = stage.distribution_python(python[1] if "." in (python[1] or "") else None)
        pips = ("pip3",) if "/usr/bin/pip2" in stage.links else ("pip", "pip3")
        programs = pips if name.endswith("pip") else ("python",) if "-is-" in name else ()
        for program in programs:
            stage.link(f"/usr/bin/{program}", environment.executable if "." in name else "/usr/bin/python3")
    if name == "python-pip":  # its programs have no version in their names
        for program in ("python", "python2", "pip", "pip2"):
            stage.link(f"/usr/bin/{program}", stage.distribution_python("2.7").executable)
    if compat := re.fullmatch(r"cuda-compat-(\d+)-(\d)", name):
        stage.compat_cuda = f"{compat[1]}.{compat[2]}"
    # A name that is partly unknown is judged by its start.
    libraries = libraries_in(name, version.partition(UNKNOWN)[0])
    if name.startswith((UNKNOWN, f"python{UNKNOWN}")):
        command.unread("the package's name is known only during the build", word=word)
    elif libraries is None and not re.search(r"^(cudnn-local|nccl-local|nv-\w+)-repo", name):
        command.unread(f"{_UNKNOWN_LIBRARIES}: {name}", "Name NVIDIA's packages with their CUDA version.", word)
    elif libraries:
        # With no version, the package manager keeps a cuDNN that NVIDIA's image holds back.
        _set_libraries(command, {**stage.libraries, **libraries} if version else {**libraries, **stage.libraries})
        stage.library_folders = tuple(dict.fromkeys((*stage.library_folders, TOOLKIT_FOLDER)))


def _set_libraries(command: Command, libraries: dict[str, str]) -> None:
    if command.session.is_certain:
        command.stage.libraries = libraries
    elif libraries != command.stage.libraries:
        command.unread("whether it runs depends on a condition that is known only during the build")


def _set_compilers(command: Command, compilers: Compilers) -> None:
    if compilers != command.stage.compilers:
        command.stage.compilers = compilers if command.session.is_certain else Compilers()


def _link_or_copy(command: Command) -> Outcome:
    session, stage = command.session, command.stage
    *sources, last = Arguments.parse(command.words[1:], ("-m", "-o", "-g")).values or [""]
    for source in sources:
        is_into = len(sources) > 1 or last.endswith(("/", ".")) or bool(re.search(r"/(bin|lib|lib64)$", last))
        target = session.path(posixpath.join(last, posixpath.basename(source)) if is_into else last)
        is_relative_link = command.program == "ln" and not source.startswith(("/", "~"))
        origin = session.path(posixpath.join(posixpath.dirname(target), source) if is_relative_link else source)
        if library_path(origin) in stage.libraries:
            _set_libraries(command, {**stage.libraries, library_path(target): stage.libraries[library_path(origin)]})
        elif _CUDA_FILES.search(source) and not re.search(r"\.(h|pin|gpg|list|txt|py|sh|ya?ml)$|stubs", source):
            if not any(re.fullmatch(r"/usr/local/cuda[\d.-]*", path) for path in (origin, target)):
                return command.unread(_UNKNOWN_LIBRARIES)
        elif re.fullmatch(r"(python|pip|conda|mamba)[\d.]*", posixpath.basename(target)):
            stage.link(target, origin)
        else:
            stage.files = stage.files.with_copy(stage.files, origin, target)
    return Outcome()


def _remove(command: Command) -> Outcome:
    patterns = [library_path(command.session.path(path)) for path in Arguments.parse(command.words[1:], ()).values]

    def is_removed(path: str) -> bool:
        return any(fnmatchcase(path, pattern) or is_under(path, pattern) for pattern in patterns)

    _set_libraries(command, {path: found for path, found in command.stage.libraries.items() if not is_removed(path)})
    for pattern in patterns:
        found = re.search(r"-packages/([^/]+)(/(?!(tests?|include|share|__pycache__)$)[^/]+)?$", pattern)
        if found and names_gpu_software(found[1]):
            command.unread("it deletes files of an installed GPU package")
    if is_removed("/usr/local/cuda/compat/libcuda.so.1"):
        command.stage.compat_cuda = None
    return Outcome()


def _alternatives(command: Command) -> Outcome:
    match command.values:
        case ["--install", "/usr/bin/gcc", _, target, *_] | ["--set", "gcc", target]:
            _set_compilers(command, replace(command.stage.compilers, gcc=version_in_name(target)))
        case ["--install", link, _, target, *_]:
            command.stage.link(link, target)
        case ["--set", name, target]:
            command.stage.link(f"/usr/bin/{name}", target)
    return Outcome()


def _download(command: Command) -> Outcome:
    is_curl = command.program == "curl"
    to_file = ("-o", "--output") if is_curl else ("-O", "--output-document")
    arguments = Arguments.parse(command.words[1:], (*to_file, "-P", "-H", "--header", "--retry"))
    address = next((value for value in arguments.values if "://" in value), "".join(arguments.values[-1:]))
    path = arguments.last(*to_file)
    if path != "-" and (path or not is_curl or arguments.has("-O", "--remote-name")):
        folder = arguments.last("-P") or "."
        command.session.write(path or posixpath.join(folder, posixpath.basename(address)), Download(address))
    return Outcome(True, Download(address))


def _git(command: Command) -> Outcome:
    with_value = ("-b", "--branch", "--depth", "-c", "-C", "-j", "--jobs", "-o", "--origin")
    match Arguments.parse(command.words[1:], with_value).values:
        case ["clone", address, *folder]:
            name = posixpath.basename(address.rstrip("/")).removesuffix(".git")
            command.session.write(folder[0] if folder else name, Download(address))
    return Outcome()


def _unpack(command: Command) -> Outcome:
    if archive := next((value for value in command.values if re.search(r"cudnn|libcu(blas|dart)|nccl", value)), None):
        return command.unread(f"{_UNKNOWN_LIBRARIES}: {posixpath.basename(archive)}")
    return Outcome()


def _ldconfig(command: Command) -> Outcome:
    session, stage = command.session, command.stage
    paths = dict.fromkeys(path for path, _ in stage.files.added if path.startswith("/etc/ld.so.conf"))
    for line in (line for path in paths for line in _listed_folders(command, path)):
        if not line.is_known:
            return command.unread("a folder in the dynamic linker's configuration is known only during the build")
        stage.library_folders += (library_path(session.path(line.value.strip())),)
    stage.library_folders += tuple(library_path(path) for path in command.values if path.startswith("/"))
    return Outcome()


def _listed_folders(command: Command, path: str) -> list[Text]:
    content = command.session.content(path)
    text = UNKNOWN_TEXT if isinstance(content, Path) and content.is_dir() else command.session.read(path)
    return [line for line in text.lines() if line.value.lstrip().startswith(("/", UNKNOWN))]


SYSTEM_COMMANDS: dict[str, Callable[[Command], Outcome]] = {
    **dict.fromkeys(("apt", "apt-get", "aptitude", "apt-fast", "dpkg"), _package_manager),
    **dict.fromkeys(("apk", "dnf", "microdnf", "rpm", "tdnf", "yum", "zypper"), _package_manager),
    **dict.fromkeys(("cp", "install", "ln", "mv"), _link_or_copy),
    **dict.fromkeys(("alternatives", "update-alternatives"), _alternatives),
    **dict.fromkeys(("curl", "wget"), _download),
    **dict.fromkeys(("tar", "unzip"), _unpack),
    "git": _git,
    "ldconfig": _ldconfig,
    "rm": _remove,
}
