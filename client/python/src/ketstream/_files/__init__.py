"""Reads tables of rows from files, and writes results to them."""
