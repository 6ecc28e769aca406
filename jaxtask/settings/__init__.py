"""Every setting, declared once with its limits and its help. Importing these loads no heavy library."""
