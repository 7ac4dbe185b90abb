"""Downlink schedulers."""
