"""Looks for work that is repeated, discarded or growing: `Comparisons` in `src/recording/waste.rs`."""
