"""The primitives that lowering leaves, as LLVM instructions on scalars or vectors.

What is not an instruction, nor in `vecmath` or `usual`, calls NumPy's own loop for that ufunc.
"""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.backends.cpu import memory, usual, vecmath
from hotloop.backends.cpu.writer import Function, Reg, Variable, literal, llvm_type, suffix
from hotloop.ir.dtypes import BOOL, INT64, UINT64, DType, sized
from hotloop.ir.primitives import STAND_INS

_FLOAT = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTEGER = {"add": "add", "subtract": "sub", "multiply": "mul", "left_shift": "shl"}
_INTEGER |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_BY_SIGN = {"quotient": ("udiv", "sdiv"), "fmod": ("urem", "srem"), "right_shift": ("lshr", "ashr")}
_RELATIONS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_RELATIONS |= {"equal": "eq", "not_equal": "ne"}
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}
_INTRINSICS |= {"absolute": "fabs", "multiply_add": "fmuladd", "fma": "fma"}
_PARTS = "real", "imag"
_OVERFLOWS = {"add_overflows": "sadd", "subtract_overflows": "ssub", "multiply_overflows": "smul"}
_PURE = "nounwind willreturn memory(none) nobuiltin"


def apply(
    f: Function,
    op: str,
    dtype: DType,
    args: Sequence[Reg],
    *,
    in_kernel: bool = True,
    exact: bool = False,
) -> Reg:
    """An `exact` operation is rounded as written, even under `fastmath`."""
    op, lanes = STAND_INS.get(op, op), max(arg.lanes for arg in args)
    args = [f.splat(arg, lanes) for arg in args]
    x = args[0]
    for forms, usable in ((usual.IN_KERNELS, in_kernel), (usual.WITH_FMA, f.module.target.has_fma)):
        if usable and (form := forms.get((op, x.dtype.kind))):
            return _by_form(f, form, op, dtype, args)
    parts: Sequence[str] | None
    match op:
        case "cast":
            parts = x.parts if x.dtype is dtype else [_cast(f, x, dtype)]
        case "complex":
            parts = [arg.name for arg in args]
        case "real" | "imag":
            parts = [x.parts[op == "imag"]]
        case "where":
            pairs, type_ = zip(args[1].parts, args[2].parts, strict=True), args[1].type
            parts = [f.let(f"select {x}, {type_} {a}, {type_} {b}") for a, b in pairs]
        case "bitwise_count":
            size = apply(f, "absolute", x.dtype, args)
            count = f.call(x.type, f"llvm.ctpop.{suffix(x.dtype, lanes)}", size)
            parts = [_cast(f, Reg((count,), x.dtype, lanes), dtype)]
        case _ if x.dtype.kind == "c":
            parts = _complex(f, op, x, args[-1])
        case _:
            real = x.dtype.kind == "f"
            name = _floating(f, op, args, in_kernel, exact) if real else _integral(f, op, args)
            parts = [name] if name else None
    return Reg(tuple(parts), dtype, lanes) if parts else _numpy_loop(f, op, dtype, args)


def _cast(f: Function, x: Reg, dtype: DType) -> str:
    source, wanted = x.dtype, llvm_type(dtype, x.lanes)
    if source.kind == dtype.kind == "f":
        return f.let(
            f"{'fpext' if dtype.itemsize > source.itemsize else 'fptrunc'} {x} to {wanted}"
        )
    if dtype.kind == "f":
        return f.let(f"{'sitofp' if source.kind == 'i' else 'uitofp'} {x} to {wanted}")
    if source.kind == "f":
        # Out of range, the value is unspecified; freezing it keeps the rest of the program defined.
        via = dtype if dtype.itemsize == 8 else INT64 if dtype is DType.UINT32 else DType.INT32
        type_ = llvm_type(via, x.lanes)
        whole = f.let(f"{'fptosi' if via.kind == 'i' else 'fptoui'} {x} to {type_}")
        return _cast(f, Reg((f.let(f"freeze {type_} {whole}"),), via, x.lanes), dtype)
    if x.type == wanted:
        return x.name
    if source is not BOOL and source.itemsize > dtype.itemsize:
        return f.let(f"trunc {x} to {wanted}")
    return f.let(f"{'sext' if source.kind == 'i' else 'zext'} {x} to {wanted}")


