"""The probe that stallcheck loads into the processes of a training script."""
