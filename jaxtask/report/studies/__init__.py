"""Each study's own report and figures."""
