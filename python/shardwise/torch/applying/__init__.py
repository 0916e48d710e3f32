"""The parts of `apply`."""
