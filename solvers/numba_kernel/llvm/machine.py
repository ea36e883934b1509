"""Compiles IR for this CPU with Numba's LLVM, and keeps the machine code on disk."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from solvers.cache import cached_bytes
from solvers.compiling import interruptibly
from solvers.numba_kernel.llvm.builder import Module


@functools.cache
def _host() -> tuple[str, str]:
    """The CPU's name and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every system
        return llvm.get_host_cpu_name(), ""


def _has(feature: str) -> bool:
    return f"+{feature}" in _host()[1].split(",")


def register_bytes() -> int:
    return 64 if _has("avx512vl") else 32 if _has("avx") else 16


def has_fma() -> bool:
    return _has("fma") or not llvm.get_process_triple().startswith("x86")


def _target_machine() -> Any:
    cpu, features = _host()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu, features, jit=True)


def _object_code(text: str, optimised: tuple[str, ...]) -> bytes:
    """The IR is written as it should run, so most functions are only inlined and have their variables in registers."""
    machine, options = _target_machine(), llvm.create_pipeline_tuning_options(1)
    options.loop_unrolling = False
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, options))
        for name in optimised:
            builder = llvm.create_pass_builder(machine, options)
            builder.getFunctionPassManager().run(module.get_function(name), builder)
        return bytes(machine.emit_object(module))


class Library:
    """A module's machine code, which lasts as long as this object."""

    def __init__(self, module: Module, optimised: tuple[str, ...] = ()) -> None:
        text = module.text
        key = "\n".join([llvmlite.__version__, llvm.get_process_triple(), *_host(), *optimised, text])
        code = cached_bytes("numba", key, lambda: interruptibly(functools.partial(_object_code, text, optimised)))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        _find_symbols([name for name in module.external if not name.startswith("llvm.")])
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _find_symbols(names: list[str]) -> None:
    for name in names:
        if name.startswith("Py"):
            llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    if sys.platform == "win32" or not all(map(llvm.address_of_symbol, names)):
        import numba

        numba.njit(lambda: None)()  # Numba's first compilation supplies what the system's C library lacks
