"""The lines that training frameworks print. Each reader is a `report.Reader`."""
