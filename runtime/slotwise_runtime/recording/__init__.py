"""Recordings: their layout, their replay, and their table."""
