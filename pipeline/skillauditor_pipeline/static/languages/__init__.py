"""Parsers and abstract interpreters for each language, and extraction of code from documents."""
