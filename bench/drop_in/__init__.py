"""The judges of the PyTorch plug-in: each holds it, and DTensor alone, to plain PyTorch."""
