"""Plumbing that every layer shares. Nothing here knows about hypergraphs or problems."""
