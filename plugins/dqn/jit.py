"""How this package's numba functions are compiled and cached."""

import contextlib
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, register_jitable

# Reordering lets sums vectorize. NaN and infinity keep their meaning, so divergence is still seen.
_OPTIONS = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_OPTIONS["_nrt"] = False  # nothing here allocates, so nothing needs its references counted
_SOURCE_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def compile_subroutine[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def compile_inline[Function: Callable[..., object]](function: Function) -> Function:
    """Inline a small function into compiled callers. Called from Python, it runs uncompiled."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def _unpack_value(context: BaseContext, builder: ir.IRBuilder, numba_type: types.Type, value: ir.Value) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        items = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        return [_unpack_value(context, builder, *item) for item in items]
    return (
        context.make_array(numba_type)(context, builder, value).data if isinstance(numba_type, types.Array) else value
    )


def define_intrinsic(return_type: types.Type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a function by the LLVM IR that `emit(builder, *arguments)` writes. Compiled code omits `builder`.

    `emit` gets an array as the address of its data, and a tuple as a list. Numbers are not converted.
    """

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Any) -> ir.Value:
            result = emit(builder, *_unpack_value(context, builder, signature.args[0], values[0]))
            return context.get_dummy_value() if result is None else result

        def infer_types(typing_context: object, *arguments: types.Type) -> tuple[Signature, object]:
            return return_type(types.StarArgTuple.from_types(arguments)), generate_code

        return cast(Callable[..., Any], intrinsic(infer_types))

    return decorate


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # numba checks only the kernel's own file for changes, and would miss an edit to a subroutine.
    function.__qualname__ += f"_{_SOURCE_DIGEST:08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache directory: compile in each process
        compiled.enable_caching()
    return cast(Function, compiled)


def compile_monomorphic_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a kernel whose callers always pass the same types. This skips 5 µs of dispatch on each call."""
    compiled, entry_point = compile_kernel(function), None

    def call(*arguments: object) -> object:
        nonlocal entry_point
        entry_point = entry_point or compiled.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]
        return entry_point(*arguments)

    return cast(Function, call)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    is_logged = False

    def on_start(self, started: event.Event) -> None:
        if not self.is_logged and started.data["dispatcher"].py_func.__module__.startswith(f"{__spec__.parent}."):
            self.is_logged = True
            logging.getLogger(__name__).warning("Compiling MarginDQN for this CPU. Later runs reuse the result.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
