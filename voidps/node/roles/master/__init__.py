"""The master's role and its parts. `role` puts them together; no other role imports from here."""
