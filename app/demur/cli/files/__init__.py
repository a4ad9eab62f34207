"""Does the command line's work on users' files, with no server.

The readers (`results`, `logs`, `episodes`, `images`) take a path and a layout, and each gives a `Source`.
`calibrating` and `report` take it from there. `audit` writes items out to be labelled and reads them back.
"""
