"""Benchmarks of qtool beside other quantizers. They print Markdown."""
