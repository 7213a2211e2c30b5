"""Optimisers as pytrees with pure `init`, `ask` and `tell` methods."""
