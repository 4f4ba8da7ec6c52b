"""Describes what a call computes: its encoding, its operation and their arrays."""
