"""Follows setup.py statement by statement, to learn what it would pass to `setup()`. None of its code is run.

Where a condition is unknown, both branches are followed, and whatever they change becomes unknown.
"""

import ast
import sys
import warnings
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gpumatrix.dependencies.builds import values
from gpumatrix.dependencies.builds.expressions import Expressions
from gpumatrix.dependencies.builds.outside import ROOT, Outside
from gpumatrix.dependencies.builds.tree import SourceTree, absolute_name
from gpumatrix.dependencies.builds.values import UNKNOWN, Class, Function, Scope, ScriptError, Unknown, truth
from gpumatrix.model.source_build import BuildConditions

_MOST_CALLS = 12  # inside each other
_ALSO_CAUGHT_AS = {"ModuleNotFoundError": {"ImportError"}, "FileNotFoundError": {"OSError", "CalledProcessError"}}


@dataclass(frozen=True)
class Evaluation:
    """What setup.py would do under one set of conditions."""

    outside: Outside
    error: ScriptError | None = None  # the exception that it would certainly end with

    @property
    def arguments(self) -> dict[Any, Any] | None:
        """Return the arguments of `setup()`, or None if no call was reached."""
        calls = self.outside.setup_calls
        if certain := [arguments for arguments, is_certain in calls if is_certain]:
            return certain[0]
        merged = dict(calls[0][0]) if calls else None
        for arguments, _ in calls[1:]:
            assert merged is not None
            merged = {key: values.either(merged.get(key), arguments.get(key)) for key in {**merged, **arguments}}
        return merged


def evaluate(tree: SourceTree, conditions: BuildConditions) -> Evaluation:
    outside = Outside(tree, conditions)
    try:
        _Script(outside).module("setup.py", "__main__")
    except ScriptError as error:
        return Evaluation(outside, None if outside.setup_calls else error)
    except (values.TooComplex, RecursionError, SyntaxError, ValueError, MemoryError, _Jump):
        outside.setup_calls.clear()
    return Evaluation(outside)


@lru_cache(maxsize=128)
def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the script's invalid escape sequences
        return ast.parse(text)


class _Jump(Exception):
    """A `return`, `break` or `continue`."""

    def __init__(self, statement: ast.stmt) -> None:
        self.statement = statement


@dataclass
class _Call:
    results: list[Any] = field(default_factory=list)  # of each `return` that may be reached


