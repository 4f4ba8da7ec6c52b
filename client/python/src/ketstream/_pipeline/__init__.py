"""Chooses each batch's route, keeps batches in flight, and sends them again if need be."""
