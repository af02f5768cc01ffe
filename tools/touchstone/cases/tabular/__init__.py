"""Inputs for classical models, whose columns each have a range or categories of their own."""
