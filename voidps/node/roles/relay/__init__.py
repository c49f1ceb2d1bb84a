"""A relay's role: one link up, and a tunnel to the master for each link that is dialled to it."""
