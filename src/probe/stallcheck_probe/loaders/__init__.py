"""Where batches come from: finding the training loader, fetching from it, metering it and replaying it."""
