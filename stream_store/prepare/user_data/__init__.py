"""Reads the user's own data, in four steps.

`files` lists a folder or an archive. `infer` decides what the files mean, and is the only part that
guesses; its result is a frozen `ReadPlan`. `readers` follows the plan to give examples. `validate`
checks them, and `assembly` splits and numbers them. `reading` runs these steps in order.

Only the format of a time column is decided after the rows are read, because it depends on which
rows are kept.
"""
