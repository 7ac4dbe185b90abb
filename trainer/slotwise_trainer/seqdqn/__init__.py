"""SeqDQN, and the two learners that its paper compares it with: iDQN and QMIX."""
