"""The parts of `notebook.py`, which stands in for a notebook's kernel."""
