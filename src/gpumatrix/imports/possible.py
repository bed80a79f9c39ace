"""Tells which files may run or be loaded, besides those that certainly are."""

from collections.abc import Iterable, Iterator

from gpumatrix.imports.hooks import absolute_name
from gpumatrix.imports.importer import Importer
from gpumatrix.imports.sources import join
from gpumatrix.imports.switches import imports_with_switches_off
from gpumatrix.imports.values import Module


class PossibleFiles:
    """The files that any import in a module that runs may lead to, including imports within functions.

    It reads a package's sources when it is first asked about one of that package's files.
    """

    def __init__(self, importer: Importer, own_code: Iterable[Module]) -> None:
        self._importer = importer
        self._sources = importer.sources
        self._roots = importer.hooks.roots
        self._running = [module for module in (*importer.modules.values(), *own_code) if module.summary]
        self._by_package: dict[str, set[str]] = {}

    def __contains__(self, path: object) -> bool:
        if not isinstance(path, str) or path not in self._sources.owners:
            return False
        package = self._sources.owners[path].name
        if package not in self._by_package:
            self._by_package[package] = self._follow(package)
            self._sources.save()
        return path in self._by_package[package]

    def _follow(self, package: str) -> set[str]:
        sources = self._sources
        own = {path for path, owner in sources.owners.items() if owner.name == package}
        binaries = {path: path.rpartition("/")[2] for path in own if not path.endswith((".py", ".pyi"))}
        found = {module.path for module in self._running if module.path in own}
        pending, spelled, widened = list(self._running), set[str](), set[str]()
        narrowed = imports_with_switches_off(self._importer, [m for m in self._running if m.path in own])
        while pending:
            module = pending.pop()
            names = narrowed.get(module, module.summary.imports if module.summary else ())
            spelled.update(names)
            paths = {path for name in names for path in self._files_of(absolute_name(name, module))}
            folder = (module.path or "").rpartition("/")[0]
            is_blind = not module.summary or module.has_effect("imports_by_name", "replaced")
            if module.package == package and is_blind and folder not in widened:
                widened.add(folder)
                paths.update(path for path in own if path.startswith(f"{folder}/") and "/tests/" not in path)
            for path in (paths & own) - found:
                found.add(path)
                if path.endswith(".py"):
                    pending.append(Module.unloaded(sources, path, package))
        return {*filter(None, found), *(path for path, name in binaries.items() if name in spelled)}

    def _files_of(self, name: str) -> Iterator[str]:
        for stem in self._roots:
            for part in name.split("."):
                if not self._sources.has_module(stem := join(stem, part)):
                    break
                if path := self._sources.module_file(stem):
                    yield path
