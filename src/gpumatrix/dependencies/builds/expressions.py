"""Evaluates the expressions of setup.py. A value that only running the script would tell is `Unknown`."""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from gpumatrix.dependencies.builds import values
from gpumatrix.dependencies.builds.outside import Outside
from gpumatrix.dependencies.builds.values import (
    UNKNOWN,
    Class,
    Extension,
    Function,
    Imported,
    Method,
    Scope,
    ScriptError,
    Unknown,
    apply,
    either,
    is_known,
    items_of,
    truth,
    unknown_from,
)

_MOST_STEPS = 60_000
_ENVIRONMENT = Imported("os.environ")


class Expressions:
    """The half of the evaluator that computes values. `script.Script` adds the statements."""

    def __init__(self, outside: Outside) -> None:
        self.outside = outside
        self.doubts = 0  # the open branches that may or may not be taken
        self._steps = 0

    def call_function(self, function: Function, arguments: list[Any], keywords: dict[Any, Any]) -> Any:
        raise NotImplementedError

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > _MOST_STEPS:
            raise values.TooComplex

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Evaluate code that may not run. If it raises an exception, assume that it does not run."""
        doubts, self.doubts = self.doubts, self.doubts + 1
        try:
            yield
        except ScriptError:
            self.doubts = doubts + 1
        self.doubts -= 1

    def value(self, node: ast.expr | None, scope: Scope) -> Any:
        self.step()
        match node:
            case None:
                return None
            case ast.Constant():
                return node.value if is_known(node.value) else UNKNOWN
            case ast.Name():
                return self._variable(node.id, scope)
            case ast.Attribute():
                return self.attribute(self.value(node.value, scope), node.attr)
            case ast.List() | ast.Set():
                return self._items(node.elts, scope)
            case ast.Tuple():
                return tuple(self._items(node.elts, scope))
            case ast.Dict():
                keys = [self.value(key, scope) for key in node.keys]
                return self._mapping(list(zip(keys, node.values, strict=True)), scope)
            case ast.JoinedStr():
                parts = [apply(str, self.value(part, scope)) for part in node.values]
                return "".join(parts) if is_known(parts) else unknown_from(*parts)
            case ast.FormattedValue():
                return UNKNOWN if node.format_spec else self.value(node.value, scope)
            case ast.BinOp():
                return values.operate(node.op, self.value(node.left, scope), self.value(node.right, scope))
            case ast.UnaryOp(op=ast.Not()):
                return UNKNOWN if (is_true := truth(self.value(node.operand, scope))) is None else not is_true
            case ast.UnaryOp(op=ast.USub()):
                return apply(values.OPERATORS[ast.USub], self.value(node.operand, scope))
            case ast.BoolOp():
                return self._logic(node.values, scope, stops_at=isinstance(node.op, ast.Or))
            case ast.Compare():
                return self._comparison(node, scope)
            case ast.IfExp():
                return self._choice(node, scope)
            case ast.Subscript():
                return self._item(self.value(node.value, scope), node.slice, scope)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.elt, node.generators, scope)
            case ast.DictComp():
                pairs = self._comprehension(ast.Tuple([node.key, node.value]), node.generators, scope)
                return apply(dict, pairs)
            case ast.NamedExpr():
                self.assign(node.target, value := self.value(node.value, scope), scope)
                return value
            case ast.Lambda():
                return Function(node, scope)
            case ast.Call():
                keywords = self._mapping([(word.arg, word.value) for word in node.keywords], scope)
                return self._call(self.value(node.func, scope), self._items(node.args, scope), keywords, scope)
        return UNKNOWN

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Scope):
            return owner.variables.get(name, UNKNOWN)
        if isinstance(owner, Imported):
            return self.outside.value_of(f"{owner.name}.{name}")
        if isinstance(owner, Extension):
            return owner.arguments.get(name, UNKNOWN)
        return values.attribute_of(owner, name)

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name():
                self.bind(target.id, value, scope)
            case ast.Tuple() | ast.List():
                items = items_of(value)
                fits = len(items) == len(target.elts) and not any(isinstance(part, ast.Starred) for part in target.elts)
                for at, part in enumerate(target.elts):
                    self.assign(
                        part.value if isinstance(part, ast.Starred) else part, items[at] if fits else UNKNOWN, scope
                    )
            case ast.Subscript():
                holder, key = self.value(target.value, scope), self.value(target.slice, scope)
                if isinstance(holder := self.outside.variables if holder == _ENVIRONMENT else holder, dict):
                    values.store(holder, key, value, is_certain=not self.doubts)
                elif isinstance(holder, list):
                    holder[:] = [UNKNOWN]
            case ast.Attribute() if isinstance(owner := self.value(target.value, scope), Extension):
                values.store(owner.arguments, target.attr, value, is_certain=not self.doubts)

    def bind(self, name: str, value: Any, scope: Scope) -> None:
        if name in scope.shared:
            scope = next((outer for outer in scope.chain() if name in outer.variables), list(scope.chain())[-1])
        values.store(scope.variables, name, value, is_certain=self.doubts <= scope.doubts)

    def _variable(self, name: str, scope: Scope) -> Any:
        for outer in scope.chain():
            if name in outer.variables:
                return outer.variables[name]
        if hasattr(builtins, name) or name.endswith(("exit", "quit", "Extension", "setup")):
            return Imported(name)
        if any(outer.has_unseen_names for outer in scope.chain()):
            return UNKNOWN
        raise ScriptError("NameError", f"name '{name}' is not defined")

    def _items(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += (
                items_of(self.value(node.value, scope)) if isinstance(node, ast.Starred) else [self.value(node, scope)]
            )
            self.step(len(items) // 100)
        return items

    def _mapping(self, pairs: list[tuple[Any, ast.expr]], scope: Scope) -> dict[Any, Any]:
        """Evaluate the values of a dictionary or of keyword arguments. The key of `**mapping` is None."""
        mapping: dict[Any, Any] = {}
        for key, node in pairs:
            value = self.value(node, scope)
            if key is None:
                mapping |= value if isinstance(value, dict) else {UNKNOWN: UNKNOWN}
            else:
                values.store(mapping, key, value, is_certain=True)
        return mapping

    def _logic(self, nodes: list[ast.expr], scope: Scope, *, stops_at: bool) -> Any:
        value = self.value(nodes[0], scope)
        if truth(value) is stops_at or len(nodes) == 1:
            return value
        if truth(value) is not None:
            return self._logic(nodes[1:], scope, stops_at=stops_at)
        rest = UNKNOWN
        with self.perhaps():
            rest = self._logic(nodes[1:], scope, stops_at=stops_at)
        return stops_at if truth(rest) is stops_at and isinstance(rest, int | None) else UNKNOWN

    def _comparison(self, node: ast.Compare, scope: Scope) -> Any:
        operands = [self.value(operand, scope) for operand in (node.left, *node.comparators)]
        if operands[1] == _ENVIRONMENT:
            is_set = values.operate(ast.IsNot(), self.outside.variable(operands[0]), None)
            return values.operate(ast.Eq(), is_set, isinstance(node.ops[0], ast.In))
        results = [truth(values.operate(symbol, *operands[at : at + 2])) for at, symbol in enumerate(node.ops)]
        return False if False in results else UNKNOWN if None in results else True

    def _choice(self, node: ast.IfExp, scope: Scope) -> Any:
        if (is_true := truth(self.value(node.test, scope))) is not None:
            return self.value(node.body if is_true else node.orelse, scope)
        results = []
        for branch in (node.body, node.orelse):
            with self.perhaps():
                results.append(self.value(branch, scope))
        return either(results[0], results[-1]) if results else UNKNOWN

    def _item(self, holder: Any, index: ast.expr, scope: Scope) -> Any:
        if isinstance(index, ast.Slice):
            limits = [self.value(limit, scope) for limit in (index.lower, index.upper, index.step)]
            return apply(lambda whole, *parts: whole[slice(*parts)], holder, *limits)
        key = self.value(index, scope)
        if holder == _ENVIRONMENT:
            if (value := self.outside.variable(key)) is None:
                raise ScriptError("KeyError", unknown_from(key).text)
            return value
        if isinstance(holder, dict):
            return holder.get(key, UNKNOWN) if isinstance(key, str | int) else UNKNOWN
        if isinstance(holder, tuple) and isinstance(key, int) and -len(holder) <= key < len(holder):
            return holder[key]
        return apply(lambda whole, at: whole[at], holder, key)

    def _comprehension(self, element: ast.expr, loops: list[ast.comprehension], scope: Scope) -> list[Any]:
        if not loops:
            return [self.value(element, scope)]
        results: list[Any] = []
        for item in items_of(self.value(loops[0].iter, scope)):
            self.assign(loops[0].target, item, inner := Scope(scope.file, scope, self.doubts))
            is_kept = truth(self._logic(loops[0].ifs, inner, stops_at=False)) if loops[0].ifs else True
            if is_kept and not isinstance(item, Unknown):
                results += self._comprehension(element, loops[1:], inner)
            elif is_kept is not False:
                with self.perhaps():
                    results += map(unknown_from, self._comprehension(element, loops[1:], inner))
        return results

    def _call(self, callee: Any, arguments: list[Any], keywords: dict[Any, Any], scope: Scope) -> Any:
        self.step(5)
        if isinstance(callee, Function):
            return self.call_function(callee, arguments, keywords)
        if isinstance(callee, Class) and callee.derives_from("Extension"):
            return Extension(callee.node.name, {**dict(zip(("name", "sources"), arguments, strict=False)), **keywords})
        if callee == Imported("map") and len(arguments) == 2:
            return [self._call(arguments[0], [item], {}, scope) for item in items_of(arguments[1])]
        if isinstance(callee, Imported):
            list(scope.chain())[-1].has_unseen_names |= callee.name in ("exec", "globals", "locals")
            return self.outside.call(callee.name, arguments, keywords, is_certain=not self.doubts)
        if not isinstance(callee, Method):
            self.outside.unknown_calls += 1
            return UNKNOWN
        if isinstance(callee.owner, Class) and callee.name == "with_options":  # of torch's BuildExtension
            return callee.owner
        if (
            isinstance(callee.owner, PurePosixPath)
            and (found := self.outside.call_on_path(callee, arguments)) is not None
        ):
            return found
        if not all(isinstance(key, str) for key in keywords):
            return UNKNOWN
        return values.call_method(callee, arguments, keywords, is_certain=not self.doubts)
