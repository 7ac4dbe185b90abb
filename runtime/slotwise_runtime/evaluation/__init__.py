"""Offline comparison of policies on shared random draws."""
