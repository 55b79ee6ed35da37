"""Scripts that stallcheck runs under the probe in place of the user's own."""
