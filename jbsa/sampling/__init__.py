"""`jbsa.sample`: the one-call layer for drawing bit strings, with its diagnostics."""
