"""The physical layer: fading, rates and the collision channel."""
