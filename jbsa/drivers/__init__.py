"""What runs a method: the pure loop and the host loop, with their limits, logs, files and results."""
