"""The messages between a base station, its devices and its operator, and their codec."""
