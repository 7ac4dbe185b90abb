"""The SeqDQN paper: its grid, figures and claims."""
