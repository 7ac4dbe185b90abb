"""Sweeps, and the reproduction of the papers."""
