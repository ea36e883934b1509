"""From a kernel's Python statements to LLVM's IR, without Numba's front end, which is slow on long functions."""
