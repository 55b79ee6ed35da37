"""A launch that checks results: it trains briefly under fixed seeds, and writes down what happened.

`Transcript` in `src/recording/audit.rs` is the form, `src/verify` compares two, and docs/verify.md gives the method.
"""
