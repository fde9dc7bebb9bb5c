"""A docstring."""

import helper  # A comment.

print(helper.WORDS, open("data/words.txt").read())
