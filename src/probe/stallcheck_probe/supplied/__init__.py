"""Files that a patch copies into the user's project. Each stands alone, and needs nothing of stallcheck."""
