"""Does the work of the routes that analyse their input and keep nothing: evaluate, fuse and the like."""
