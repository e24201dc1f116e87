"""What the interop tests and the benchmarks share: the binary, the judges, the peers and the models."""
