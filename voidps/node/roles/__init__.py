"""One class for each role, which puts the parts together. It may import all of its siblings."""
