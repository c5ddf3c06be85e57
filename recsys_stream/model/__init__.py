"""The model: its state in arrays, and the kernels that learn and answer. No I/O and no wall clock."""
