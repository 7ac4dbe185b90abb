"""What all algorithms share: budgets, settings, run directories and checkpoints."""
