"""Extensions of the analyzer for permission inference.

They record routine file and program use, which no rule reports but a manifest must grant.
An audit does not run them.
"""
