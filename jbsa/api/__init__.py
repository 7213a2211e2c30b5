"""What users call. Each function checks its arguments, and hands them to a driver."""
