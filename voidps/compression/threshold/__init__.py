"""Threshold encoding (Strom 2015). `codec` is its face; it imports no other codec."""
