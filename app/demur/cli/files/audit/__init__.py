"""The files in which an audit's items go out to be labelled, and come back."""
