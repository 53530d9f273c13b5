"""Discovery of the skills that hosts would load.

The hook imports some of these modules, so their import time matters.
"""
