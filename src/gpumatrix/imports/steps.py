"""Reduces a syntax tree to the steps that bear on imports, as nested tuples that `marshal` can store.

A statement is `(kind, line, ...)` and an expression is `(kind, ...)`. `interpreter.Frame` has a method for each kind.
"""

import ast
import marshal
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Step = tuple[Any, ...]
Steps = tuple[Step, ...]

UNKNOWN_VALUE: Step = ("other", ())
_LONGEST_FUNCTION = 70  # lines, without the docstring
_LONGEST_TEXT = 300
_LONGEST_SUM = 50
_CACHING_DECORATORS = {"lru_cache", "cache"}
_PLAIN_CONTEXTS = {"catch_warnings", "open", "no_grad"}  # context managers that are known not to swallow errors


def last_name(node: ast.AST | None) -> str:
    """Return `c` for `a.b.c` or `a.b.c()`, and an empty string for other expressions."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def is_namespace(node: ast.AST) -> bool:
    """Return whether an expression is `globals()`, `locals()` or `vars()`."""
    if not isinstance(node, ast.Call) or node.args or not isinstance(node.func, ast.Name):
        return False
    return node.func.id in ("globals", "locals", "vars")


def module_steps(tree: ast.Module) -> Steps:
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    postponed = any(alias.name == "annotations" for node in futures for alias in node.names)
    return _Translator(postponed).block(tree.body)


class _Translator:
    def __init__(self, postpones_annotations: bool, *, in_function: bool = False) -> None:
        self._postpones_annotations = postpones_annotations
        self._in_function = in_function

    def block(self, nodes: Iterable[ast.stmt]) -> Steps:
        return tuple(step for node in nodes for step in self._statement(node))

    def _statement(self, node: ast.stmt) -> Iterator[Step]:
        line = node.lineno
        match node:
            case ast.Import():
                yield from (("import", line, alias.name, alias.asname) for alias in node.names)
            case ast.ImportFrom():
                yield "from", line, node.level, node.module or "", tuple((a.name, a.asname) for a in node.names)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from self._signature(node)
                yield "def", line, node.name, self._function(node)
            case ast.ClassDef():
                yield from self._class(node)
            case ast.Assign():
                yield "assign", line, tuple(map(_target, node.targets)), _expression(node.value)
            case ast.AnnAssign():
                if node.value:
                    yield "assign", line, (_target(node.target),), _expression(node.value)
                if not self._in_function:
                    yield from self._annotations(line, [node.annotation])
            case ast.AugAssign():
                total = ast.BinOp(node.target, node.op, node.value)
                yield "assign", line, (_target(node.target),), _expression(total)
            case ast.Expr(value=ast.Constant()) | ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case ast.Expr():
                yield "evaluate", line, _expression(node.value)
            case ast.If():
                yield "if", line, _expression(node.test), self.block(node.body), self.block(node.orelse)
            case ast.Assert():
                error = ("call", ("name", "AssertionError"), (_expression(node.msg),) if node.msg else (), (), line)
                yield "if", line, _expression(node.test), (), (("raise", line, error),)
            case ast.Raise():
                yield "raise", line, node.exc and _expression(node.exc)
            case ast.Return():
                yield "return", line, _expression(node.value)
            case ast.Break() | ast.Continue():
                yield "jump", line, isinstance(node, ast.Break)
            case ast.Delete():
                yield from (("delete", line, _target(target)) for target in node.targets)
            case ast.For():
                yield "for", line, _target(node.target), _expression(node.iter), self.block(node.body)
                if node.orelse:
                    yield "if", line, UNKNOWN_VALUE, self.block(node.orelse), ()
            case ast.Try(
                body=[ast.Expr(value=ast.Name(id=name))],
                handlers=[ast.ExceptHandler(type=ast.Name(id="NameError"), body=handler)],
                finalbody=[],
            ):
                yield "if", line, ("defined", name), self.block(node.orelse), self.block(handler)
            case ast.Try():
                handlers = tuple((h.type and _expression(h.type), h.name, self.block(h.body)) for h in node.handlers)
                yield "try", line, self.block(node.body), handlers, self.block(node.orelse), self.block(node.finalbody)
            case ast.With():
                yield from self._with(node)
            case _:
                yield "for", line, ("many", tuple(_captured(node))), UNKNOWN_VALUE, self.block(inner_statements(node))

    def _with(self, node: ast.With) -> Iterator[Step]:
        for item in node.items:
            targets = (_target(item.optional_vars),) if item.optional_vars else ()
            yield "assign", node.lineno, targets, _other([item.context_expr])
        if all(last_name(item.context_expr) in _PLAIN_CONTEXTS for item in node.items):
            yield from self.block(node.body)
        else:
            yield "try", node.lineno, self.block(node.body), ((UNKNOWN_VALUE, None, ()),), (), ()

    def _signature(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Step]:
        given = node.args
        evaluated = _other([*node.decorator_list, *given.defaults, *given.kw_defaults])
        if evaluated != UNKNOWN_VALUE:
            yield "evaluate", node.lineno, evaluated
        parameters = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
        yield from self._annotations(node.lineno, [*(p.annotation for p in parameters if p), node.returns])

    def _annotations(self, line: int, nodes: Sequence[ast.expr | None]) -> Iterator[Step]:
        if not self._postpones_annotations and (evaluated := _other(nodes)) != UNKNOWN_VALUE:
            yield "annotate", line, evaluated

    def _class(self, node: ast.ClassDef) -> Iterator[Step]:
        header = _other([*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)])
        if header != UNKNOWN_VALUE:
            yield "evaluate", node.lineno, header
        functions = {child.name: child for child in node.body if isinstance(child, ast.FunctionDef)}
        # Methods are followed only in registries, whose `register` may reject a name that is already taken.
        followed = [functions[name] for name in ("__init__", "register") if {name, "register"} <= functions.keys()]
        methods = tuple(
            (method.name, is_static, self._function(method, "staticmethod"))
            for method in followed
            for is_static in ["staticmethod" in map(last_name, method.decorator_list)]
        )
        body: list[Step] = []
        for child in node.body:
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                body += [*self._signature(child), ("def", child.lineno, child.name, None)]
            else:
                body += self._statement(child)
        while body and body[-1][0] == "def":
            body.pop()
        yield "class", node.lineno, node.name, tuple(body), methods

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, allowed: str = "cache") -> bytes | None:
        """Return a function's parameters and steps, or None if calls to it are not followed."""
        if isinstance(node, ast.AsyncFunctionDef) or (self._in_function and not _looks_names_up(node)):
            return None
        if not {*map(last_name, node.decorator_list)} <= {*_CACHING_DECORATORS, allowed}:
            return None
        body = node.body[1:] if ast.get_docstring(node, clean=False) else node.body
        if not body or ((node.end_lineno or 0) - body[0].lineno > _LONGEST_FUNCTION and node.name != "__getattr__"):
            return None
        given = node.args
        positional = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
        defaults = [
            *zip(reversed(positional), reversed(given.defaults), strict=False),
            *zip((parameter.arg for parameter in given.kwonlyargs), given.kw_defaults, strict=True),
        ]
        others = tuple(parameter.arg for parameter in (*given.kwonlyargs, given.vararg, given.kwarg) if parameter)
        constants = tuple((name, value.value) for name, value in defaults if isinstance(value, ast.Constant))
        try:
            steps = _Translator(self._postpones_annotations, in_function=True).block(body)
        except _Generator:
            return None
        return marshal.dumps((tuple(positional), others, constants, steps))


