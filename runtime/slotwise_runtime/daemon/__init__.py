"""Sockets, clocks and processes around the cores."""
