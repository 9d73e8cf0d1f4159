"""Optimal-transport comparison of sets of trees."""
