"""MOQ: one preference-conditioned Q-network for the downlink."""
