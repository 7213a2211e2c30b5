"""`sample` and `log_partition`: the choice of a kernel, its warm-up, and the loop that draws from it."""
