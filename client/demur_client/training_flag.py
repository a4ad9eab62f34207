"""Reading a torch module's source, to see whether its `training` flag switches dropout and nothing else.

`mc_dropout` sets the flag on such modules alone. `0.0 if not self.training else self.attention_dropout` hides
the rate from everything outside the module, so only the flag can turn it on. But in other modules the flag
skips layers, masks inputs or computes a loss.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

_DROPOUT = re.compile(r"dropout|drop_?path|drop_connect|(\b|_)p?drop(_p|_prob|_rate)?\b", re.IGNORECASE)
_LAYER_DROP = re.compile(r"layer_?drop", re.IGNORECASE)


@lru_cache(maxsize=1024)
def trains_only_dropout(module_class: type, base: type) -> bool:
    """Say whether the methods that a class adds to `base` read `training`, and only to switch dropout.

    The answer is no where their source cannot be read.
    """
    nodes: list[ast.AST] = []
    try:
        for code in _methods_reading_flag(module_class, base):
            source = textwrap.dedent(inspect.getsource(code))
            nodes += ast.walk(ast.parse(source))
    except (OSError, SyntaxError):
        return False
    flag_reads = {node for node in nodes if isinstance(node, ast.Attribute) and node.attr == "training"}
    in_switches: set[ast.expr] = set()
    for node in nodes:
        for switch in _dropout_switches(node):
            in_switches.update(_operands(switch))
    return bool(flag_reads) and flag_reads <= in_switches


def _methods_reading_flag(module_class: type, base: type) -> Iterator[CodeType]:
    """Yield the code of each method or property that the class adds to `base`, and that names `training`."""
    for ancestor in set(module_class.__mro__) - set(base.__mro__):
        for member in vars(ancestor).values():
            method = member.fget if isinstance(member, property) else member
            if inspect.isfunction(method):
                code = getattr(inspect.unwrap(method), "__code__", method.__code__)
                if _reads_flag(code):
                    yield code


def _reads_flag(code: CodeType) -> bool:
    """Say whether some code, or a function inside it, names `training`."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "training" in code.co_names or any(map(_reads_flag, nested))


def _dropout_switches(node: ast.AST) -> list[ast.expr]:
    """Return the expressions in `node` that decide only whether, or how much, to drop."""
    match node:
        # dropout(x, rate, SWITCH)
        case ast.Call(function, args, keywords) if _names_dropout(function):
            return [*args[1:], *(keyword.value for keyword in keywords)]
        # attention(..., dropout_p=SWITCH)
        case ast.Call(_, _, keywords):
            return [keyword.value for keyword in keywords if _is_dropout(keyword.arg or "")]
        # dropout_rate = rate if SWITCH else 0
        case ast.Assign([target], ast.IfExp(test, ast.Constant(0), _) | ast.IfExp(test, _, ast.Constant(0))):
            is_switch = _names_dropout(target)
        # self.dropout_rate if SWITCH else 0
        case ast.IfExp(test, ast.Constant(0), rate) | ast.IfExp(test, rate, ast.Constant(0)):
            is_switch = _names_dropout(rate)
        # dropout(x) if SWITCH else x
        case ast.IfExp(test, ast.Name(), call) | ast.IfExp(test, call, ast.Name()):
            is_switch = _calls_dropout(call)
        # if SWITCH: x = dropout(x)
        case ast.If(test, body, []):
            is_switch = all(map(_only_applies_dropout, body))
        case _:
            return []
    return [test] if is_switch else []


def _only_applies_dropout(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.Return) and _calls_dropout(statement.value)


def _operands(switch: ast.expr) -> Iterator[ast.expr]:
    """Yield a switch, and the conditions that it is made of."""
    yield switch
    match switch:
        case ast.BoolOp(_, parts):
            for part in parts:
                yield from _operands(part)
        case ast.UnaryOp(_, part) | ast.IfExp(part) | ast.Compare(part):
            yield from _operands(part)


def _calls_dropout(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Call) and _names_dropout(node.func)


def _names_dropout(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and _is_dropout(ast.unparse(node))


def _is_dropout(name: str) -> bool:
    """Say whether a name speaks of dropout. LayerDrop, which skips whole layers, does not count."""
    return bool(_DROPOUT.search(name)) and not _LAYER_DROP.search(name)
