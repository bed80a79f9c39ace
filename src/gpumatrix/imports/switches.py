"""Finds the imports that a package makes only if an environment variable is set, as for building its documentation."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpumatrix.imports.importer import Importer
from gpumatrix.imports.interpreter import Frame
from gpumatrix.imports.steps import module_steps
from gpumatrix.imports.summary import parse, summarise
from gpumatrix.imports.values import Module, Raised, truth


def imports_with_switches_off(importer: Importer, modules: Sequence[Module]) -> dict[Module, Sequence[str]]:
    """Return what each of a package's modules, which have run, may import. Omit those with no switch that is off."""
    texts = {module: module.sources.text(module.path or "") or "" for module in modules}
    trees = {module: tree for module, text in texts.items() if (tree := parse(text.encode()))}
    callers = "\n".join([*texts.values(), *(importer.project.text(path) or "" for path in importer.project.owners)])
    known = importer.hooks.variables
    importer.hooks.variables = {name for name in known if not _is_never_set(name, list(trees.values()), callers)}
    imports: dict[Module, Sequence[str]] = {}
    try:
        for module, tree in trees.items():
            kept = ast.Module(list(_without_switched_off(importer, module, tree)), [])
            if kept.body != tree.body and (summary := summarise(ast.unparse(kept).encode())):
                imports[module] = summary.imports
    finally:
        importer.hooks.variables = known
    return imports


def _is_never_set(variable: str, trees: Sequence[ast.Module], callers: str) -> bool:
    """Return whether a variable is assigned only by functions that nothing in `callers` mentions."""

    def assigns(node: ast.AST) -> bool:
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            return isinstance(node.slice, ast.Constant) and node.slice.value == variable
        return False

    if variable not in callers:
        return False
    setters = [statement for tree in trees for statement in tree.body if any(map(assigns, ast.walk(statement)))]
    names = [setter.name for setter in setters if isinstance(setter, ast.FunctionDef)]
    writes = re.findall(rf"""(?:\[|setdefault\(|putenv\()\s*["']{variable}["']""", callers)
    return 0 < len(names) == len(writes) and all(len(re.findall(rf"\b{name}\b", callers)) == 1 for name in names)


def _without_switched_off(importer: Importer, module: Module, tree: ast.Module) -> Iterator[ast.stmt]:
    for statement in tree.body:
        if isinstance(statement, ast.If) and _is_off(importer, module, statement):
            yield from statement.orelse
        else:
            yield statement


def _is_off(importer: Importer, module: Module, statement: ast.If) -> bool:
    # Other tests, such as TYPE_CHECKING or the module's own state, may guard what is imported later.
    if re.fullmatch(r"[\w.]+\(\)|.*\bos\.(environ|getenv)\b.*", ast.unparse(statement.test)):
        [(_, _, test, _, _)] = module_steps(ast.Module([statement], []))
        with suppress(Raised, AttributeError, LookupError, TypeError, ValueError):
            return truth(Frame(importer, module, module.names, None).evaluate(test)) is False
    return False
