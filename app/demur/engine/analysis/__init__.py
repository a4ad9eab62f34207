"""Routes that analyse their input and keep nothing."""
