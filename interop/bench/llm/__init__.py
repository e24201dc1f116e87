"""The benchmark of language models."""
