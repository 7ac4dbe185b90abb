"""One simulator for each link. It owns the slot, offline and live."""
