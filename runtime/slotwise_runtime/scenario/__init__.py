"""Scenario files, built-in scenarios and seeded draws, as validated and frozen objects."""
