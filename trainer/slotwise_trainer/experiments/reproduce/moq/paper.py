"""The MOQ paper's entry in `reproduce`."""

from slotwise_trainer.experiments.reproduce.moq import claims, figures, grid
from slotwise_trainer.experiments.reproduce.paper import Paper

MOQ = Paper(
    name="MOQ",
    citation="Toure, Tsilimantos, Giannakas, Esrafilian and Kountouris, "
    '"Multi-objective Scheduling in Wireless Networks with Deep Reinforcement Learning".',
    full_grid=grid.FULL_GRID,
    grid_sizes=grid.GRID_SIZES,
    quick_minutes=2,
    count_paper_steps=lambda _result: grid.PAPER_SLOTS,
    step_name="one slot of one cell",
    csv_names=("trade-offs.csv", "table-2.csv", "response.csv", "learning-curves.csv"),
    build_figures=figures.build_figures,
    build_claims=claims.build_claims,
    build_baseline_claims=claims.build_baseline_claims,
    caveat="Only the paper recipe tests the paper's method. It departs from the paper by a LayerNorm before "
    "each ReLU (layer_norm), against divergence, and fills in an exploration schedule, a replay size and an "
    "update rate that the paper leaves open. The tuned recipe has another network and another fairness "
    "reward, and ends with evolution strategies.",
)
