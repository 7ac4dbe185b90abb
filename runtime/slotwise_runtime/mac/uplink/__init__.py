"""The uplink's cell state, link handler and device."""
