"""Prints why a launch script may not run, or nothing."""
