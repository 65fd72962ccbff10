"""Migrations from format 1 to format 2.

They import nothing from the rest of streamsel: every key and default of format 1 is frozen here.
"""
