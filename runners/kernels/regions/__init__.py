"""Traces a PyTorch function, fuses its steps, and gives each value a place."""
