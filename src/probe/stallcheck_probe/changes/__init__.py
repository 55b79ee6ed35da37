"""Applies and undoes the changes that the supervisor tries on the running script."""
