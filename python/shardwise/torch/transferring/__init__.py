"""The parts of `transfer`."""
