"""The protocol logic of base stations and devices. It does no I/O."""
