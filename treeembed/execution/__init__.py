"""Executors that run any list of stages, locally or on Ray."""
