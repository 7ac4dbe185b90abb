"""The downlink's cell state, link handler and device."""
