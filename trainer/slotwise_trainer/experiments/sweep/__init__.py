"""Many independent trainings, on local workers or on Ray."""
