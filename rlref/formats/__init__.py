"""All that rlref knows of its older file formats."""
