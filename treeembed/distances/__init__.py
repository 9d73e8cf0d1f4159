"""Distances between trees."""
