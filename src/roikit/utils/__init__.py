"""Utilities that know nothing about detection."""