def _integral(f: Function, op: str, args: Sequence[Reg]) -> str | None:
    x, y = args[0], args[-1]
    signed, kind = x.dtype.kind == "i", suffix(x.dtype, x.lanes)
    if op in _INTEGER or op in _BY_SIGN:
        return f.let(f"{_INTEGER.get(op) or _BY_SIGN[op][signed]} {x}, {y.name}")
    if op in _RELATIONS:
        sign = "" if op in ("equal", "not_equal") else "us"[signed]
        return f.let(f"icmp {sign}{_RELATIONS[op]} {x}, {y.name}")
    if op in _OVERFLOWS:
        pair = f.call("{i64, i1}", f"llvm.{_OVERFLOWS[op]}.with.overflow.i64", x, y)
        return f.let(f"extractvalue {{i64, i1}} {pair}, 1")
    match op:
        case "positive":
            return x.name
        case "negative":
            return f.let(f"sub {literal(0, x.dtype, x.lanes)}, {x.name}")
        case "invert":
            return f.let(f"xor {x}, {literal(-1, x.dtype, x.lanes).name}")
        case "multiply_high":
            a, b = (Reg((_cast(f, arg, UINT64),), UINT64, x.lanes) for arg in args)
            product = f.let(f"mul nuw {a}, {b.name}")
            high = f.let(f"lshr {a.type} {product}, {literal(32, UINT64, x.lanes).name}")
            return f.let(f"trunc {a.type} {high} to {x.type}")
        case "absolute":
            return f.call(x.type, f"llvm.abs.{kind}", x, "i1 false") if signed else x.name
        case "power":
            return _integer_power(f, x, y)
        case "maximum" | "minimum" | "fmax" | "fmin":
            return f.call(x.type, f"llvm.{'us'[signed]}{op.removeprefix('f')[:3]}.{kind}", x, y)
    return None


def _floating(
    f: Function, op: str, args: Sequence[Reg], in_kernel: bool, exact: bool
) -> str | None:
    x, y = args[0], args[-1]
    flags = "reassoc contract arcp nsz " if f.module.fastmath and not exact else ""
    if op in _FLOAT:
        return f.let(f"{_FLOAT[op]} {flags}{x}, {y.name}")
    if op in _RELATIONS:
        return f.let(f"fcmp {'u' if op == 'not_equal' else 'o'}{_RELATIONS[op]} {x}, {y.name}")
    if op in _INTRINSICS:
        return f.call(x.type, f"llvm.{_INTRINSICS[op]}.{suffix(x.dtype, x.lanes)}", *args)
    match op:
        case "negative":
            return f.let(f"fneg {x}")
        case "signbit":
            bits = sized("i", x.dtype.itemsize)
            integer = f.let(f"bitcast {x} to {llvm_type(bits, x.lanes)}")
            return f.let(f"icmp sgt {literal(0, bits, x.lanes)}, {integer}")
        case "maximum" | "minimum" | "fmax" | "fmin":
            # The first select is one instruction, and gives y if either is NaN.
            mask = llvm_type(BOOL, x.lanes)
            ahead = f.let(f"fcmp {'ogt' if 'max' in op else 'olt'} {x}, {y.name}")
            best = f.let(f"select {mask} {ahead}, {x}, {y}")
            if x.lanes == 1:  # Or LLVM joins the two selects, into a branch that data misleads.
                fence = f"llvm.arithmetic.fence.{suffix(x.dtype, 1)}"
                best = f.call(x.type, fence, f"{x.type} {best}")
            watched = y if op[0] == "f" else x
            unordered = f.let(f"fcmp uno {watched}, {watched.name}")
            return f.let(f"select {mask} {unordered}, {x}, {x.type} {best}")
    if op not in vecmath.FUNCTIONS:
        return None
    if not in_kernel:  # The C library is what Python's `math` and NumPy's scalars use.
        name = op.replace("arc", "a").replace("power", "pow") + "f" * (x.dtype.itemsize == 4)
        return f.call(x.type, name, *args, declared=_PURE)
    symbol, needs = vecmath.define(op, str(x.dtype), x.lanes, f.module.target)
    f.module.symbols.update(needs)
    return f.call(x.type, symbol, *args)


