"""A DVC project: its parameters, its plan and its template."""
