"""Carries batches to a server, and their replies back."""
