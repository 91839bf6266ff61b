"""Measurements that take too long for tests. See docs/benchmarks.md."""
