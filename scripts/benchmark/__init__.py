"""Runs refork and its peers in turns. The method is in docs/internals/benchmarking.md."""
