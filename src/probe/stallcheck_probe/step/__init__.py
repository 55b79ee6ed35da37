"""The training step's clock and profile."""
