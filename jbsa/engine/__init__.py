"""What every chain is made of: a `Target` that judges and makes moves, and a `Kernel` that offers them."""
