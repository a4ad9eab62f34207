"""Reading a table of predictions, as people really save one."""
