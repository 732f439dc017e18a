"""A drafted step as a function of JavaScript or TypeScript. Drafts use only a few of Python's forms."""

import ast
import json
import re
from collections.abc import Iterator

from workbench.checks.drafting.code import StepCode

_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")


def function_name(code: StepCode) -> str:
    """Return a name such as `moneyDepositedV2`."""
    first, *others = code.name.split("_")
    return first + "".join(map(str.capitalize, others))


def as_javascript(code: StepCode, is_typed: bool) -> str:
    """Write a module with one function, which takes an old payload and returns a new one."""
    parameter = "old: any" if is_typed else "old"
    statements = ["const data = structuredClone(old);", *_block(ast.parse("\n".join(code.body)).body)]
    lines = [f"export function {function_name(code)}({parameter}) {{", *_indented(statements), "}"]
    return "\n".join(lines) + "\n"


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _block(statements: list[ast.stmt]) -> list[str]:
    return [line for statement in statements for line in _statement(statement)]


def _statement(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.If(test, body):
            yield from (f"if ({_value(test)}) {{", *_indented(_block(body)), "}")
        case ast.For(ast.Name(item), items, body):
            yield from (f"for (const {item} of {_value(items)}) {{", *_indented(_block(body)), "}")
        case ast.Assign([target], ast.Call(ast.Attribute(holder, "pop"), [key])):
            yield from _moved(_member(holder, key), _value(target))
        case ast.Assign([target], value):
            yield f"{_value(target)} = {_value(value)};"
        case ast.Expr(ast.Call(ast.Attribute(holder, "pop"), [key, *_])):
            yield f"delete {_member(holder, key)};"
        case ast.Expr(ast.Call(ast.Attribute(holder, "setdefault"), [key, _])):
            yield f"{_member(holder, key)} ??= {{}};"
        case ast.Raise(ast.Call(_, [message])):
            yield f"throw new Error({_value(message)});"
        case ast.Return(ast.expr() as value):
            yield f"return {_value(value)};"
        case _:
            raise NotImplementedError(ast.unparse(statement))


def _moved(source: str, target: str) -> list[str]:
    if source in target:  # a field moves into an object of its own name
        return ["{", *_indented([f"const moved = {source};", f"delete {source};", f"{target} = moved;"]), "}"]
    return [f"{target} = {source};", f"delete {source};"]


def _value(value: ast.expr) -> str:
    match value:
        case ast.Name(name):
            return name
        case ast.Subscript(holder, key) | ast.Call(ast.Attribute(holder, "get"), [key]):
            return _member(holder, key)
        case ast.Call(ast.Attribute(holder, "setdefault"), [key, _]):
            return f"({_member(holder, key)} ??= {{}})"
        case ast.BoolOp(ast.Or(), [first, second]):
            return f"({_value(first)} ?? {_value(second)})"
        case ast.Compare(key, [ast.In()], [holder]):
            return f"{_value(key)} in {_value(holder)}"
        case ast.Compare(key, [ast.NotIn()], [holder]):
            return f"!({_value(key)} in {_value(holder)})"
        case ast.Compare(left, [ast.IsNot()], [right]):
            return f"{_value(left)} !== {_value(right)}"
        case ast.BinOp(ast.Call(ast.Attribute(holder, "keys")), ast.Sub(), known):
            return f"Object.keys({_value(holder)}).some((key) => !{_value(known)}.includes(key))"
    return json.dumps(ast.literal_eval(value), ensure_ascii=False)


def _member(holder: ast.expr, key: ast.expr) -> str:
    name = ast.literal_eval(key)
    return f"{_value(holder)}.{name}" if _NAME.fullmatch(name) else f"{_value(holder)}[{_value(key)}]"
