"""Reads a model into sorted graphs of decoded nodes."""