def _complex(f: Function, op: str, x: Reg, y: Reg) -> list[str] | None:
    """What a fold needs. Lowering has spelled out any other use."""
    (a, b), (c, d) = x.parts, y.parts

    def real(instruction: str, left: str, right: str) -> str:
        return f.let(f"{instruction} {x.type} {left}, {right}")

    if op in ("add", "subtract"):
        return [real(_FLOAT[op], a, c), real(_FLOAT[op], b, d)]
    if op == "multiply":
        return [
            real("fsub", real("fmul", a, c), real("fmul", b, d)),
            real("fadd", real("fmul", a, d), real("fmul", b, c)),
        ]
    return None


def _by_form(f: Function, form: usual.Form, op: str, dtype: DType, args: Sequence[Reg]) -> Reg:
    def do(op: str, first: Reg, *others: Reg | float) -> Reg:
        regs = [first, *(x if isinstance(x, Reg) else literal(x, first.dtype) for x in others)]
        given = BOOL if op in _RELATIONS else regs[-1].dtype
        given = given.complex if op == "complex" else given.real if op in _PARTS else given
        return apply(f, op, given, regs, exact=True)

    quick, holds = form(do, *args)
    result = Variable(f, dtype, quick.lanes).set(quick)
    with f.unless_all(holds):
        result.set(do("where", holds, quick, _numpy_loop(f, op, dtype, args)))
    return result.get()


def _integer_power(f: Function, x: Reg, exponent: Reg) -> str:
    """Square and multiply, until no lane has a bit of its exponent left."""
    zero, one, done = literal(0, x.dtype), literal(1, x.dtype), f.fresh("b")
    variables = [Variable(f, x.dtype, x.lanes).set(start) for start in (one, x, exponent)]

    def do(op: str, *args: Reg) -> Reg:
        return apply(f, op, BOOL if op in _RELATIONS else x.dtype, args)

    with f.counting(f.counter("0"), str(8 * x.dtype.itemsize)):
        product, base, left = (variable.get() for variable in variables)
        odd, left = do("equal", do("bitwise_and", left, one), one), do("right_shift", left, one)
        product = do("multiply", product, do("where", odd, base, one))
        for variable, value in zip(variables, (product, do("multiply", base, base), left)):
            variable.set(value)
        bits = f.let(f"bitcast {do('not_equal', left, zero)} to i{x.lanes}")
        with f.when(f.let(f"icmp eq i{x.lanes} {bits}, 0")):
            f.jump(done)
            f.label(f.fresh("unreached"))
    f.jump(done)
    f.label(done)
    return variables[0].get().name


def loop_symbols(f: Function, name: str, inputs: Sequence[DType], output: DType) -> tuple[str, str]:
    """The symbol of one of NumPy's inner loops, and its data pointer."""
    key = f"{name}.{''.join(dtype.numpy.char for dtype in inputs)}.{output.numpy.char}".replace(
        "?", "_"
    )
    f.module.loops.add(key)
    f.module.symbols[f"numpy.data.{key}"] = f"@numpy.data.{key} = external global ptr"
    return f"numpy.loop.{key}", f.let(f"load ptr, ptr @numpy.data.{key}")


def call_loop(
    f: Function, op: str, dtypes: Sequence[DType], arrays: Sequence[tuple[str, int]], count: object
) -> None:
    """Run NumPy's loop. Each array, with the output last, is an address and a step in bytes."""
    symbol, data = loop_symbols(f, op, dtypes[:-1], dtypes[-1])
    pointers, length = f.pack([f"ptr {at}" for at, _ in arrays]), f.pack([f"i64 {count}"])
    steps = f.pack([f"i64 {step}" for _, step in arrays])
    f.call("void", symbol, *(f"ptr {arg}" for arg in (pointers, length, steps, data)))


def _numpy_loop(f: Function, op: str, dtype: DType, args: Sequence[Reg]) -> Reg:
    lanes, dtypes = args[0].lanes, [*(arg.dtype for arg in args), dtype]
    buffers = [f.slot(f"[{lanes * type_.itemsize} x i8]", 16) for type_ in dtypes]
    for arg, buffer in zip(args, buffers, strict=False):
        memory.store(f, arg, memory.Place((buffer,), lanes))
    call_loop(f, op, dtypes, [(at, type_.itemsize) for at, type_ in zip(buffers, dtypes)], lanes)
    return memory.load(f, dtype, memory.Place((buffers[-1],), lanes))
