"""Problem generators for the benchmarks and the tests."""
