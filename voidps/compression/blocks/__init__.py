"""Block quantisation. `quantiser` is its face; it imports no other codec."""
