"""For `stallcheck fix`: finds where a setting comes from, and edits it there as the script's owner would."""
