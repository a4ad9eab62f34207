"""Reads a segmentation network's outputs from a folder, with an npz file for each image."""
