"""Reading the values that Python files assign, without running the files.

Constants are folded through assignments, loops, calls of the files' own functions, and the few
library functions of `pure`. Whatever depends on anything else is `Unknown`, and says from where.
"""

import ast
import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from roikit.errors import DataError
from roikit.legacy.checkout import pure, python2
from roikit.legacy.checkout.symbols import Class, Function, Import, Instance, Scope, Unknown

_MAX_ITEMS = 5000  # in one loop: enough for any list of classes
_CUSTOMARY_IMPORTS = {"np": "numpy", "os": "os", "osp": "os.path", "edict": "easydict.EasyDict"}
_SYMBOLS = (Class, Function, Import, Instance, Scope, Unknown)


class _NotConstant(Exception):
    def __init__(self, value: Unknown) -> None:
        self.value = value


class _Jump(Exception):
    """A `return`, `break` or `continue`."""

    def __init__(self, statement: ast.stmt, value: Any = None) -> None:
        self.statement, self.value = statement, value


class Reader:
    """Reads the modules under `root`. `stand_ins` is source for those that have no file."""

    def __init__(self, root: Path, cfg: dict[str, Any], stand_ins: Mapping[str, str] = {}) -> None:
        self.skipped: list[Unknown] = []  # statements that may have had an effect
        self._root, self._cfg, self._stand_ins = root, cfg, stand_ins
        self._library = pure.library(root)
        self._modules: dict[Path, Scope] = {}
        self._unknown_condition: Unknown | None = (
            None  # the condition, while in a block that may not run
        )

    def module(self, file: Path, source: str | None = None) -> Scope:
        if file not in self._modules:
            scope = self._modules[file] = Scope(
                file, {"__file__": str(file), "__name__": file.stem}
            )
            with self._under_unknown_condition(None), contextlib.suppress(_Jump):
                self._block((ast.parse(source) if source else python2.parse(file)).body, scope)
        return self._modules[file]

    def value(self, node: ast.expr, scope: Scope) -> Any:
        """The expression's value, which may be `Unknown`."""
        try:
            return self._evaluate(node, scope)
        except _NotConstant as error:
            return error.value

    def call(self, callee: Any, *args: Any, **kwargs: Any) -> Any:
        """The result of calling one of the files' classes or functions. It may be `Unknown`."""
        try:
            return self._call(callee, list(args), kwargs)
        except _NotConstant as error:
            return error.value
        except TypeError:  # it is a class from outside the checkout, or no callable at all
            return None

    def variables(self, function: Function, *args: Any) -> Scope:
        """The function's variables once it has been followed to its end."""
        return self._enter(function, list(args), {})[0]

    def member(self, instance: Instance, name: str, classes: Iterable[Class] | None = None) -> Any:
        """An attribute or a bound method, or None. `classes` limits where it is looked for."""
        if classes is None and name in instance.attributes:
            return instance.attributes[name]
        for cls in instance.cls.lineage() if classes is None else classes:
            if name in cls.scope.names:
                member = cls.scope.names[name]
                if not isinstance(member, Function):
                    return member
                method = replace(member, owner=cls, instance=instance)
                decorators = map(ast.unparse, getattr(member.node, "decorator_list", ()))
                return self.call(method) if "property" in decorators else method
        return None

    # Statements

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            try:
                self._statement(statement, scope)
            except _NotConstant as error:
                self._give_up_on(statement, error.value, scope)

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self.value(value, scope)
                for target in targets:
                    self._bind(target, result, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._bind(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                total = ast.copy_location(ast.BinOp(target, op, value), node)
                self._bind(target, self.value(total, scope), scope)
            case ast.Expr(ast.Call(ast.Name("print"))):
                pass
            case ast.Expr(ast.Call() | ast.Name() as call):
                if self._unknown_condition:
                    raise _NotConstant(self._unknown_condition)
                self._evaluate(call, scope)
            case ast.If(test, body, orelse):
                self._block(body if self._truth(test, scope) else orelse, scope)
            case ast.For():
                self._loop(node, scope)
            case ast.With(items, body):
                for item in items:
                    if item.optional_vars:
                        self._bind(item.optional_vars, self.value(item.context_expr, scope), scope)
                self._block(body, scope)
            case ast.Try(body, _, orelse, finalbody):
                self._block([*body, *orelse, *finalbody], scope)
            case ast.While() | ast.Delete():
                raise _NotConstant(Unknown(scope.file, node.lineno))
            case ast.Return(value):
                raise _Jump(
                    node, self._unknown_condition or (self.value(value, scope) if value else None)
                )
            case ast.Break() | ast.Continue() if not self._unknown_condition:
                raise _Jump(node)
            case ast.FunctionDef(name):
                scope.names[name] = self._function(node, scope)
            case ast.ClassDef(name, bases, _, body):
                parents = [self._callable(self.value(base, scope)) for base in bases]
                known = [parent for parent in parents if isinstance(parent, Class)]
                cls = scope.names[name] = Class(name, known, Scope(scope.file, {}, scope))
                self._block(body, cls.scope)
            case ast.Import(aliases):
                for alias in aliases:
                    name = alias.name if alias.asname else alias.name.partition(".")[0]
                    scope.names[alias.asname or name] = Import(name, scope.file.parent)
            case ast.ImportFrom(module, aliases):
                for alias in aliases:
                    dotted = f"{module}.{alias.name}" if module else alias.name
                    scope.names[alias.asname or alias.name] = Import(dotted, scope.file.parent)

    def _loop(self, node: ast.For, scope: Scope) -> None:
        for item in self._items(node.iter, scope):
            self._bind(node.target, item, scope)
            try:
                self._block(node.body, scope)
            except _Jump as jump:
                if isinstance(jump.statement, ast.Return):
                    raise
                if isinstance(jump.statement, ast.Break):
                    break

    def _give_up_on(self, node: ast.stmt, unknown: Unknown, scope: Scope) -> None:
        """Make unknown whatever a statement that cannot be followed may have changed."""
        if isinstance(node, ast.If | ast.For | ast.While):
            with self._under_unknown_condition(unknown):
                if isinstance(node, ast.For):
                    self._bind(node.target, unknown, scope)
                self._block([*node.body, *node.orelse], scope)
            return
        self.skipped.append(Unknown(scope.file, node.lineno))
        match node:
            case (
                ast.Expr(ast.Call(ast.Attribute(changed)))
                | ast.Assign([ast.Subscript(changed)])
                | ast.Delete([ast.Subscript(changed)])
            ) if type(self.value(changed, scope)) is list:
                with contextlib.suppress(_NotConstant):
                    self._bind(changed, unknown, scope)

    @contextlib.contextmanager
    def _under_unknown_condition(self, condition: Unknown | None) -> Iterator[None]:
        before, self._unknown_condition = self._unknown_condition, condition
        try:
            yield
        finally:
            self._unknown_condition = before

    def _bind(self, target: ast.expr, value: Any, scope: Scope) -> None:
        value = self._unknown_condition or value
        with _unknown_on_error(target, scope):
            match target:
                case ast.Name(name):
                    scope.names[name] = value
                case ast.Attribute(owner, name):
                    holder = self._evaluate(owner, scope)
                    (holder.attributes if isinstance(holder, Instance) else holder)[name] = value
                case ast.Subscript(owner, key):
                    self._evaluate(owner, scope)[self._data(key, scope)] = value
                case ast.Tuple(parts) | ast.List(parts):
                    values = [value] * len(parts) if isinstance(value, Unknown) else value
                    for part, item in zip(parts, values, strict=True):
                        self._bind(part, item, scope)

    # Expressions

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        with _unknown_on_error(node, scope):
            value = self._expression(node, scope)
            value = self._imported(value) if isinstance(value, Import) else value
        if isinstance(value, Unknown):
            raise _NotConstant(value)
        return value

    def _data(self, node: ast.expr, scope: Scope) -> Any:
        """The value of an expression that must be plain data, and not a module or a function."""
        if isinstance(value := self._evaluate(node, scope), _SYMBOLS):
            raise _NotConstant(Unknown(scope.file, node.lineno))
        return value

    def _truth(self, node: ast.expr, scope: Scope) -> bool:
        with _unknown_on_error(node, scope):
            return bool(self._data(node, scope))

    def _items(self, node: ast.expr, scope: Scope) -> list[Any]:
        with _unknown_on_error(node, scope):
            items = list(itertools.islice(self._data(node, scope), _MAX_ITEMS + 1))
            if len(items) > _MAX_ITEMS:
                raise OverflowError
            return items

    def _expression(self, node: ast.expr, scope: Scope) -> Any:
        data = functools.partial(self._data, scope=scope)
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._lookup(name, scope)
            case ast.Attribute(owner, name):
                return self._attribute(owner, name, scope)
            case ast.Tuple(items):
                return tuple(map(data, items))
            case ast.List(items):
                return list(map(data, items))
            case ast.Dict(keys, values) if all(keys):
                pairs = zip(keys, values, strict=True)
                return {data(key): self.value(item, scope) for key, item in pairs if key}
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                return data(owner)[slice(*(end and data(end) for end in (lower, upper, step)))]
            case ast.Subscript(owner, key):
                return data(owner)[data(key)]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return pure.OPERATORS[type(op)](data(left), data(right))
            case ast.UnaryOp(unary, operand):
                return pure.OPERATORS[type(unary)](data(operand))
            case ast.BoolOp(joint, operands):
                decides = (o for o in operands if bool(data(o)) == isinstance(joint, ast.Or))
                return data(next(decides, operands[-1]))
            case ast.IfExp(test, body, orelse):
                return self._evaluate(body if data(test) else orelse, scope)
            case ast.JoinedStr(parts):
                return "".join(map(data, parts))
            case ast.FormattedValue(inner, -1, spec):
                return format(data(inner), data(spec) if spec else "")
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                return [self._data(element, inner) for inner in self._iterations(loops, scope)]
            case ast.DictComp(key, item, loops):
                scopes = self._iterations(loops, scope)
                return {self._data(key, inner): self._data(item, inner) for inner in scopes}
            case ast.Lambda():
                return self._function(node, scope)
            case ast.Call(callee, args, keywords):
                given = {str(word.arg): self.value(word.value, scope) for word in keywords}
                positional = [self.value(argument, scope) for argument in args]
                return self._call(self._evaluate(callee, scope), positional, given)
        raise NotImplementedError

    def _iterations(self, loops: Sequence[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        for item in self._items(loops[0].iter, scope):
            inner = Scope(scope.file, {}, scope)
            self._bind(loops[0].target, item, inner)
            if all(self._truth(test, inner) for test in loops[0].ifs):
                yield from self._iterations(loops[1:], inner) if loops[1:] else [inner]

    def _lookup(self, name: str, scope: Scope) -> Any:
        for outer in scope.chain():
            if name in outer.names:
                return outer.names[name]
        if name in _CUSTOMARY_IMPORTS:
            return Import(_CUSTOMARY_IMPORTS[name], scope.file.parent)
        if name in self._stand_ins:
            return Import(f"datasets.{name}.{name}", scope.file.parent)
        return self._cfg if name == "cfg" else self._library[name]

    def _attribute(self, owner: ast.expr, name: str, scope: Scope) -> Any:
        match owner, scope.method:
            case ast.Call(ast.Name("super")), Function(owner=Class() as cls, instance=self_) if (
                self_
            ):
                return self.member(self_, name, list(cls.lineage())[1:])
        match value := self._evaluate(owner, scope):
            case Import():
                return replace(value, name=f"{value.name}.{name}")
            case Scope() if name in value.names:
                return value.names[name]
            case Scope() | Class():
                classes = self._callable(value).lineage()
                cls = next(cls for cls in classes if name in cls.scope.names)
                member = cls.scope.names[name]
                return replace(member, owner=cls) if isinstance(member, Function) else member
            case Instance():
                member = self.member(value, name)
                return value.attributes[name] if member is None else member
            case str() if name in ("decode", "encode"):  # Python 2's, on what is text already
                return lambda *_: value
            case dict() if name in value:
                return value[name]
        if not any(isinstance(value, kind) and name in pure.METHODS[kind] for kind in pure.METHODS):
            raise AttributeError(name)
        return getattr(value, name)

    def _imported(self, imported: Import) -> Any:
        """The library function, module or member that is meant, or else the import itself."""
        name, parts = imported.name, imported.name.removeprefix("lib.").split(".")
        if parts[-2:] == ["config", "cfg"]:
            return self._cfg
        if name in self._library and len(parts) > 1:
            return self._library[name]
        if module := self._find_module(parts, imported.folder):
            return module
        if module := self._find_module(parts[:-1], imported.folder):
            member = module.names[parts[-1]]
            return self._imported(member) if isinstance(member, Import) else member
        return imported

    def _find_module(self, parts: list[str], folder: Path) -> Scope | None:
        if not parts:
            return None
        files = [
            Path(f"{Path(base, *parts)}.py") for base in (folder, self._root / "lib", self._root)
        ]
        file = next(filter(Path.is_file, files), None)
        # The base class is always the stand-in, since nothing in it is an edit that we follow.
        if parts[-1] in self._stand_ins and (file is None or parts[-1] == "imdb"):
            is_dataset = parts[:-1] in ([], ["datasets"])
            return self.module(Path(parts[-1]), self._stand_ins[parts[-1]]) if is_dataset else None
        return self.module(file) if file else None

    # Calls

    def _function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
        names = [argument.arg for argument in node.args.args]
        defaults = [self.value(default, scope) for default in node.args.defaults]
        return Function(node, scope, dict(zip(names[::-1], defaults[::-1], strict=False)))

    def _callable(self, value: Any) -> Any:
        """`value`, or for a module such as `datasets.kitti` its class of the same name."""
        return value.names.get(value.file.stem) if isinstance(value, Scope) else value

    def _call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        match callee := self._callable(callee):
            case Unknown():
                return callee
            case Function():
                return self._enter(callee, args, kwargs)[1]
            case Class():
                instance = Instance(callee, args, kwargs)
                if constructor := self.member(instance, "__init__"):
                    self._call(constructor, args, kwargs)
                return instance
            case Import("functools.partial"):
                return lambda: self._call(args[0], args[1:], kwargs)
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Unknown):
                return argument
            if isinstance(argument, _SYMBOLS):
                raise TypeError(argument)
        return callee(*args, **kwargs)

    def _enter(
        self, function: Function, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Scope, Any]:
        """The function's variables at its end, and its result."""
        args = [function.instance, *args] if function.instance else args
        parameters = [argument.arg for argument in function.node.args.args]
        names = function.defaults | dict(zip(parameters, args, strict=False)) | kwargs
        method = replace(function, instance=args[0]) if function.owner and args else None
        # A method does not see its class's variables.
        outer = function.scope.parent if function.owner else function.scope
        scope = Scope(function.scope.file, names, outer, method)
        if isinstance(function.node, ast.Lambda):
            return scope, self.value(function.node.body, scope)
        try:
            self._block(function.node.body, scope)
        except _Jump as jump:
            return scope, jump.value
        return scope, None


@contextlib.contextmanager
def _unknown_on_error(node: ast.expr, scope: Scope) -> Iterator[None]:
    """Any failure means that the value cannot be told. A source file that is broken is reported."""
    try:
        yield
    except _NotConstant:
        raise
    except Exception as error:
        if isinstance(error, DataError) and error.problems[0].kind == "bad-config":
            raise
        raise _NotConstant(Unknown(scope.file, node.lineno)) from None