class _Script(Expressions):
    def __init__(self, outside: Outside) -> None:
        super().__init__(outside)
        self._modules: dict[str, Scope] = {}
        self._calls = [_Call()]
        self._optional_imports = 0

    def module(self, file: str, name: str) -> Scope:
        if file not in self._modules:
            scope = self._modules[file] = Scope(
                file, None, self.doubts, {"__name__": name, "__file__": f"{ROOT}/{file}"}
            )
            scope.variables["__doc__"] = UNKNOWN
            self._run(_parse(self.outside.tree.texts[file]).body, scope)
        return self._modules[file]

    def call_function(self, function: Function, arguments: list[Any], keywords: dict[Any, Any]) -> Any:
        node, scope = function.node, Scope(function.scope.file, function.scope, self.doubts)
        if len(self._calls) > _MOST_CALLS or _is_generator(node):
            return UNKNOWN
        self._bind_parameters(node.args, arguments, keywords, scope)
        self._calls.append(call := _Call())
        try:
            self._run([ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body, scope)
            call.results.append(None)
        except _Jump:
            pass
        except ScriptError:
            if not call.results:
                raise
        finally:
            self._calls.pop()
            self.doubts = scope.doubts
        result = call.results[0] if call.results else UNKNOWN
        for other in call.results[1:]:
            result = values.either(result, other)
        return result

    def _bind_parameters(
        self, node: ast.arguments, arguments: list[Any], keywords: dict[Any, Any], scope: Scope
    ) -> None:
        names = [parameter.arg for parameter in (*node.posonlyargs, *node.args)]
        defaults: dict[str, ast.expr | None] = dict(zip(names[::-1], node.defaults[::-1], strict=False))
        defaults |= zip((parameter.arg for parameter in node.kwonlyargs), node.kw_defaults, strict=True)
        given = {**dict(zip(names, arguments, strict=False)), **keywords}
        for name in {*names, *defaults}:
            is_default = name not in given and name in defaults and UNKNOWN not in given
            scope.variables[name] = self.value(defaults[name], scope) if is_default else given.get(name, UNKNOWN)
        if node.vararg:
            scope.variables[node.vararg.arg] = tuple(arguments[len(names) :])
        if node.kwarg:
            scope.variables[node.kwarg.arg] = {
                key: value for key, value in keywords.items() if key not in scope.variables
            }

    def _run(self, statements: list[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            try:
                self._statement(statement, scope)
            except ScriptError as error:
                error.place = error.place or f"{scope.file}:{getattr(statement, 'lineno', 1)}"
                raise

    def _run_perhaps(self, statements: list[ast.stmt], scope: Scope) -> bool:
        """Follow statements that may not run. Return whether they may leave the enclosing loop or function."""
        doubts = self.doubts
        with self.perhaps():
            try:
                self._run(statements, scope)
            except _Jump:
                self.doubts += 1
        has_jump, self.doubts = self.doubts > doubts, doubts
        return has_jump

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        self.step()
        match node:
            case ast.Expr():
                self.value(node.value, scope)
            case ast.Assign():
                value = self.value(node.value, scope)
                for target in node.targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign() if node.value:
                self.assign(node.target, self.value(node.value, scope), scope)
            case ast.AugAssign():
                old, added = self.value(node.target, scope), self.value(node.value, scope)
                if isinstance(old, list):
                    values.call_method(values.Method(old, "extend"), [added], {}, is_certain=not self.doubts)
                else:
                    self.assign(node.target, values.operate(node.op, old, added), scope)
            case ast.If():
                self._branch(truth(self.value(node.test, scope)), node.body, node.orelse, scope)
            case ast.For():
                self._loop(node.target, values.items_of(self.value(node.iter, scope)), node.body, scope)
                self._branch(None, node.orelse, [], scope)
            case ast.While():
                self._loop(ast.Tuple([]), [UNKNOWN], node.body + node.orelse, scope)
            case ast.Try():
                self._try(node, scope)
            case ast.With():
                for item in node.items:
                    self.assign(item.optional_vars or ast.Tuple([]), self.value(item.context_expr, scope), scope)
                self._run(node.body, scope)
            case ast.FunctionDef():
                self.bind(node.name, Function(node, scope), scope)
            case ast.ClassDef():
                self.bind(node.name, Class(node, [self.value(base, scope) for base in node.bases]), scope)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Global() | ast.Nonlocal():
                scope.shared.update(node.names)
            case ast.Return() | ast.Break() | ast.Continue():
                self._calls[-1].results += [self.value(node.value, scope)] if isinstance(node, ast.Return) else []
                raise _Jump(node)
            case ast.Raise():
                raise self._error(node.exc, scope)
            case ast.Assert() if truth(self.value(node.test, scope)) is False:
                raise ScriptError("AssertionError", values.unknown_from(self.value(node.msg, scope)).text)
            case ast.Match() | ast.AsyncFunctionDef():
                raise values.TooComplex

    def _error(self, node: ast.expr | None, scope: Scope) -> ScriptError:
        kind, arguments = (node.func, node.args) if isinstance(node, ast.Call) else (node, [])
        message = values.unknown_from(*(self.value(argument, scope) for argument in arguments)).text
        return ScriptError(_name_of(kind) or "Exception", message)

    def _branch(self, is_true: bool | None, body: list[ast.stmt], other: list[ast.stmt], scope: Scope) -> None:
        if is_true is None and (_only_fails(body) or _only_fails(other)):
            is_true = not _only_fails(body)
        if is_true is not None:
            self._run(body if is_true else other, scope)
            return
        jumps = [self._run_perhaps(statements, scope) for statements in (body, other)]
        if all(jumps) and all(isinstance(statements[-1], ast.Return) for statements in (body, other)):
            raise _Jump(body[-1])
        self.doubts += any(jumps)  # until the loop or the function ends

    def _loop(self, target: ast.expr, items: list[Any], body: list[ast.stmt], scope: Scope) -> None:
        doubts, results = self.doubts, len(self._calls[-1].results)
        for item in items:
            self.assign(target, item, scope)
            try:
                self._branch(None if isinstance(item, Unknown) else True, body, [], scope)
            except _Jump as jump:
                if isinstance(jump.statement, ast.Return):
                    raise
                if isinstance(jump.statement, ast.Break):
                    break
        self.doubts = doubts + (len(self._calls[-1].results) > results)

    def _try(self, node: ast.Try, scope: Scope) -> None:
        allows_absence = any(
            _catches(handler, "ModuleNotFoundError") and not _only_fails(handler.body) for handler in node.handlers
        )
        calls, failure = self.outside.unknown_calls, None
        self._optional_imports += allows_absence
        try:
            self._run(node.body, scope)
        except ScriptError as error:
            failure = error
        finally:
            self._optional_imports -= allows_absence
        for handler in node.handlers:
            scope.variables[handler.name or ""] = UNKNOWN
            if failure and _catches(handler, failure.kind):
                self._run(handler.body + node.finalbody, scope)
                return
            if not failure and self.outside.unknown_calls > calls:  # one of those calls may have raised an exception
                self._branch(None, handler.body, [], scope)
        if failure:
            raise failure
        self._run(node.orelse + node.finalbody, scope)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, top = self._module_named(alias.name), alias.name.partition(".")[0]
                self.bind(alias.asname or top, module if alias.asname else self._module_named(top), scope)
                continue
            package = absolute_name("." * node.level + (node.module or ""), scope.file)
            if self.outside.tree.module_file(name := f"{package}.{alias.name}".strip(".")):
                self.bind(alias.asname or alias.name, self._module_named(name), scope)
            elif alias.name == "*":
                scope.variables |= getattr(self._module_named(package), "variables", {}) | scope.variables
                scope.has_unseen_names = True
            else:
                self.bind(alias.asname or alias.name, self.attribute(self._module_named(package), alias.name), scope)

    def _module_named(self, name: str) -> Any:
        tree = self.outside.tree
        if file := tree.module_file(name):
            return self.module(file, name)
        if name.partition(".")[0] in tree.packages and name.partition(".")[0] not in (
            "torch",
            *sys.stdlib_module_names,
        ):
            return UNKNOWN
        self.outside.load(name, is_optional=self._optional_imports > 0, is_certain=not self.doubts)
        return values.Imported(name)


def _name_of(node: ast.expr | None) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _catches(handler: ast.ExceptHandler, kind: str) -> bool:
    names = set(map(_name_of, handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]))
    general = {"", "BaseException"} if kind == "SystemExit" else {"", "BaseException", "Exception"}
    return bool(names & {kind, *general, *_ALSO_CAUGHT_AS.get(kind, ())})


def _only_fails(statements: list[ast.stmt]) -> bool:
    """Return whether statements end by raising an exception or by exiting."""
    match statements:
        case [*_, ast.Raise()]:
            return True
        case [*_, ast.Expr(value=ast.Call(func=function))]:
            return _name_of(function) == "exit"
    return False


@lru_cache(maxsize=256)
def _is_generator(function: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
