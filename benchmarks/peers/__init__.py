"""Other solvers, as the benchmarks call them."""
