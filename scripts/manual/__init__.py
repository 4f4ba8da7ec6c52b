"""Builds the manual as a site. mkdocs.yml has its pages."""
