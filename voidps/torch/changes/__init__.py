"""What a script may do to a wrapped module that the job could not follow, and how it is noticed.

Each check runs at every step, so it reads no tensor's values until something has happened.
"""
