"""Job files: their steps, local runs, submission to a cluster, and metrics."""
