"""Optimise and sample functions of bit strings by learning which variables belong together."""
