"""Stands in the training loop: hands it batches, times it, and finds out where its batches come from."""
