"""The analyses of reading research: reading times, contrasts, cloze and acceptability."""
