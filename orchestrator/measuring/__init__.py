"""Measures cases with pinned workers that take turns on the same pages."""
