"""Turns a caller's arguments into rows and headers."""
