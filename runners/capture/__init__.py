"""Finds the calls that a program makes: by watching it run, or in a trace or a log of it."""
