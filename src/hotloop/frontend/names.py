"""Which names a piece of code reads and sets, and whether its closures can hold plain values."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from types import CodeType

from hotloop.frontend.trees import SCOPES, walk, walk_scope

Loop = ast.For | ast.While
Names = frozenset[str]
# Functions and methods that are done with an iterable when they return.
CONSUMERS = frozenset(
    """Counter all any deque dict extend fromiter fsum join list max min next prod reduce set
    sorted sum tuple update""".split()
)
# SciPy's functions that take one of the user's, and call it many times.
SOLVERS = frozenset(
    """approx_fprime basinhopping bisect brent brenth brentq brute curve_fit dblquad
    differential_evolution direct dual_annealing fixed_point fmin fmin_bfgs fmin_cg fmin_l_bfgs_b
    fmin_powell fmin_slsqp fminbound fsolve golden least_squares leastsq minimize minimize_scalar
    newton nquad odeint quad quad_vec ridder root root_scalar shgo solve_bvp solve_ivp toms748
    tplquad""".split()
)
_FRAME_BUILTINS = frozenset(["eval", "exec", "breakpoint"])
_FRAME_ATTRIBUTES = frozenset(["_getframe", "currentframe", "set_trace"])
_EVALUATORS = frozenset(["eval", "evaluate", "query"])  # of numexpr and pandas


def iterator_name(loop: ast.stmt) -> str:
    """The hidden variable that holds a `for` loop's iterator."""
    return f".it{loop.lineno}.{loop.col_offset}"


def marking_shared(source: ast.expr, mark: Callable[[ast.expr], ast.expr]) -> ast.expr:
    """What a loop runs over, with a mark on each part that may be an iterator that others hold."""
    match source:
        case ast.Call(ast.Name("range")) | ast.Constant() | ast.Tuple() | ast.List():
            return source
        case ast.Call(ast.Name("zip" | "enumerate" | "reversed") as maker, args, keywords):
            parts = [marking_shared(arg, mark) for arg in args]
            return ast.copy_location(ast.Call(maker, parts, keywords), source)
    return mark(source)


def is_iterator_name(name: str) -> bool:
    return name.startswith(".it")


def own_nodes(root: ast.AST) -> Iterable[ast.AST]:
    """A node and those below it that are in the same scope."""
    return [root] if isinstance(root, SCOPES) else walk_scope(root)


def stored_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that these nodes bind or unbind in their own scope, with repeats."""
    names = []
    for root in nodes:
        for node in own_nodes(root):
            match node:
                case ast.Name(ctx=ast.Store() | ast.Del()):
                    names.append(node.id)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    names.append(node.name)
                case ast.alias():
                    names.append((node.asname or node.name).partition(".")[0])
                case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
                    names.append(node.name)
                case ast.MatchMapping() if node.rest:
                    names.append(node.rest)
    return names


def loaded_names(root: ast.AST) -> list[str]:
    """The names that a node reads, nested scopes included, with repeats."""
    names = []
    for node in walk(root):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()):
                names.append(name)
            case ast.AugAssign(ast.Name(name)) | ast.NamedExpr(ast.Name(name)):
                names.append(name)
    return names


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def may_stop_early(statement: ast.stmt) -> bool:
    """Whether it may leave an iterator before the end."""
    return any(
        isinstance(node, ast.Break | ast.Return)
        or (isinstance(node, ast.Call) and called_name(node) in ("any", "all", "next", "zip"))
        for node in walk(statement)[1:]
    )


def frame_reader(definition: ast.AST) -> str | None:
    """The name of a function, called here, that looks up its caller's variables by name."""
    for node in walk(definition):
        match node:
            case ast.Name(name) if name in _FRAME_BUILTINS | _FRAME_ATTRIBUTES:
                return name
            case ast.Attribute(attr=name) if name in _FRAME_ATTRIBUTES:
                return name
            case ast.Call(ast.Name("locals" | "vars" | "dir" as name), []):
                return name
            case ast.Call(
                ast.Name(name) | ast.Attribute(attr=name),
                [ast.Constant(str()) | ast.JoinedStr(), *_],
            ) if name in _EVALUATORS:
                return name
    return None


def captures_by_value(code: CodeType, body: list[ast.stmt]) -> bool:
    """Whether no variable changes once a nested function has captured it.

    If so, a closure can hold values in place of cells, and execution can move between frames.
    """
    if not code.co_cellvars:
        return True
    nodes = [node for statement in body for node in own_nodes(statement)]
    consumed = [
        argument
        for node in nodes
        if isinstance(node, ast.Call) and called_name(node) in CONSUMERS | {"sort"}
        for argument in (*node.args[:1], *(k.value for k in node.keywords if k.arg == "key"))
        if isinstance(argument, ast.GeneratorExp) or argument not in node.args
    ]
    loops = [node for node in nodes if isinstance(node, Loop | ast.comprehension)]
    for scope in nodes:
        if not isinstance(scope, (*SCOPES, ast.GeneratorExp)) or scope in consumed:
            continue
        if any(isinstance(node, ast.Nonlocal) for node in walk(scope)):
            return False
        around = [
            loop for loop in loops if isinstance(loop, ast.comprehension) or scope in walk(loop)
        ]
        later = [n for n in nodes if isinstance(n, ast.stmt | ast.excepthandler | ast.pattern)]
        later = [node for node in later if _ends_after(node, scope.lineno)]
        later = [node for node in later if node is not scope]  # A `def` may call itself.
        captured = set(loaded_names(scope)).intersection(code.co_cellvars)
        if captured.intersection(stored_names([*around, *later])):
            return False
    return True


def _ends_after(node: ast.stmt | ast.excepthandler | ast.pattern, line: int) -> bool:
    """Of a compound statement only the first line counts: the rest is in its own statements."""
    compound = isinstance(node, ast.If | Loop | ast.With | ast.Try)
    return (node.lineno if compound else node.end_lineno or 0) >= line
