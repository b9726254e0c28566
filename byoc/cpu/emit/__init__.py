"""Writing LLVM IR: expressions, tensors, loops, and the registry of lowerings."""
