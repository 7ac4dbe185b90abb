"""Everything needed to evaluate and run a cell. Nothing here imports torch."""
