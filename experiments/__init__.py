"""The tables and figures of the structural-prediction paper."""
