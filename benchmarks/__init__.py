"""The benchmarks that `make bench` runs. Their results are in docs/performance.md."""
