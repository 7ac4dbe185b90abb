"""Uplink access policies."""
