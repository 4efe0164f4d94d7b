"""The originals' data layer and RPN layers."""
