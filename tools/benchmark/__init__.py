"""Races gemlet against its peers. See docs/benchmarks.md."""
