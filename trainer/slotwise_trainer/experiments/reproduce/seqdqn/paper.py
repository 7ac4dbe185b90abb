"""The SeqDQN paper's entry in `reproduce`."""

from slotwise_trainer.experiments.reproduce.paper import Paper
from slotwise_trainer.experiments.reproduce.seqdqn import claims, figures, grid

SEQDQN = Paper(
    name="SeqDQN",
    citation="Robaglia, Coupechoux, Tsilimantos and Destounis, "
    '"SeqDQN: Multi-Agent Deep Reinforcement Learning for Uplink URLLC with Strict Deadlines".',
    full_grid=grid.FULL_GRID,
    grid_sizes=grid.GRID_SIZES,
    quick_minutes=4,
    count_paper_steps=lambda _result: grid.PAPER_UPDATES,
    step_name="one gradient update of one network",
    csv_names=("convergence.csv", "devices.csv"),
    build_figures=figures.build_figures,
    build_claims=claims.build_claims,
    build_baseline_claims=claims.build_baseline_claims,
    caveat="Only the paper recipe tests the paper's method. Tuned SeqDQN first imitates a tuned beliefnet, "
    "while tuned iDQN and QMIX start from silence: its lead is no evidence for training devices in turn.",
)
