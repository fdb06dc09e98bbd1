"""The process that runs, times or judges cells. Importing this package imports no library."""
