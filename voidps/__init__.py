"""A parameter server that trains one model across ordinary machines."""
