"""What evaluations yield: exact outcomes, the log of a run, and values levelled for the models."""
