"""The user's code as of other commits: reading git, and building a backend from a copy."""
