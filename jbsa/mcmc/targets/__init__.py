"""What sweeps move on: one target for each kind of term, and the layout that they share."""
