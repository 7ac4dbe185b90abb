"""Both papers' experiments as sweeps, with a verdict on each of their claims."""
