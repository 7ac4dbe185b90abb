"""Arrival models and packet queues."""
