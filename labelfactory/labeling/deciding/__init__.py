"""Stored evidence becomes accepted, doubtful and rejected boxes. No model is run here."""
