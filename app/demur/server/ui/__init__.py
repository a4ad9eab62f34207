"""The pages under /ui: the list of calibrations, each one's own page, and the page that takes labels."""
