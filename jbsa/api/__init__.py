"""The one-call layer: a host loop over compiled chunks, with stops, progress and results."""
