"""Circuits: the class, its importers and its files."""
