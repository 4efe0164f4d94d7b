"""Devices, precision, CUDA graphs and process groups."""
