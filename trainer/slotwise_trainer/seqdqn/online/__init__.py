"""SeqDQN over the air: the learner in a device process, and its run directory."""
