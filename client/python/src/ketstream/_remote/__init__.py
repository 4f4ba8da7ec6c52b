"""Runs batches on a server: chooses each one's route, and sends it again if need be."""
