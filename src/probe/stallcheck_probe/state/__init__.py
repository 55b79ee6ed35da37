"""Finds the state that a fetch shares with other fetches or with the loop, of which each worker gets its own copy."""