def _looks_names_up(node: ast.FunctionDef) -> bool:
    """Return whether an inner function could serve as a module's `__getattr__`, and changes no outer variable."""
    parts = list(ast.walk(node))
    rejects = any(isinstance(part, ast.Raise) and last_name(part.exc) == "AttributeError" for part in parts)
    return rejects and len(node.args.args) == 1 and not any(isinstance(part, ast.Nonlocal) for part in parts)


class _Generator(Exception):
    """The function yields, so calling it runs none of its body."""


def inner_statements(node: ast.AST) -> list[ast.stmt]:
    """Return the statements directly within a compound statement."""
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [child for part in parts for field in ("body", "orelse", "finalbody") for child in getattr(part, field, ())]


def _captured(node: ast.stmt) -> Iterator[Step]:
    """Yield a target for each name that a `while`, `match` or `type` statement binds."""
    for child in ast.walk(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield "name", child.id
        elif isinstance(child, ast.MatchAs | ast.MatchStar) and child.name:
            yield "name", child.name


def _target(node: ast.expr) -> Step:
    match node:
        case ast.Name():
            return "name", node.id
        case ast.Tuple() | ast.List():
            return "many", tuple(map(_target, node.elts))
        case ast.Starred():
            return "many", (_target(node.value), UNKNOWN_VALUE)
        case ast.Attribute():
            return "attribute", _expression(node.value), node.attr
        case ast.Subscript() if is_namespace(node.value):
            return "global", _expression(node.slice)
        case ast.Subscript():
            return "item", _expression(node.value), _expression(node.slice)
    return UNKNOWN_VALUE


def _expression(node: ast.AST | None) -> Step:
    match node:
        case None:
            return "constant", None
        case ast.Name():
            return "name", node.id
        case ast.Attribute():
            return "attribute", _expression(node.value), node.attr, node.end_lineno
        case ast.Constant():
            is_long = isinstance(node.value, str | bytes) and len(node.value) > _LONGEST_TEXT
            return UNKNOWN_VALUE if is_long else ("constant", node.value)
        case ast.Call():
            if any(isinstance(a, ast.Starred) for a in node.args) or any(k.arg is None for k in node.keywords):
                arguments = _other([*node.args, *(keyword.value for keyword in node.keywords)])
                return "call", _other([node.func]), (arguments,), (), node.lineno
            keywords = tuple((keyword.arg, _expression(keyword.value)) for keyword in node.keywords)
            return "call", _expression(node.func), tuple(map(_expression, node.args)), keywords, node.lineno
        case ast.Tuple() | ast.List() | ast.Set() if not any(isinstance(item, ast.Starred) for item in node.elts):
            items = tuple(map(_expression, node.elts))
            is_constant = all(item[0] == "constant" for item in items)
            result = ("constant", tuple(item[1] for item in items)) if is_constant else ("tuple", items)
            return result if isinstance(node, ast.Tuple) else ("set" if isinstance(node, ast.Set) else "list", result)
        case ast.Dict() if all(node.keys):
            return "dict", tuple(map(_expression, node.keys)), tuple(map(_expression, node.values))
        case ast.Subscript() if is_namespace(node.value):
            return "global", _expression(node.slice)
        case ast.Subscript():
            return "item", _expression(node.value), _expression(node.slice)
        case ast.Slice():
            return "slice", _expression(node.lower), _expression(node.upper), _expression(node.step)
        case ast.Compare():
            operators = (type(operator).__name__ for operator in node.ops)
            return (
                "compare",
                _expression(node.left),
                tuple(zip(operators, map(_expression, node.comparators), strict=True)),
            )
        case ast.BoolOp():
            return "boolean", isinstance(node.op, ast.And), tuple(map(_expression, node.values))
        case ast.UnaryOp(op=ast.Not()):
            return "not", _expression(node.operand)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return "constant", -number
        case ast.BinOp(op=ast.Add()) if _is_short_sum(node):
            return "add", _expression(node.left), _expression(node.right)
        case ast.IfExp():
            return "choice", _expression(node.test), _expression(node.body), _expression(node.orelse)
        case ast.JoinedStr():
            return "text", tuple(map(_expression, node.values))
        case ast.FormattedValue(format_spec=None):
            value = _expression(node.value)
            return ("call", ("name", "repr"), (value,), (), node.lineno) if node.conversion == ord("r") else value
        case ast.NamedExpr():
            return "bind", node.target.id, _expression(node.value)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            loop, *inner = node.generators
            if inner:
                return _other([loop.iter])
            is_dict = isinstance(node, ast.DictComp)
            item = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
            test = ("boolean", True, (("constant", True), *map(_expression, loop.ifs)))
            each = ("each", _target(loop.target), _expression(loop.iter), test, _expression(item), is_dict)
            return ("set", each) if isinstance(node, ast.SetComp) else each
        case ast.Lambda():
            return UNKNOWN_VALUE
        case ast.Yield() | ast.YieldFrom():
            raise _Generator
    return _other(child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))


def _is_short_sum(node: ast.expr) -> bool:
    """Return whether a sum has few enough terms for `marshal`, which limits how deeply tuples nest."""
    for _ in range(_LONGEST_SUM):
        if not isinstance(node, ast.BinOp):
            return True
        node = node.left
    return False


def _other(nodes: Iterable[ast.AST | None]) -> Step:
    """Return an expression of unknown value that evaluates those parts of `nodes` that can fail."""
    parts: list[Step] = []
    pending = [_expression(node) for node in nodes if node][::-1]
    while pending:
        step = pending.pop()
        if step[0] in ("other", "tuple"):
            pending += reversed(step[1])
        elif step[0] in ("item", "list", "set"):
            pending += reversed(step[1:])
        elif step[0] not in ("name", "constant"):
            parts.append(step)
    return ("other", tuple(parts)) if parts else UNKNOWN_VALUE
