"""Turns a caller's arrays and tables into rows."""
