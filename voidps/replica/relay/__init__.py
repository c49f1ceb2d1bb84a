"""A relay: a reader that also feeds, and passes its workers' submissions up, merged or singly."""
