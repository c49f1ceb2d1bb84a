"""Slow links, joiners, restarts and the finish, on real processes in network namespaces."""
