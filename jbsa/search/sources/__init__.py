"""Sources of rows for the default method. None of them knows of another."""
