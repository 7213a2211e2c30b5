"""Pure drivers, which can be jitted, vmapped and sharded."""
