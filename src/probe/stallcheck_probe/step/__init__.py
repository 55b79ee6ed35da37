"""Looks into the training step: its modules, operators, arithmetic and waits for the device."""
