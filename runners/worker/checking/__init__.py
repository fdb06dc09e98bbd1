"""Fills a case's operands, and judges what a backend made of them."""
