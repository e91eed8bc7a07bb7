"""The commands as plain functions, which print nothing and need neither click nor rich.

Bad input raises `InputError`, whose message names the command line's flags.
"""
